"""The page, live or saved. Both draw the same two documents with the same scripts.

`pulse` is small, and says how the service is. `view` has the results that a selection needs.
"""

from __future__ import annotations

import uuid
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

import msgspec

from ...monitoring.status import LiveStatus
from .outline import Captions, outline
from .pulse import pulse
from .view import Choice, View

SCRIPTS = (
    "text",
    "tables",
    "selection",
    "charts",
    "constraints",
    "race",
    "differences",
    "cards",
    "shapes",
    "fits",
    "comparison",
    "overview",
    "main",
)


class Page:
    """The web page of a running pipeline: its HTML, and the two JSON documents that it shows."""

    def __init__(self, status: LiveStatus, captions: Captions | None = None) -> None:
        self.status, self._instance = status, uuid.uuid4().hex
        self._outline = outline(status.pipeline, captions or Captions())
        self._view: View | None = None

    def pulse(self) -> bytes:
        return msgspec.json.encode({"instance": self._instance, **pulse(self.status)})

    def view(self, choice: Choice | None) -> bytes:
        """The results that a choice needs, as JSON. With no choice, all that any one needs."""
        status = self.status
        if not (view := self._view) or view.lazy is not status.lazy:
            view = self._view = View(status.pipeline, status.lazy, status.history, status.command)
        about = {"instance": self._instance, "outline": self._outline}
        return msgspec.json.encode(about | view.document(choice))

    def whole(self) -> bytes:
        """Both documents, for a page that will not hear from the service again."""
        return b"[%b,%b]" % (self.pulse(), self.view(None))

    def live(self) -> bytes:
        return _html('<script src="page.js"></script><script src="plotly.js" defer></script>')

    def saved(self) -> bytes:
        # With no "<" in it, no name can end the element that holds it.
        both = self.whole().decode().replace("<", "\\u003c")
        return _html(
            f'<script id="saved" type="application/json">{both}</script>'
            f"<script>{plotly_script().decode()}</script><script>{page_script().decode()}</script>"
        )


@cache
def page_script() -> bytes:
    return "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in SCRIPTS)]).encode()


@cache
def plotly_script() -> bytes:
    """Plotly's script, found without importing plotly, which is slow."""
    spec = find_spec("plotly")
    assert spec
    return (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_bytes()


def _html(scripts: str) -> bytes:
    template = Template(_asset("index.html"))
    return template.substitute(style=_asset("style.css"), scripts=scripts).encode()


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
