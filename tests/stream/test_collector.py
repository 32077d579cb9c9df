import json
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException
from threading import Event

import pytest

import local_kafka
from collectors import SURVEY, Collector, envelope
from experiments.fleet import wait_for
from hushstream.stream import Run, load_pipeline
from hushstream.stream.client import Client
from hushstream.stream.collector.door import RefusedOrigins
from support import TELEMETRY, get, hushstream, metric, results_after, service

TIMED = SURVEY.read_text() + '[input]\ntime = "at"\nwindow = "1d"\nunit = "who"'


@pytest.fixture
def collect(tmp_path):
    with ExitStack() as stack:

        def started(pipeline=SURVEY, *options, **keys):
            store = () if "--brokers" in options else ("--checkpoint", tmp_path / "saved")
            return stack.enter_context(
                closing(Collector(tmp_path, pipeline, *store, *options, **keys))
            )

        yield started


def test_a_repeat_counts_once_across_a_restore():
    lines = [json.dumps(envelope()) for _ in range(3000)]
    (run := Run(pipeline := load_pipeline(SURVEY))).receive(lines[:2500])
    (run := Run.restore(pipeline, run.save())).receive(lines)
    assert (run.results().events, run.results().repeats, run.results().of("blockers").n) == (
        3000,
        2500,
        3000,
    )


def test_bad_requests_are_refused_whole_and_nothing_of_a_request_is_kept(collect, tmp_path):
    (pipeline := tmp_path / "timed.toml").write_text(TIMED)
    door, now, good = (
        collect(pipeline, "--allow-origin", "https://site.example"),
        time.time(),
        envelope(),
    )
    invalid = {"blocker_report": good["reports"]["blocker_report"] | {"value": [7]}}
    for bad, message in [
        ('{"uses_blocker": "CANARY"}', "no envelope"),
        ("[" * 100_000, "no envelope"),
        (envelope(reports={"blocker_report": "CANARY"}), "no envelope"),
        (envelope(reports=invalid), "cannot have made"),
        (envelope(hushstream=2), "another version"),
        (envelope(seeded=True), "not private"),
        (envelope(timestamp=0), "too far from the present"),
        (envelope(exposed={"at": now + 7200}), "too far from the present"),
    ]:
        status, answer = door.post(good, "", bad, X_Forwarded_For="192.0.2.77")
        assert (status, answer["line"]) == (400, 3)
        assert message in answer["error"]
    assert door.request("POST", "/reports", Content_Length=str(10**9))[0] == 413
    with suppress(ConnectionError):  # It may hang up before all is sent.
        assert door.request("POST", "/reports", iter([b" " * 2**16] * 17))[0] == 413
    assert door.post(good, Origin="https://other.example")[0] == 403
    assert {door.request("GET", path)[0] for path in ("/", "/results", "/metrics", "/view")} == {
        404
    }

    exposed = {"at": now, "uses_blocker": "CANARY", "who": "CANARY@example.com"}
    headers = {
        "Origin": "https://site.example",
        "Cookie": "CANARY",
        "X_Forwarded_For": "192.0.2.77",
    }
    assert door.post(envelope(exposed=exposed, note="CANARY"), **headers) == (200, {"accepted": 1})
    assert results_after(door.admin, 1)["events"] == 1
    scrape = get(f"{door.admin}/metrics")
    assert metric(scrape, "collector_requests_total", status="400") == [8]
    kept = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + scrape.encode()
    assert b"bucket:" in kept
    assert not any(secret in kept for secret in (b"CANARY", b"192.0.2.77", b"site.example"))


def test_refused_origins_are_logged_as_text_and_cannot_flood_the_log(caplog, monkeypatch):
    refused = RefusedOrigins()
    for origin in [b"https://a\x1b[2J\x85%s" + b"a" * 9000] * 2 + [b"%d" % n for n in range(99)]:
        refused.note(origin)
    first, *others = caplog.messages
    assert (first.isascii(), first.isprintable(), len(others)) == (True, True, 9)
    assert len(first) < 200
    later = time.monotonic() + 3601
    monkeypatch.setattr(time, "monotonic", lambda: later)
    refused.note(b"https://site.example")
    assert "'https://site.example'" in caplog.messages[-1]


def test_a_token_a_rate_and_a_preflight(collect, monkeypatch):
    monkeypatch.setenv("HUSHSTREAM_COLLECT_TOKEN", "right")
    door = collect(
        SURVEY, "--rate", 1, "--trust-proxy", "127.0.0.1", "--allow-origin", "https://site.example/"
    )
    assert door.post(envelope(), Authorization="Bearer wrong")[0] == 401
    asking = {
        "Access_Control_Request_Method": "POST",
        "Access_Control_Request_Headers": "authorization",
    }
    assert door.request("OPTIONS", "/reports", Origin="https://site.example", **asking)[0] == 200

    def post(address):
        body = "\n".join(json.dumps(envelope()) for _ in range(40))
        return door.request(
            "POST", "/reports", body, Authorization="Bearer right", X_Forwarded_For=address
        )

    answers = [post(address) for address in ("2001:db8::1", "2001:db8::2", "192.0.2.1")]
    assert [status for status, *_ in answers] == [200, 429, 200]
    assert 0 < int(answers[1][2]["Retry-After"]) <= 20


@pytest.mark.slow
def test_slow_and_endless_requests_are_dropped_and_hold_up_no_other(collect):
    door, line = collect(), json.dumps(envelope()).encode()
    with ExitStack() as stack:
        slow, endless = (
            stack.enter_context(socket.create_connection(("127.0.0.1", door.port), 30))
            for _ in range(2)
        )
        slow.sendall(b"POST /reports HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n" + line)
        with pytest.raises(ConnectionError):
            endless.sendall(b"POST /reports HTTP/1.1\r\nName: " + b"a" * 10**8)
        assert door.post(envelope())[0] == 200
        with suppress(ConnectionError):
            assert slow.recv(1) == b""
    assert door.results()["events"] == 1


def send_through(door, faults):
    """Senders retry until each report is acknowledged. Returns how many there were."""
    stop = Event()

    def send(_):
        count = 0
        while not stop.is_set():
            count += 1
            lines = [envelope() for _ in range(5)]
            while True:
                with suppress(OSError, HTTPException):
                    if door.post(*lines)[0] == 200 and (count % 3 or door.post(*lines)[0] == 200):
                        break
                time.sleep(0.05)
            time.sleep(0.01)
        return 5 * count

    with ThreadPoolExecutor(4) as pool:
        sent = pool.map(send, range(4))
        try:
            for fault in faults:
                time.sleep(0.5)
                fault()
        finally:
            stop.set()
        return sum(sent)


def crash(door):
    door.close()
    door.start()


@pytest.mark.slow
def test_with_a_checkpoint_every_acknowledged_report_counts_once_through_kills(collect, tmp_path):
    def torn():
        door.close()
        with (tmp_path / "saved.journal").open("a") as journal:
            journal.write('{"hushstream":1,"repo')
        door.start()

    door = collect(SURVEY, "--rate", "inf")
    sent = send_through(door, [lambda: crash(door), torn, lambda: crash(door)])
    rival = hushstream("collect", SURVEY, "--checkpoint", tmp_path / "saved", status=1)
    assert "in use by another" in rival.stderr
    crash(door)
    results = door.results()
    assert (results["events"], results["results"][0]["n"]) == (sent, sent)
    assert results["repeats"] > sent / 4


@pytest.mark.slow
def test_a_full_disk_is_refused_and_loses_nothing_that_was_acknowledged(collect):
    door = collect(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2))
    statuses = [door.post(*(envelope() for _ in range(100)))[0] for _ in range(5)]
    assert statuses == [200] * 3 + [503] * 2
    assert door.request("GET", "/readyz")[0] == 503
    wait_for(lambda: door.post(envelope())[0] == 200, "a new journal", 30)
    crash(door)
    assert door.results()["events"] == 301


@pytest.mark.slow
@pytest.mark.usefixtures("broker")  # For its skip. This test needs a broker that it may stop.
def test_with_kafka_it_counts_once_through_a_kill_and_an_outage(collect, tmp_path, client):
    def outage():
        broker.process.kill()
        wait_for(lambda: door.request("GET", "/readyz")[0] == 503, "the outage to show", 30)
        started = time.monotonic()
        assert door.post(envelope())[0] == 503
        assert time.monotonic() - started < 1
        broker.__enter__()

    (pipeline := tmp_path / "p.toml").write_text(
        SURVEY.read_text().replace("[kafka]", f'[kafka]\nclient = "{client}"')
    )
    with local_kafka.Broker(tmp_path, local_kafka.free_port(), local_kafka.QUICK) as broker:
        door = collect(pipeline, "--brokers", broker.address, "--partitions", 3, "--rate", "inf")
        sent = send_through(door, [lambda: crash(door), outage])
        with service("serve", pipeline, "--privatized", "--brokers", broker.address) as url:
            wait_for(lambda: metric(get(f"{url}/metrics"), "consumer_lag") == [0] * 3, "no lag")
            results = results_after(door.admin, sent)
            assert results_after(url, sent)["events"] == results["results"][0]["n"] == sent


@pytest.mark.slow
def test_it_passes_on_the_plan_of_the_service(collect, topic):
    path = topic.pipeline(text=TELEMETRY.read_text())
    door, client = collect(path, "--brokers", topic.broker), Client(path)
    first = door.request("GET", "/plan")[1]
    session = {"latency_ms": 5, "rating": 3, "hour": 9, "taps": 2}
    assert door.post(*(client.report(session, {}) for _ in range(300)))[0] == 200
    with service("serve", path, "--privatized") as url:
        results_after(url, 300)
        wait_for(lambda: first != door.request("GET", "/plan")[1] == get(f"{url}/plan"), "the plan")
