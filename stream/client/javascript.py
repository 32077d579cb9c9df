"""The JavaScript client, as one file for a web page."""

import re
from importlib.resources import files

MODULES = (
    *("words", "values", "times", "periods", "encoders", "mechanisms", "privatizer", "manifest"),
    *("events", "ledger", "budget", "contributions", "reporter", "storage", "outbox", "client"),
)
HEADER = "// The hushstream client, from `hushstream check --write-client`. Do not edit it.\n"


def client_script() -> bytes:
    """Its modules, joined, without their imports, comments, indentation and most line breaks."""
    folder = files("hushstream.stream.client").joinpath("js", "src")
    joined = "\n".join(folder.joinpath(f"{name}.js").read_text("utf-8") for name in MODULES)
    code = re.sub(r"(?ms)^import [^;]*;\n|/\*\*.*?\*/ ?|(^| )// [^\n]*", "", joined)
    return (HEADER + re.sub(r"(?<=[;{,])\n", "", re.sub(r"(?m)^\s+", "", code))).encode()
