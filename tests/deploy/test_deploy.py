import json
import math
import re
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from prometheus_server import Prometheus

from collectors import Collector
from experiments.fleet import CLIENTS, Service, wait_for
from forked import Forked
from hushstream.operators.codes import Status
from hushstream.operators.contract import ResultShape
from hushstream.operators.optimizers.serving.prediction_intervals import around
from hushstream.stream import Run, load_pipeline, parse_pipeline
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from support import ROOT
from topics import Topic, events

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboards" / "hushstream.json").read_text())
PANELS = [own for panel in DASHBOARD["panels"] for own in panel.get("panels", [panel])]
OF_EACH_WORKER = {"Workers ready", "Time in the chain", "Oldest commit"}
START = 1_900_000_800  # On the hour.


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


CROWD = """
name = "crowd"
input = { time = "at", window = "1h", grace = "30m", timezone = "Europe/Paris" }
privacy = { crowd = 1000, person = "who" }
operators.report = { type = "privatizer", input = "crashed", epsilon = 2.0 }
operators.share = { type = "proportion", input = "report" }
"""
FITS = """
name = "fits"
[operators.price]
type = "optimizer"
loss = "squared"
target = "price"
features = ["up", "down"]
constraints = [{ type = "nonnegative" }]
[operators.turning]
type = "optimizer"
loss = "squared"
target = "turning"
features = ["up"]
half_life = [30, 3000]
[operators.visits]
type = "optimizer"
loss = "poisson"
target = "visits"
features = ["up"]
"""
RISING = """
name = "rising"
input = { time = "at", window = "1h", group_by = ["arm"] }
operators.share = { type = "proportion", input = "bought" }
"""


def crowds():
    """The first hour is final, the second is in its grace, and the third is open."""
    run, hours = Run(parse_pipeline(CROWD)), np.repeat([0, 1, 2], [1500, 1200, 50])
    people = np.arange(len(hours))
    run.update({"at": START + 3600 * hours, "who": people, "crashed": people % 2})
    return run


def fits():
    run, draw, n = Run(parse_pipeline(FITS)), np.random.default_rng(0), 3000
    up, down, noise = draw.standard_normal((3, n))
    targets = {"price": up - down + noise, "visits": draw.poisson(np.exp(1 + up / 2))}
    run.update({"up": up, "down": down, "turning": up * np.sin(np.arange(n) / 300)} | targets)
    return run


def rising():
    """Arm B's rate is four times as high from the fourth hour, which is the newest closed one."""
    run, draw, n = Run(parse_pipeline(RISING)), np.random.default_rng(0), 18_000
    hours, arm = np.arange(n) * 4.5 / n, draw.choice(["A", "B"], n)
    bought = draw.random(n) < np.where((arm == "B") & (hours >= 3), 0.4, 0.1)
    run.update({"at": START + 3600 * hours, "arm": arm, "bought": bought})
    return run


def every_shape(folder):
    """Three hours of events, of which two are kept. `late` turns true halfway through each."""
    (folder / "pages.txt").write_text("".join(f"page{n}\n" for n in range(300)))
    path = shutil.copy(Path(__file__).with_name("every_shape.toml"), folder)
    run, draw, n = Run(load_pipeline(Path(path)), insecure_seed=1), np.random.default_rng(0), 18_000
    seconds, temp = np.arange(n) * 3 * 3600 / n, draw.uniform(-10, 20, n)
    arm, ad, paid = draw.choice(["A", "B"], n), draw.integers(0, 50, n), draw.random(n) < 0.5
    run.update(
        {
            "kind": draw.choice(["visit", "robot"], n, p=[0.9, 0.1]),
            "arm": arm,
            "at": START + seconds,
            "bought": draw.random(n) < np.where(arm == "A", 0.1, 0.3),
            "late": seconds % 3600 > 1800,
            "page": [f"page{number}" for number in draw.zipf(1.5, n) % 300],
            "search": draw.choice(["maps", "news"], n, p=[0.6, 0.4]),
            "paid": paid,
            "left": draw.random(n) < np.where(paid, 0.1, 0.4),
            "wait": draw.exponential(6, n),
            "hour": draw.normal(12, 4, n) % 24,
            "temp": temp,
            "sold": abs(temp) + draw.normal(size=n),
            "ad": ad,
            "clicked": draw.random(n) < np.where(ad == 3, 0.8, 0.1),
        }
    )
    return run


class Dashboard(Prometheus):
    def queries(self, pipeline, **chosen):
        """Each panel's title and query, with variables filled in and repeated as Grafana would."""
        variables = {"pipeline": pipeline, "__rate_interval": "1m", "__range": "1m"}

        def filled(text, **more):
            return re.sub(r"\$([a-z_]+)", lambda name: (variables | more)[name[1]], text)

        options = {}
        for variable in DASHBOARD["templating"]["list"][2:]:
            name = variable["name"]
            if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                series = self.series(filled(found[1]))
                options[name] = sorted({labels.get(found[2], "") for labels, _ in series} - {""})
            default = variable.get("allValue", variable["current"]["value"])
            if not variable.get("multi") and default not in options[name]:
                default = "".join(options[name][:1])
            variables[name] = chosen.get(name, default)
        for panel in PANELS:
            repeat = panel.get("repeat")
            for own in [{repeat: value} for value in options[repeat]] if repeat else [{}]:
                for target in panel["targets"]:
                    yield (
                        panel,
                        filled(panel["title"], **own),
                        target,
                        filled(target["expr"], **own),
                    )

    def shown(self, pipeline, **chosen):
        """By title, the series of each panel's first query."""
        return {
            title: self.series(expression)
            for _, title, target, expression in self.queries(pipeline, **chosen)
            if target["refId"] == "A"
        }

    def panel(self, pipeline, title, **chosen):
        """The series of one panel's first query."""
        queries = self.queries(pipeline, **chosen)
        return self.series(next(expression for _, own, _, expression in queries if own == title))


@pytest.fixture(scope="module")
def scraped(broker, tmp_path_factory):
    """A Prometheus that scrapes the clinic's two workers and collector, and other runs twice."""
    topic = Topic(broker, CLIENTS[0], folder := tmp_path_factory.mktemp("scraped"))
    for partition in (0, 1):
        topic.send([*events(1000, 1000 * partition), *[b"{}"] * 3, *[b"?"] * 2], partition)
    with ExitStack() as stack:
        path = topic.pipeline()
        workers = [stack.enter_context(closing(Service(path, launch=Forked))) for _ in range(2)]
        statuses = [*map(LiveStatus, (every_shape(folder), crowds(), fits(), rising()))]
        copies = [
            [stack.enter_context(listening("127.0.0.1", 0, status)) for _ in range(2)]
            for status in statuses
        ]
        collector = stack.enter_context(closing(Collector(folder, path)))
        for worker in workers:
            worker.reach(2010)
        wait_for(lambda: collector.results()["events"] == 2010, "the collector's results")
        pairs = zip([worker.url for worker in workers], *copies, strict=True)
        targets = [
            {"targets": [url.removeprefix("http://") for url in pair], "labels": {"copy": str(n)}}
            for n, pair in enumerate(pairs)
        ]
        targets[0]["targets"].append(collector.admin.removeprefix("http://"))
        rules = DEPLOY / "prometheus" / "alerts.yml"
        prometheus = stack.enter_context(closing(Dashboard(folder, rules, targets, "1s")))
        series = prometheus.series
        wait_for(lambda: len(series("count_over_time(hushstream_ready[1m]) > 2")) == 10, "scrapes")
        wait_for(lambda: series("rate(hushstream_batch_duration_seconds_sum[1m])"), "batches")
        wait_for(lambda: series("rate(hushstream_collector_requests_total[1m])"), "the collector")
        yield prometheus, topic.name, {own.pipeline.name: own.lazy.whole() for own in statuses}


def by_labels(series):
    return {str(labels): value for labels, value in series}


def cells(series):
    return {(labels["row"], labels["column"]): value for labels, value in series}


def test_every_query_of_the_dashboard_has_data_and_counts_nothing_twice(scraped):
    prometheus, clinic, _ = scraped
    empty = {(panel["title"], target["refId"]) for panel in PANELS for target in panel["targets"]}
    choices = {clinic: [{}], "shapes": [{}, {"operator": "conversion", "window": "closed"}]}
    choices |= {"crowd": [{}], "fits": [{}], "rising": [{}]}
    for pipeline, chosen in [(name, own) for name, listed in choices.items() for own in listed]:
        for panel, title, target, expression in prometheus.queries(pipeline, **chosen):
            if both := by_labels(prometheus.series(expression)):
                empty.discard((panel["title"], target["refId"]))
            assert all(map(math.isfinite, both.values())), title
            if title not in OF_EACH_WORKER:
                alone = expression.replace('pipeline="', 'copy="0", pipeline="')
                assert both == by_labels(prometheus.series(alone)), title
    assert not empty
    shown = prometheus.shown(clinic)
    totals = [shown[title] for title in ("Events", "Epsilon per event", "Workers ready")]
    assert totals == [[({}, 2010)], [({}, 2)], [({}, 2)]]
    assert 0 <= shown["Oldest commit"][0][1] < 30
    unused = prometheus.series(f'operator:hushstream_unused:total{{pipeline="{clinic}"}}')
    assert {value for _, value in unused} == {10}
    assert not prometheus.series(f'ALERTS{{alertstate="firing", pipeline="{clinic}"}}')


def test_each_estimator_has_one_picture_with_the_numbers_of_its_result(scraped):
    prometheus, _, results = scraped
    shown = prometheus.shown("shapes", group="B")
    pictures = {
        "Over time": ["conversion", "moved", "sales"],
        "Shares": ["pages", "searches"],
        "Curve": ["hours", "waits"],
        "Crosstab": ["leaving"],
        "Spline": ["warmth"],
        "Weights": ["click"],
    }
    titles = [f"{kind}: {name}" for kind, names in pictures.items() for name in names]
    assert [title for title in shown if ": " in title and shown[title]] == titles

    def of(operator):
        return results["shapes"].of(operator, group={"arm": "B"})

    def drawn(title, x, column):
        return {own[x]: value for own, value in shown[title] if own["column"] == column}

    assert len(drawn("Shares: pages", "row", "estimate")) == 100
    assert drawn("Shares: searches", "row", "estimate") == {
        "(detection limit) · B": of("searches").detection_limit,
        **{f"{term} · B": of("searches").estimates[term].value for term in ("maps…", "news…")},
    }
    rate = of("leaving").estimates["left=yes | paid=no"]
    assert (
        drawn("Crosstab: leaving", "row", "estimate_upper")["paid=no → left=yes · B"] == rate.upper
    )
    waits = of("waits").estimates
    assert drawn("Curve: waits", "x", "B · lower") == {
        edge: waits[f"<= {edge}"].lower for edge in ("2", "5", "10", "30")
    }
    assert cells(shown["Estimates"])["waits · p90 · B", "estimate"] == waits["p90"].value
    effects = [effect.value for effect in of("sales").curves["warmth"].effects]
    knots = dict(zip(["-10", "0", "7.5", "20"], effects, strict=True))
    assert drawn("Spline: warmth", "knot", "sales · B · effect") == knots
    differences = cells(shown["Differences from the baseline"])
    assert differences["conversion · proportion · B less A", "difference_verdict"] == 1
    assert differences["conversion · proportion · B less A", "difference"] == pytest.approx(
        of("conversion").differences["proportion"].value
    )
    assert {labels["baseline"] for labels, _ in shown["Differences over time"]} == {"A"}
    beside = cells(prometheus.panel("shapes", "Groups side by side"))
    assert {column for _, column in beside} == {"A (baseline)", "B"}
    assert beside["conversion · proportion", "B"] == of("conversion").estimates["proportion"].value


def test_the_dashboard_shows_the_status_that_the_service_gave(scraped):
    prometheus, _, results = scraped
    shown = cells(prometheus.panel("shapes", "Status"))
    (panel,) = (panel for panel in PANELS if panel["title"] == "Status over time")
    words = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
    assert {own["text"].replace(" ", "_") for own in words.values()} == set(Status)
    for operator in results["shapes"].usage():
        code = shown[f"{operator} · A", "status"]
        status = results["shapes"].of(operator, group={"arm": "A"}).status
        assert words[f"{code:g}"]["text"] == status.replace("_", " ")
    changed = shown["moved", "last_change_timestamp_seconds"] / 1000
    assert changed == pytest.approx(START + 2.5 * 3600, abs=600)


def test_a_window_says_which_it_is(scraped):
    prometheus, _, _ = scraped

    def windows(pipeline):
        shown = cells(prometheus.panel(pipeline, "Windows"))
        return {
            word: (
                (shown[word, "window_start_timestamp_seconds"] / 1000 - START) / 3600,
                (shown[word, "window_end_timestamp_seconds"] / 1000 - START) / 3600,
                shown[word, "window_final"],
                (word, "chosen") in shown,
            )
            for word, _ in shown
        }

    assert windows("shapes") == {"closed": (1, 2, False, False), "open": (2, 3, False, True)}
    assert windows("crowd") == {"closed": (0, 1, True, True), "open": (2, 3, False, False)}
    assert windows("fits") == {}


def test_a_crowd_opens_on_its_final_window_and_only_counts_those_that_wait(scraped):
    prometheus, _, results = scraped
    shown, privacy = prometheus.shown("crowd"), results["crowd"].privacy
    share = results["crowd"].of("share").estimates["proportion"]
    assert cells(shown["Estimates"])["share · proportion", "estimate"] == share.value
    assert shown["Epsilon per person"] == [({"period": "1h"}, 2)]
    assert shown["Outside the limit"] == [({}, 0)]
    assert shown["Epsilon for readers"] == [({"delta": "1e-08"}, privacy.epsilon_for_readers)]
    waiting = {
        target["legendFormat"]: prometheus.series(expression)[0][1]
        for _, title, target, expression in prometheus.queries("crowd")
        if title == "Crowds that are waiting"
    }
    assert waiting == {
        "windows": 2,
        "people in the oldest": 1200,
        "a crowd needs": 1000,
        "its grace ends": 1000 * (START + 2.5 * 3600),
    }
    assert not prometheus.series('hushstream_estimate{pipeline="crowd", window!="closed"}')


def test_a_change_between_windows_is_shown_beside_the_open_one(scraped):
    prometheus, _, _ = scraped
    assert prometheus.panel("rising", "Changes between windows", window="open") == [
        ({"row": "share · B"}, 1000 * (START + 3 * 3600))
    ]
    status = cells(prometheus.panel("rising", "Status", window="closed"))
    assert status["share · B", "last_change_timestamp_seconds"] == 1000 * (START + 3 * 3600)
    assert ("share · B", "last_change_event") not in status


def test_the_dashboard_shows_races_prediction_intervals_and_verdicts(scraped):
    prometheus, _, results = scraped
    shown = prometheus.shown("fits")
    short, long = (own.loss for own in results["fits"].of("turning", "newton").race)
    assert cells(shown["The race"]) == {
        ("turning · half_life = 30", "race_leader"): 1,
        ("turning · half_life = 30", "race_loss"): short,
        ("turning · half_life = 3000", "race_loss"): long,
    }
    verdicts = {labels["constraint"]: value for labels, value in shown["Verdicts"]}
    (panel,) = (panel for panel in PANELS if panel["title"] == "Verdicts")
    words = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
    assert {name: words[f"{code:g}"]["text"] for name, code in verdicts.items()} == {
        "up >= 0": "slack",
        "down >= 0": "binding",
    }
    ends = cells(shown["90% prediction intervals"])
    for row, operator, prediction in [
        ("price · any prediction", "price", 0.0),
        ("visits · 10", "visits", 10.0),
    ]:
        errors = results["fits"].of(operator, "newton").served.errors
        _, (lower,), (upper,) = around(np.array([prediction]), errors, 0.9)
        assert (ends[row, "prediction_lower"], ends[row, "prediction_upper"]) == (lower, upper)


def test_panels_tile_the_dashboard_and_times_name_their_zone():
    panels = [own for panel in DASHBOARD["panels"] for own in (panel, *panel.get("panels", ()))]
    assert len({panel["id"] for panel in panels}) == len(panels)
    squares = [
        (box["x"] + x, box["y"] + y)
        for box in (panel["gridPos"] for panel in panels)
        for x, y in np.ndindex(box["w"], box["h"])
    ]
    assert sorted(squares) == [*np.ndindex(24, len(squares) // 24)]
    times = set(re.findall(r'"((?:time:|dateTime).*?)"', json.dumps(DASHBOARD)))
    assert times == {"time:YYYY-MM-DD HH:mm:ss [UTC]Z"}


def test_every_shape_has_a_panel():
    repeated = {panel.get("repeat") for panel in PANELS}
    queries = [own["query"] for own in DASHBOARD["templating"]["list"] if own["name"] in repeated]
    shapes = "|".join(re.findall(r'shape=~"(.*?)"', " ".join(queries))).split("|")
    assert sorted(shapes) == sorted(["numbers", *get_args(ResultShape)])
