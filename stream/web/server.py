"""Serves HTTP from a thread of its own, with limits on what a client can hold."""

from __future__ import annotations

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn
from starlette.types import ASGIApp

from ..errors import HushstreamError
from ..monitoring.status import LiveStatus
from .connections import LimitedConnection, counting_answers
from .ending import Ending
from .page import Page
from .page.outline import Captions
from .routes import JSON, application, fixed

MOST_CONNECTIONS = 500
STOPPING_SECONDS = 10
SWITCH_SECONDS = 0.001  # Requests and commits often wait for the interpreter, behind the results.


@contextmanager
def listening(
    host: str, port: int, status: LiveStatus, captions: Captions | None = None
) -> Iterator[str]:
    page = Page(status, captions)
    ending = Ending(status, fixed(page.whole, JSON, "no-store"))
    with serving(host, port, application(page, ending)) as url, closing(ending):
        yield url


@contextmanager
def serving(
    host: str,
    port: int,
    app: ASGIApp,
    connections: int = MOST_CONNECTIONS,
    proxies: list[str] | None = None,
) -> Iterator[str]:
    """Serve while the block runs. Yields the URL, which tells the port where 0 was asked for."""
    sys.setswitchinterval(SWITCH_SECONDS)
    config = uvicorn.Config(
        counting_answers(app),
        http=LimitedConnection,
        ws="none",
        loop="auto",  # uvloop, where there is one.
        lifespan="off",
        log_config=None,
        log_level="critical",
        access_log=False,  # A line for every scrape would drown the log.
        server_header=False,
        timeout_graceful_shutdown=1,
        limit_concurrency=connections,
        forwarded_allow_ips=proxies,  # For None, uvicorn believes this machine.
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
        thread.join(STOPPING_SECONDS)
