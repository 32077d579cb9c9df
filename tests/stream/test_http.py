import asyncio
import gzip
import http.client
import json
import re
import socket
import time
import tracemalloc
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest

from experiments.fleet import wait_for
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web import connections, routes, server
from hushstream.stream.web.bodies import text

PIPELINE = """
    name = "test"
    input = { group_by = ["g"], time = "t", window = "1h" }
    operators.share = { type = "proportion", input = "bit" }
    operators.again = { type = "proportion", input = "bit" }
"""


def events(hour, groups=2):
    return {"g": np.arange(groups), "t": [3600 * hour] * groups, "bit": np.ones(groups)}


class Site:
    def __init__(self, stack, groups=2, **options):
        self.run = Run(parse_pipeline(PIPELINE))
        for hour in range(3):
            self.run.update(events(hour, groups))
        self.status = LiveStatus(self.run, **options)
        url = stack.enter_context(server.listening("127.0.0.1", 0, self.status))
        self.address = "127.0.0.1", int(url.rpartition(":")[2])

    def get(self, path, **headers):
        with closing(http.client.HTTPConnection(*self.address, timeout=30)) as connection:
            connection.request(
                "GET", path, headers={k.replace("_", "-"): v for k, v in headers.items()}
            )
            response = connection.getresponse()
            return response.status, response.read(), response.headers


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("operator=share&group=1", ["share 1 00", "share 1 01", "share 1 02"]),
        ("group=0&window=open", ["share 0 02", "again 0 02"]),
        ("operator=again&group=0&group=1&window=closed", ["again 0 01", "again 1 01"]),
        ("group=1&window=1970-01-01T00:00:00+00:00", ["share 1 00", "again 1 00"]),
        ("method=newton", []),
    ],
)
def test_results_can_be_filtered(stack, query, expected):
    document = json.loads(Site(stack).get(f"/results?{query}")[1])
    assert document["events"] == 6
    assert expected == [
        f"{r['operator']} {r['group']['g']} {r['window']['start'][11:13]}"
        for r in document["results"]
    ]


def test_a_filter_on_no_estimator_is_named(stack):
    assert Site(stack).get("/results?operator=shar")[:2] == (
        400,
        b"no estimator is named 'shar' (did you mean 'share'?)\n",
    )


def test_results_are_compressed_and_sent_only_when_they_have_changed(stack):
    _, plain, headers = (site := Site(stack)).get("/results")
    assert gzip.decompress(site.get("/results", Accept_Encoding="gzip")[1]) == plain
    site.status.publish(site.run)
    assert site.get("/results", If_None_Match=headers["ETag"])[:2] == (304, b"")
    site.run.update(events(2))
    site.status.publish(site.run)
    assert json.loads(site.get("/results", If_None_Match=headers["ETag"])[1])["events"] == 8


def test_until_the_state_is_loaded_it_is_alive_and_shows_no_results(stack, monkeypatch):
    monkeypatch.setattr(routes, "LOADING_SECONDS", 0)
    site = Site(stack, is_loaded=False)
    assert site.get("/healthz")[0] == 200
    for path in ("/readyz", "/results", "/plan"):
        assert site.get(path)[:2] == (503, b"loading the saved state\n")
    assert b"hushstream_events_total" not in site.get("/metrics")[1]


@pytest.mark.slow
def test_stuck_clients_hold_little_memory_and_are_dropped(stack, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 2)
    size = len((site := Site(stack, groups=1000)).get("/plotly.js")[1])
    stack.callback(tracemalloc.stop)
    tracemalloc.start()
    clients = []
    for request in [b"GET /plotly.js HTTP/1.1\r\nHost: a\r\n\r\n" * 3] * 20 + [b"GET / HT", b""]:
        clients.append(client := stack.enter_context(socket.socket()))
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(site.address)
        client.sendall(request)
    assert site.get("/healthz")[0] == 200
    time.sleep(1)
    assert tracemalloc.get_traced_memory()[1] < 20 * size / 10

    def is_dropped(client):
        try:
            return not client.send(b" ")
        except ConnectionError:
            return True

    wait_for(lambda: all([*map(is_dropped, clients)]), "every client to be dropped", 20)


@pytest.fixture
def connect(stack):
    """Opens a connection to a server whose answers take as many seconds as their path says."""

    async def app(scope, receive, send):
        await asyncio.sleep(float(scope["path"][1:]))
        await text("ok")(scope, receive, send)

    url = stack.enter_context(server.serving("127.0.0.1", 0, app, connections=5))
    address = "127.0.0.1", int(url.rpartition(":")[2])
    return lambda: stack.enter_context(socket.create_connection(address, 30))


def statuses(client, *delays):
    """Of the answers to requests that are sent together, until the server hangs up."""
    heads = [f"GET /{delay} HTTP/1.1\r\nHost: a\r\n" for delay in delays]
    client.sendall(("\r\n".join(heads) + "Connection: close\r\n\r\n").encode())
    received = b""
    with suppress(ConnectionError):
        while part := client.recv(2**16):
            received += part
    return [int(code) for code in re.findall(rb"HTTP/1.1 (\d+)", received)]


def test_sixteen_requests_may_wait_behind_another_and_no_more(connect):
    assert statuses(connect(), *[0] * 17) == [200] * 17
    assert statuses(connect(), *[0] * 18) == []


def test_a_client_is_not_dropped_while_it_waits_for_the_server(connect, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 1)
    assert statuses(connect(), 1.5, 0) == [200, 200]


def test_a_connection_lasts_while_it_is_used_and_not_while_a_request_stalls(connect, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 2)
    client = connect()
    for _ in range(30):  # Together, their heads pass the limit on one, and so does their time.
        client.sendall(b"GET /0.1 HTTP/1.1\r\nName: " + b"a" * 10_000 + b"\r\n\r\n")
        with closing(http.client.HTTPResponse(client)) as response:
            response.begin()
            assert response.read() == b"ok\n"
    client.sendall(b"GET /0 HT")
    with suppress(ConnectionError):
        assert client.recv(1) == b""


def test_past_the_limit_on_connections_the_answer_is_503(connect):
    idle = [connect() for _ in range(5)]
    assert statuses(connect(), 0) == [503]
    for client in idle:
        client.close()
    wait_for(lambda: statuses(connect(), 0) == [200], "room for a connection")
