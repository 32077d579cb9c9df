"""Limits on the time and the memory that one HTTP connection can hold."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import fault_text

log = logging.getLogger("hushstream")

PATIENCE_SECONDS = 10.0
LONGEST_HEAD = 2**16
MOST_PIPELINED = 16


class LimitedConnection(asyncio.Protocol):
    """An HTTP connection that is dropped if its client stalls or sends too much at once.

    uvicorn has no setting for these limits. So this stands between the socket and uvicorn's
    protocol, and learns where requests end from a parser of its own, and where answers end from
    `counting_answers`.
    """

    def __init__(self, *, app_state: dict[str, Any], **arguments: Any) -> None:
        self._http = HttpToolsProtocol(app_state=app_state | {"connection": self}, **arguments)
        self._parser = HttpRequestParser(self)
        self._head_bytes = self._unanswered = 0

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._http.connection_made(transport)
        self._extend_deadline()
        self._check_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._http.connection_lost(exc)
        del self._http, self._parser  # Both refer back to this, which would keep their buffers.

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        with suppress(HttpParserError, HttpParserUpgrade):  # uvicorn meets these too, and answers.
            self._parser.feed_data(data)
        if self._head_bytes > LONGEST_HEAD or self._unanswered > 1 + MOST_PIPELINED:
            self._transport.abort()
        else:
            self._http.data_received(data)

    def pause_writing(self) -> None:
        self._extend_deadline()
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0

    def on_body(self, _: bytes) -> None:
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        self._unanswered += 1

    def on_answer_complete(self) -> None:
        self._unanswered -= 1
        self._extend_deadline()

    def _extend_deadline(self) -> None:
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    def _check_deadline(self) -> None:
        if self._unanswered > 0 and not self._transport.get_write_buffer_size():
            self._extend_deadline()  # The client is waiting for the server.
        if (left := self._deadline - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_deadline)
        else:
            self._transport.abort()


def counting_answers(app: ASGIApp) -> ASGIApp:
    """Wrap an application, so that it tells each request's `LimitedConnection` when it is done."""

    async def counted(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except Exception as error:  # The server's own log is off, as it would quote the message.
            log.error("%s", fault_text(error))
            raise
        finally:
            scope["state"]["connection"].on_answer_complete()

    return counted
