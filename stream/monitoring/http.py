"""The read-only HTTP routes, served from their own threads."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import prometheus_client

from ..errors import HushstreamError
from .board import Board
from .metrics import ResultsCollector

TEXT = "text/plain; charset=utf-8"

Routes = Mapping[str, tuple[str, Callable[[], bytes]]]


@contextmanager
def listening(
    host: str, port: int, board: Board, lag: Callable[[], Mapping[int, int]] = dict
) -> Iterator[str]:
    """Serve while the block runs. Yields the URL, which tells the port where 0 was asked for."""
    try:
        server = _Server(host, port, _routes(board, lag))
    except OSError as error:
        problem = f"cannot listen on {host}:{port}: {error.strerror}; choose another with --listen"
        raise HushstreamError(problem) from None
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


def _routes(board: Board, lag: Callable[[], Mapping[int, int]]) -> Routes:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus_client.CollectorRegistry()
    registry.register(ResultsCollector(board, lag))
    registry.register(board.batch_durations)
    prometheus_client.ProcessCollector(registry=registry)
    routes: Routes = {
        "/metrics": (
            prometheus_client.CONTENT_TYPE_PLAIN_0_0_4,
            lambda: prometheus_client.generate_latest(registry),
        ),
        "/results": ("application/json", lambda: board.results.to_json().encode()),
        "/plan": ("application/json", lambda: board.plan.encode()),
        "/healthz": (TEXT, lambda: b"ok\n"),
    }
    index = "".join(f"{line}\n" for line in ("hushstream", *routes)).encode()
    return {"/": (TEXT, lambda: index), **routes}


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, routes: Routes) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes = routes
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        if route is None:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        content_type, render = route
        body = render()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """A line for every scrape would drown the log."""
