"""A `collect` process, and requests to it."""

import http.client
import json
import subprocess
from contextlib import closing
from functools import partial

from experiments.fleet import wait_for
from forked import Forked
from hushstream.stream.client import Client
from local_kafka import free_port
from support import COMMAND, ROOT, get

SITE = ROOT / "deploy" / "example_site"
SURVEY = SITE / "survey.toml"
CLIENT = Client(SURVEY)


def envelope(**more):
    return json.loads(CLIENT.report({"uses_blocker": True}, {}, with_id=True)) | more


class Collector:
    """It can be started again, on the same ports."""

    def __init__(self, folder, pipeline, *options, **process_options):
        self.port, admin, self.log = (
            free_port(),
            f"127.0.0.1:{free_port()}",
            folder / "collector.log",
        )
        self.url, self.admin = f"http://127.0.0.1:{self.port}", f"http://{admin}"
        places = "--listen", f"127.0.0.1:{self.port}", "--admin", admin
        self._command = [COMMAND, "collect", pipeline, *places, *map(str, options)]
        self._options = process_options
        self.start()

    def start(self):
        with self.log.open("wb") as log:
            launch = partial(subprocess.Popen, **self._options) if self._options else Forked
            self.process = launch(self._command, stdout=log, stderr=log)
        wait_for(lambda: "taking" in self.log.read_text() or self.process.poll(), "the collector")
        assert self.process.poll() is None, self.log.read_text()

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(
                method, path, body, {k.replace("_", "-"): v for k, v in headers.items()}
            )
            answer = connection.getresponse()
            return answer.status, answer.read().decode(), answer.headers

    def post(self, *lines, **headers):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        status, body, _ = self.request("POST", "/reports", "\n".join(texts), **headers)
        return status, json.loads(body)

    def results(self):
        return json.loads(get(f"{self.admin}/results"))

    def close(self):
        self.process.kill()
        self.process.wait()
