"""Responses that many clients share: made once, compressed once, and sent in small pieces."""

from __future__ import annotations

import asyncio
import gzip
import hashlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, TypeVar

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from ..background import in_background

T = TypeVar("T")

PIECE_BYTES = 2**16  # A client that stops reading holds a copy of only this much.
MOST_CACHED = 8
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; img-src data: blob:",
    "X-Content-Type-Options": "nosniff",
}


class Body(NamedTuple):
    """The body of an HTTP response, both plain and gzipped, with its ETag."""

    plain: bytes
    gzipped: bytes
    tag: str
    """It follows from the content, so it is the same on every worker."""

    @classmethod
    def of(cls, content: bytes) -> Body:
        tag = f'W/"{hashlib.sha256(content).hexdigest()[:32]}"'
        return cls(content, gzip.compress(content, 1, mtime=0), tag)

    def response(self, request: Request, content_type: str, cache: str = "no-cache") -> Response:
        headers = HEADERS | {"ETag": self.tag, "Cache-Control": cache, "Vary": "Accept-Encoding"}
        if self.tag.removeprefix("W/") in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        content = self.plain
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            content, headers["Content-Encoding"] = self.gzipped, "gzip"
        headers |= {"Content-Length": str(len(content)), "Content-Type": content_type}
        return StreamingResponse(_pieces(content), headers=headers)


class Bodies:
    """A cache of one route's response bodies, made one at a time and off the server's thread."""

    def __init__(self) -> None:
        self._lock, self._source, self._made = asyncio.Lock(), object(), dict[object, Body]()

    async def get(
        self, current: Callable[[], T], variant: object, make: Callable[[T], bytes]
    ) -> Body:
        """The body for this variant of the route, made anew once `current` gives another object."""
        async with self._lock:
            source = current()
            if source is not self._source or len(self._made) > MOST_CACHED:
                self._source, self._made = source, {}
            if variant not in self._made:
                made = in_background(lambda: Body.of(make(source)))
                self._made[variant] = await asyncio.wrap_future(made)
            return self._made[variant]


async def _pieces(content: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(content), PIECE_BYTES):
        yield content[start : start + PIECE_BYTES]


def text(line: str, status_code: int = 200) -> Response:
    return PlainTextResponse(f"{line}\n", status_code, HEADERS | {"Cache-Control": "no-store"})
