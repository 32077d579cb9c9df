"""Serves HTTP from a thread of its own, with limits on what a client can hold."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import HushstreamError
from ..monitoring.status import LiveStatus
from .page import Page
from .page.outline import Captions
from .routes import application

PATIENCE_SECONDS = 10.0
MOST_CONNECTIONS = 500
LONGEST_HEAD = 2**16
MOST_PIPELINED = 16
SWITCH_SECONDS = 0.001  # Requests and commits often wait for the interpreter, behind the results.


@contextmanager
def listening(
    host: str, port: int, status: LiveStatus, captions: Captions | None = None
) -> Iterator[str]:
    with serving(host, port, application(page := Page(status, captions))) as url:
        yield url
        if status.is_finished:
            page.wait_for_readers()


@contextmanager
def serving(
    host: str, port: int, app: ASGIApp, connections: int = MOST_CONNECTIONS
) -> Iterator[str]:
    """Serve while the block runs. Yields the URL, which tells the port where 0 was asked for."""
    sys.setswitchinterval(SWITCH_SECONDS)
    config = uvicorn.Config(
        app,
        http=_ImpatientProtocol,
        ws="none",
        loop="auto",  # uvloop, where there is one.
        lifespan="off",
        log_config=None,
        log_level="critical",
        access_log=False,  # A line for every scrape would drown the log.
        server_header=False,
        timeout_graceful_shutdown=1,
        limit_concurrency=connections,
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=config.backlog)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        problem = f"cannot listen on {host}:{port}: {reason}; choose another address"
        raise HushstreamError(problem) from None
    server = uvicorn.Server(config)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(PATIENCE_SECONDS)


class _ImpatientProtocol(HttpToolsProtocol):
    """uvicorn would wait for ever for a client that never ends its request, or never reads."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        earlier, was_in_body = self.cycle, self.cycle and self.cycle.more_body
        super().data_received(data)
        is_in_head = self.cycle is earlier and not was_in_body
        self._head_bytes = (self._head_bytes + len(data)) * is_in_head
        if self._head_bytes > LONGEST_HEAD or len(self.pipeline) > MOST_PIPELINED:
            self.transport.abort()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._restart_timer()

    def shutdown(self) -> None:
        self.transport.abort()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(PATIENCE_SECONDS, self._give_up)

    def _give_up(self) -> None:
        cycle = self.cycle
        if self.flow.write_paused or cycle is None or cycle.response_complete or cycle.more_body:
            self.transport.abort()
