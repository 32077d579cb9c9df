"""The alerts on a real Prometheus that scrapes real processes. A minute here lasts a second."""

import json
import re
import time
import uuid
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import pytest
from kafka import TopicPartition
from playwright.sync_api import expect
from prometheus_server import Prometheus

import collectors
from experiments.fleet import CLIENTS, Service, create_topic, wait_for
from forked import Forked
from hushstream.stream import parse_pipeline
from hushstream.stream.client import Client
from local_kafka import free_port
from pages import opened, tile
from support import ROOT
from topics import Topic

pytestmark = pytest.mark.slow

QUICKLY = partial(
    Forked,
    constants={
        "hushstream.stream.service.owned_partitions.IDLE_COMMIT_SECONDS": 0.25,
        "hushstream.stream.web.page.pulse.STALE_SECONDS": 3,
    },
)
WORKER, COLLECTOR = (f"127.0.0.1:{free_port()}" for _ in range(2))
SHARE = '[operators.share]\ntype = "proportion"\ninput = "bit"\n'
FIT = '[operators.fit]\ntype = "optimizer"\nloss = "squared"\ntarget = "y"\nfeatures = ["x"]\n'
SURVEY = """[operators.report]
    type = "privatizer"
    input = "answer"
    epsilon = 3
    categories = {}
    [operators.shares]
    type = "histogram"
    input = "report"
"""


def quickened(rules):
    seconds = {"m": 1, "h": 60, "d": 1440}
    rules = re.sub(r"\b60\b", "1", rules)
    return re.sub(r"\b(\d+)([mhd])\b", lambda span: f"{int(span[1]) * seconds[span[2]]}s", rules)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, rules = tmp_path_factory.mktemp("alerts"), ROOT / "deploy" / "prometheus" / "alerts.yml"
    (path := folder / "alerts.yml").write_text(quickened(rules.read_text()))
    with closing(Prometheus(folder, path, [{"targets": [WORKER, COLLECTOR]}], "500ms")) as server:
        yield server


class Site:
    """One pipeline on a topic of two partitions, with its processes and its alerts."""

    def __init__(self, topic, prometheus, stack):
        self.topic, self.prometheus, self._stack = topic, prometheus, stack

    def serve(self, text, *options, keys=""):
        path = self._file(text, keys)
        worker = Service(path, "--listen", WORKER, *options, launch=QUICKLY)
        worker.url = f"http://{WORKER}"
        return self._stack.enter_context(closing(worker))

    def collect(self, text, *options):
        path = self._file(text)
        options = "--admin", COLLECTOR, "--rate", 10**6, *options
        collector = collectors.Collector(self.topic.folder, path, *options)
        collector.admin = f"http://{COLLECTOR}"
        return self._stack.enter_context(closing(collector))

    def _file(self, text, keys=""):
        """Each process has its own, as another may not yet have read the last."""
        return self.topic.pipeline(keys, text).rename(self.topic.folder / f"{uuid.uuid4()}.toml")

    def send(self, rows, partition=0):
        self.topic.send([json.dumps(row).encode() for row in rows], partition)

    def series(self, name, labels=""):
        return self.prometheus.series(f'{name}{{pipeline="{self.topic.name}", {labels}}}')

    def firing(self):
        series = self.series("ALERTS", 'alertstate="firing"')
        return {labels["alertname"].removeprefix("Hushstream") for labels, _ in series}

    def scraped(self, events):
        """Wait until the rules have seen this many events."""
        counts = partial(self.series, "pipeline:hushstream_events:max")
        wait_for(lambda: [n for _, n in counts() if n >= events], f"{events} events", 60)

    def expect(self, *alerts, meanwhile=lambda: None):
        """Wait until just these fire, and none other is about to."""
        deadline = time.monotonic() + 60
        while True:
            series = self.series("ALERTS", 'alertname!~".*(FarBehind|LagGrowing|NoEvents)"')
            active = {labels["alertname"].removeprefix("Hushstream") for labels, _ in series}
            if active == set(alerts) <= self.firing():
                return
            assert time.monotonic() < deadline, f"{active} are active, and not {alerts}"
            meanwhile()
            time.sleep(0.1)


@pytest.fixture
def site(broker, prometheus, tmp_path, monkeypatch):
    monkeypatch.setattr(collectors, "Forked", QUICKLY)
    with ExitStack() as stack:
        yield Site(Topic(broker, CLIENTS[0], tmp_path), prometheus, stack)


def stop(worker):
    """By SIGTERM, so that the next need not wait for its session to end."""
    worker.process.terminate()
    worker.process.wait()


def reports(site, text, answers, seed=None):
    client = Client(parse_pipeline(f'name = "{site.topic.name}"\n{text}'), insecure_seed=seed)
    return [client.report({"answer": int(answer)}, {}) for answer in answers]


def test_a_collector_does_not_hide_that_no_worker_counts(site, browser):
    collector = site.collect(text := SURVEY.format([0, 1]))
    assert collector.post(*reports(site, text, [0] * 300))[0] == 200
    site.expect("NeverCommitted")
    with opened(browser, collector.admin) as page:
        expect(page.locator("#alarm")).to_contain_text("leave out 300 messages")
        worker = site.serve(text, "--privatized")
        site.scraped(300)
        site.expect()
        expect(page.locator("#status")).to_have_text("Live")
        assert len(site.series("hushstream_ready")) == 1

        worker.close()
        assert collector.post(*reports(site, text, [1] * 500))[0] == 200
        site.expect("PipelineDown", "Stalled")
        expect(page.locator("#status")).to_have_text("Stalled")
        expect(page.locator("#alarm")).to_contain_text("No worker has committed anything")
        expect(tile(page, "Keeping up")).to_contain_text("500 messages to go")

        site.serve(text, "--privatized")
        site.scraped(800)
        site.expect()
        expect(page.locator("#alarm")).to_be_hidden()


def test_a_collector_follows_a_state_topic_that_was_made_again(site):
    worker, topic = site.serve(text := SURVEY.format([0, 1]), "--privatized"), site.topic
    collector = site.collect(text)
    assert collector.post(*reports(site, text, [0] * 10))[0] == 200
    wait_for(lambda: collector.results()["events"] == 10, "the first results")
    stop(worker)
    with topic.admin() as admin:
        admin.delete_topics([topic.state])
        wait_for(lambda: topic.state not in admin.list_topics(), "the deletion")
    assert collector.post(*reports(site, text, [0] * 5))[0] == 200
    site.serve(text, "--privatized", "--accept-loss")
    wait_for(lambda: collector.results()["events"] == 15, "the new results", 40)


def test_a_collector_that_refuses_everything_or_is_gone(site):
    site.serve(text := SURVEY.format([0, 1]), "--privatized")
    collector, (report,) = site.collect(text), reports(site, text, [0])
    wait_for(lambda: site.series("hushstream_collector_requests_total"), "a scrape")
    site.expect("ReportsRefused", meanwhile=lambda: collector.post(report, Origin="https://a.test"))
    assert site.series("ALERTS", 'status="403"')
    site.expect(meanwhile=lambda: collector.post(*reports(site, text, [0])))
    collector.close()
    site.expect("CollectorDown")


def test_a_filter_that_begins_to_drop_every_event(site, browser):
    worker = site.serve(f'{SHARE}[input]\nwhere = {{ kind = "visit" }}')
    site.send([{"bit": 1, "kind": "visit"}, {"bit": 1, "kind": "robot"}] * 200)
    site.scraped(400)
    assert [value for _, value in site.series("hushstream_where_drops_all")] == [0]
    site.send([{"bit": 1, "kind": "Visit"}] * 300)
    site.expect("AllFiltered")
    with opened(browser, worker.url) as page:
        expect(tile(page, "Events")).to_contain_text("has dropped all of the last 300")
    site.send([{"bit": 1, "kind": "visit"}])
    site.expect()


def test_messages_that_were_deleted_unread_and_a_partition_that_is_no_more(site):
    worker, topic = site.serve(SHARE), site.topic
    for partition in 0, 1:
        site.send([{"bit": 1}] * 10, partition)
    site.scraped(20)
    stop(worker)
    site.send([{"bit": 1}] * 50)
    with topic.admin() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 40})
    worker = site.serve(SHARE, "--accept-loss")
    site.expect("MessagesLost")
    assert [value for _, value in site.series("hushstream_lost_total")] == [30]

    stop(worker)
    with topic.admin() as admin:
        admin.delete_topics([topic.name])
        wait_for(lambda: topic.name not in admin.list_topics(), "the deletion")
    create_topic(topic.broker, topic.name, 1)
    site.send([{"bit": 1}] * 5)
    site.serve(SHARE, "--accept-loss")
    site.scraped(45)
    site.expect()
    times = site.series("hushstream_last_commit_timestamp_seconds")
    assert [labels["partition"] for labels, _ in times] == ["0"]


def test_a_record_that_is_left_out_before_the_first_scrape(site):
    name = f"{site.topic.name}.reports"
    create_topic(site.topic.broker, name, 2, **{"max.message.bytes": "450"})
    site.send([{"answer": 0, "g": "\N{SNOWMAN}" * 190}])
    text = SURVEY.format([0, 1]) + '[input]\ngroup_by = ["g"]'
    site.serve(text, keys=f'reports_topic = "{name}"')
    site.expect("ReportsLeftOut")


def test_a_wild_value_alerts_for_a_while_and_an_outlier_until_it_is_taken_out(site):
    worker, (x, noise) = site.serve(FIT), np.random.default_rng(0).normal(size=(2, 2000))
    site.send({"x": own, "y": own + error} for own, error in zip(x, noise, strict=True))
    site.scraped(2000)
    site.send([{"x": 1e12, "y": 0}, *({"x": own, "y": own} for own in x[:200])])
    site.expect("WildValues")
    (result,) = worker.results()["results"][:1]
    assert (result["warnings"], result["status"]) == (["wild_values"], "settled")
    site.send([{"x": -900, "y": 0}, *({"x": own, "y": own} for own in x[:200])])
    site.expect("Outlier")
    stop(worker)
    site.serve(f"{FIT}[input]\nvalid = {{ x = [-10, 10] }}")
    site.send([{"x": 0, "y": 0}])
    site.scraped(2403)
    site.expect()


def test_clients_that_take_up_an_added_category_raise_no_alert(site):
    old, new, draw = SURVEY.format([0, 1]), SURVEY.format([0, 1, 2]), np.random.default_rng(0)

    def send(text, chances, seed):
        made = reports(site, text, draw.choice(4, 1500, p=chances), seed)
        site.topic.send([own.encode() for own in made])

    steady, worker = [0.4, 0.1, 0.3, 0.2], site.serve(old, "--privatized")
    send(old, steady, 0)
    worker.reach(1500)
    stop(worker)
    site.serve(new, "--privatized")
    for seed, text in enumerate([old, new], 1):
        send(text, steady, seed)
    site.scraped(4500)
    for name, expected in {"used_events": 4500, "drift": 0, "dependent": 0}.items():
        assert [value for _, value in site.series(f"hushstream_{name}")] == [expected]
    site.expect()
    send(new, steady[::-1], 3)
    site.expect("Drift")
