"""A real Prometheus, and queries to it."""

import json
import shutil
import subprocess
import urllib.parse

import pytest

from local_kafka import free_port
from support import get


class Prometheus:
    """It scrapes the targets and evaluates the rules, both at this interval."""

    def __init__(self, folder, rules, targets, interval):
        if not shutil.which("prometheus"):
            pytest.skip("needs Prometheus (prometheus)")
        settings = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "hushstream", "static_configs": targets}],
        }
        (config := folder / "prometheus.yml").write_text(json.dumps(settings))
        self.address = f"127.0.0.1:{free_port()}"
        options = f"--config.file={config}", f"--web.listen-address={self.address}"
        self._server = subprocess.Popen(
            ["prometheus", *options, f"--storage.tsdb.path={folder}/data"]
        )

    def series(self, expression):
        query = urllib.parse.quote(expression)
        try:
            reply = get(f"http://{self.address}/api/v1/query?query={query}")
        except OSError as error:
            if getattr(error, "code", 503) != 503:  # Anything but a server that is still starting.
                raise
            return []
        return [
            (own["metric"], float(own["value"][1])) for own in json.loads(reply)["data"]["result"]
        ]

    def close(self):
        self._server.kill()
        self._server.wait()
