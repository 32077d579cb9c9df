"""The JavaScript client, as one file for a web page."""

import re
from importlib.resources import files

MODULES = (
    *("words", "values", "times", "periods", "encoders", "mechanisms", "privatizer", "manifest"),
    *("events", "ledger", "budget", "contributions", "reporter", "storage", "outbox", "client"),
)
HEADER = "// The hushstream client, from `hushstream check --write-client`. Do not edit it.\n"
# So no template may hold another, and no regular expression a quote or a space beside a sign.
TEXT_OR_SPACED_SIGN = re.compile(r"""((["'`])(?:\\.|.)*?\2)| ?([=,:?|&<>*(){}]) ?""")


def client_script() -> bytes:
    """Its modules, joined, without their imports, comments, and most spaces and line breaks."""
    folder = files("hushstream.stream.client").joinpath("js", "src")
    joined = "\n".join(folder.joinpath(f"{name}.js").read_text("utf-8") for name in MODULES)
    code = re.sub(r"(?ms)^import [^;]*;\n|/\*\*.*?\*/ ?|(^| )// [^\n]*", "", joined)
    code = TEXT_OR_SPACED_SIGN.sub(r"\1\3", code)
    return (HEADER + re.sub(r"(?<=[;{,])\n", "", re.sub(r"(?m)^\s+", "", code))).encode()
