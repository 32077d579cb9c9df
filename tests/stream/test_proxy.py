"""The collector behind a real nginx: with the docs' configuration, and with nginx's defaults."""

import json
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPSConnection

import pytest

from collectors import SURVEY, Collector, envelope
from experiments.fleet import wait_for
from local_kafka import free_port
from secure_broker import Listener
from support import ROOT, hushstream, results_after

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "web.md").read_text()
(DOCUMENTED,) = re.findall(r"```nginx\n(.*?)```", PAGE, re.S)
(OPTIONS,) = re.findall(r"run `collect` with `(.*?)`", PAGE)
DEFAULT_HEADERS = re.sub(r"proxy_set_header .*;", "", DOCUMENTED)
ADA, BOB = "127.0.0.2", "127.0.0.3"
BURST = 40  # Twice what --rate 1 allows at once.


class Proxy:
    """An nginx that keeps all its files in one folder."""

    def __init__(self, nginx, folder, server, door):
        folder.mkdir()
        self.door, self.folder, self.port, keys = door, folder, free_port(), Listener(folder)
        self._tls = ssl.create_default_context(cafile=keys.certificate)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        for pattern, own in [
            (r"listen 443", f"listen 127.0.0.1:{self.port}"),
            (r"/etc/ssl/reports\.\w+", str(keys.store)),
            (r"http://127\.0\.0\.1:9470", door.url),
        ]:
            server, count = re.subn(pattern, own, server)
            assert count, pattern
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log error.log; events {}"
            f"http {{ access_log access.log; {paths} {server} }}"
        )
        self._process = subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])

    def is_listening(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def post(self, sender, count=1, headers=None, **keys):
        body = "\n".join(json.dumps(envelope(**keys)) for _ in range(count))
        place = {"source_address": (sender, 0), "context": self._tls, "timeout": 30}
        with closing(HTTPSConnection("127.0.0.1", self.port, **place)) as connection:
            connection.request("POST", "/reports", body, headers or {})
            return connection.getresponse().status

    def close(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def behind(nginx, tmp_path):
    with ExitStack() as stack:

        def started(server, *options):
            store = "--checkpoint", tmp_path / "saved", "--rate", 1
            door = stack.enter_context(closing(Collector(tmp_path, SURVEY, *store, *options)))
            proxy = stack.enter_context(closing(Proxy(nginx, tmp_path / "nginx", server, door)))
            wait_for(proxy.is_listening, "nginx")
            return proxy

        yield started


def test_as_documented_each_sender_has_a_limit_and_none_is_logged(behind):
    proxy = behind(DOCUMENTED, *OPTIONS.split())
    assert proxy.post(ADA, seeded=True) == 400
    assert proxy.post(ADA, 1, {"Origin": f"https://127.0.0.1:{proxy.port}"}) == 200
    assert proxy.post(ADA, 1, {"Origin": "https://other.example"}) == 403
    assert proxy.post(ADA, 10 * BURST) == 200
    assert proxy.post(ADA) == proxy.post(ADA, 1, {"X-Forwarded-For": "192.0.2.1"}) == 429
    # Two addresses share a bucket once in 65,536 runs.
    assert proxy.post(BOB) == 200
    results = results_after(proxy.door.admin, 2 + 10 * BURST)
    assert (results["events"], results["privacy"]["holds"]) == (2 + 10 * BURST, True)
    proxy.door.close()
    assert proxy.post(BOB) == 502
    logs = "".join(path.read_text() for path in [proxy.door.log, *proxy.folder.glob("*.log")])
    assert not any(sender in logs for sender in (ADA, BOB))


def test_with_default_headers_no_sender_escapes_the_limit_or_voids_privacy(behind):
    proxy = behind(DEFAULT_HEADERS)
    assert proxy.post(ADA, seeded=True) == 400
    assert proxy.post(ADA, BURST) == 200
    assert proxy.post(ADA) == proxy.post(ADA, 1, {"X-Forwarded-For": "192.0.2.1"}) == 429
    assert results_after(proxy.door.admin, BURST)["privacy"]["holds"]
    assert proxy.door.log.read_text().count("--trust-proxy") == 1


def test_the_usual_limit_holds_on_this_machine_and_seeded_reports_need_their_flag(tmp_path):
    options = "--checkpoint", tmp_path / "saved", "--allow-seeded"
    with closing(Collector(tmp_path, SURVEY, *options)) as door:
        assert door.post(*[envelope(seeded=True)] * 4000)[0] == 200
        assert door.post(envelope())[0] == 429
        assert not results_after(door.admin, 1)["privacy"]["holds"]


def test_proxies_may_be_listed_in_the_environment_and_must_be_addresses(tmp_path, monkeypatch):
    assert "like 127" in hushstream("collect", SURVEY, "--trust-proxy", "nginx", status=2).stderr
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "10.0.0.0/8, 127.0.0.1")
    options = "--checkpoint", tmp_path / "saved", "--rate", 1
    with closing(Collector(tmp_path, SURVEY, *options)) as door:
        senders = "192.0.2.1", "192.0.2.1", "192.0.2.2"
        answers = [door.post(*[envelope()] * BURST, X_Forwarded_For=own)[0] for own in senders]
    assert answers == [200, 429, 200]
