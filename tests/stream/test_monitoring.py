import json
import socket
import subprocess
import urllib.error
from functools import partial

import numpy as np
import pytest
from rich.console import Console

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.monitoring.tables import results_view
from hushstream.stream.web.server import listening
from support import get, metric

NAMES = ['say "hi"\\', "[bold]p44/42", "two\nlines\x1b[31m", "größe"]


@pytest.fixture(scope="module")
def run():
    run = Run(
        parse_pipeline(f"""
            name = "awkward [/] names"
            [operators.fit]
            type = "optimizer"
            loss = "squared"
            target = "y"
            features = {json.dumps(NAMES)}
            constraints = [{{ type = "nonnegative" }}]
        """)
    )
    x = np.random.default_rng(0).standard_normal((5, 1000))
    run.update(dict(zip(NAMES, x, strict=False)) | {"y": x[0] - x[1] + x[4]})
    return run


@pytest.fixture(scope="module")
def url(run):
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:
        yield url


def test_metrics_hold_the_numbers_of_the_results(url):
    scrape, document = get(f"{url}/metrics"), json.loads(get(f"{url}/results"))
    assert metric(scrape, "events_total", pipeline="awkward [/] names") == [1000]
    for result in document["results"]:
        labels = {"operator": "fit", "method": result["method"]}
        for name, estimate in result["estimates"].items():
            for suffix, key in (("", "value"), ("_lower", "lower"), ("_upper", "upper")):
                assert metric(scrape, f"estimate{suffix}", parameter=name, **labels) == [
                    estimate[key]
                ]
        for constraint in result["constraints"]:
            for key in ("active", "multiplier"):
                found = metric(scrape, f"constraint_{key}", constraint=constraint["name"], **labels)
                assert found == [constraint[key]]
        names = [
            "loss",
            "distance_to_newton",
            "active_set_changes_total",
            "active_set_stable_events",
        ]
        assert [metric(scrape, n, **labels)[0] for n in names] == list(
            result["convergence"].values()
        )


def test_metrics_say_what_an_estimator_is_and_whether_to_trust_it(run, url):
    scrape = get(f"{url}/metrics")
    about = {"operator": "fit", "type": "optimizer", "shape": "numbers", "method": "newton"}
    assert metric(scrape, "estimator_info") == metric(scrape, "estimator_info", **about) == [1]
    for result in run.results().results:
        own = partial(metric, scrape, method=result.method)
        assert own("status") == own("status", status=result.status) == [1]
        assert own("used_events") == [result.n]
        assert own("warning") == [1] * len(result.warnings)
        assert own("last_change_event") == []


def test_a_change_with_no_time_has_an_event_and_a_warning():
    share = 'operators.share = { type = "proportion", input = "bit" }'
    run = Run(parse_pipeline(f'name = "step"\n{share}'))
    run.update({"bit": np.arange(4000) >= 3000})
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:
        scrape = get(f"{url}/metrics")
    assert metric(scrape, "status", status="drifting") == [1]
    assert metric(scrape, "warning", warning="drift") == [1]
    assert metric(scrape, "last_change_event") == [run.results().of("share").changes[-1].event]
    assert metric(scrape, "last_change_timestamp_seconds") == []


def test_promtool_accepts_awkward_names(url, promtool):
    scrape = get(f"{url}/metrics")
    done = subprocess.run(
        [promtool, "check", "metrics"], input=scrape, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_an_idle_client_blocks_no_other(url):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))):
        assert get(f"{url}/healthz") == "ok\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(f"{url}/elsewhere")


def test_names_stay_text_in_the_terminal(run):
    console = Console(width=120, color_system=None)
    with console.capture() as captured:
        console.print(results_view(run.results()))
    assert all(
        text in captured.get() for text in ("[bold]p44/42", "awkward [/] names", r"two\nlines")
    )
    assert "\x1b" not in captured.get()
