import json
import math
import re
import shutil
import subprocess
import urllib.parse
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from experiments.fleet import Service, wait_for
from local_kafka import free_port
from support import ROOT, get
from topics import events

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "hushstream.json").read_text())
OF_EACH_WORKER = {"Workers ready", "Time in the chain"}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_alert_fires_and_stays_quiet(promtool):
    cases = Path(__file__).with_name("alerts_test.yml")
    run(promtool, "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    run(promtool, "test", "rules", cases)
    alerts = set(re.findall(r"alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yml").read_text()))
    assert set(re.findall(r"alertname: (\w+) }", cases.read_text())) == alerts
    assert set(re.findall(r"alertname: (\w+)\n +exp_alerts", cases.read_text())) == alerts


def test_compose_accepts_the_file_and_its_mounts_exist():
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.call([*command, "version"]):
        pytest.skip("needs Docker Compose (docker-compose)")
    services = run(*command, "-f", DEPLOY / "compose.yaml", "config", "--services").split()
    assert set(services) == {"kafka", "topic", "worker", "feeder", "prometheus", "grafana"}
    mounts = re.findall(r"(\.[./\w]+):/\S+:ro", (DEPLOY / "compose.yaml").read_text())
    assert len(mounts) == 5
    assert all((DEPLOY / mount).is_dir() for mount in mounts)


@pytest.fixture
def scraped(topic, promtool, tmp_path):
    """Two workers with 2,010 events, and a way to query a Prometheus that scrapes them."""
    for partition in (0, 1):
        topic.send([*events(1000, 1000 * partition), *[b"{}"] * 3, *[b"?"] * 2], partition)
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Service(topic.pipeline()))) for _ in range(2)]
        for worker in workers:
            worker.reach(2010)
        targets = [worker.url.removeprefix("http://") for worker in workers]
        job = {"job_name": "hushstream", "static_configs": [{"targets": targets}]}
        settings = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(DEPLOY / "prometheus" / "alerts.yml")],
            "scrape_configs": [job],
        }
        (config := tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        address = f"127.0.0.1:{free_port()}"
        options = f"--config.file={config}", f"--web.listen-address={address}"
        server = subprocess.Popen(["prometheus", *options, f"--storage.tsdb.path={tmp_path}/data"])
        stack.enter_context(server)
        stack.callback(server.kill)

        def query(expression):
            variables = {"$pipeline": topic.name, "$operator": ".*", "$parameter": ".*"}
            for name, value in (variables | {"$__rate_interval": "1m"}).items():
                expression = expression.replace(name, value)
            try:
                reply = get(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")
            except OSError:
                return {}
            found = json.loads(reply)["data"]["result"]
            return {str(series["metric"]): float(series["value"][1]) for series in found}

        wait_for(lambda: len(query("count_over_time(hushstream_ready[1m]) > 3")) == 2, "scrapes")
        both_busy = "rate(hushstream_batch_duration_seconds_sum[1m])"
        wait_for(lambda: query(both_busy), "a worker's batches")
        yield query, targets


def test_every_query_of_the_dashboard_has_data_and_counts_nothing_twice(scraped):
    query, (one_worker, _) = scraped
    shown = {}
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            both = shown[panel["title"]] = query(target["expr"])
            assert both, target["expr"]
            assert all(map(math.isfinite, both.values()))
            if panel["title"] not in OF_EACH_WORKER | {"Oldest commit"}:
                alone = target["expr"].replace("{pipeline", f'{{instance="{one_worker}", pipeline')
                assert both == query(alone), target["expr"]
    totals = [shown[title]["{}"] for title in ("Events", "Epsilon per event", "Workers ready")]
    assert totals == [2010, 2, 2]
    assert 0 <= shown["Oldest commit"]["{}"] < 30
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert all(f"'{label}'" in labels for labels in query(selector) or [""])
    assert set(query("operator:hushstream_unused:total").values()) == {10}
    assert not query('ALERTS{alertstate="firing"}')
