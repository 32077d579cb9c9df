"""Ways to drive the product that several test files share."""

import json
import math
import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import in_process
from forked import Forked
from hushstream.operators.optimizers.problem.events import Events
from hushstream.operators.optimizers.streaming.moments import Moments
from hushstream.stream import Run, parse_pipeline

ROOT = Path(__file__).parents[1]
CLINIC = ROOT / "deploy" / "pipelines" / "clinic.toml"
TELEMETRY = CLINIC.with_name("telemetry.toml")
SESSION = {"crashed": True, "platform": "ios", "rating": 4, "latency_ms": 80, "hour": 9, "taps": 3}
COMMAND = str(Path(sys.executable).with_name("hushstream"))
ANY_PORT = "--listen", "127.0.0.1:0"
METHODS = ["newton", "rda", "dual_averaging", "sgd"]
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def hushstream(*arguments, stdin="", status=0):
    """Run the command in this process, check its exit status, and return what it wrote."""
    done = in_process.run(["hushstream", *map(str, arguments)], stdin)
    assert "Traceback" not in done.stderr
    assert "fault in hushstream" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def service(*arguments):
    """Start a command that listens on a free port, and yield its URL."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as output:
        with os.fdopen(writing, "w") as pipe:
            process = Forked([COMMAND, *arguments, *ANY_PORT], pipe, pipe)
        try:
            yield _url_in(output)
        finally:
            process.kill()
            process.wait()


@contextmanager
def service_process(*arguments, stdin=None):
    """Like `service`, in a wholly new process, for tests of signals and pipes. Yields that too."""
    command = [COMMAND, *map(str, arguments), *ANY_PORT]
    with subprocess.Popen(
        command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process, _url_in(process.stdout)
        finally:
            process.kill()


def _url_in(output):
    said = ""
    while not (url := re.search(r"http://127\.0\.0\.1:\d+", said)):
        line = output.readline()
        assert line, said
        said += line
    return url[0]


def get(url):
    with HTTP.open(url, timeout=10) as response:
        return response.read().decode()


def results_after(url, events):
    deadline = time.monotonic() + 90
    while (results := json.loads(get(f"{url}/results")))["events"] < events:
        assert time.monotonic() < deadline, f"stalled at {results['events']} events"
        time.sleep(0.1)
    return results


def metric(scrape, name, **labels):
    """The values of every series that has these labels."""
    return [
        sample.value
        for family in text_string_to_metric_families(scrape)
        for sample in family.samples
        if sample.name == f"hushstream_{name}" and labels.items() <= sample.labels.items()
    ]


def assert_same(actual, expected, tolerance=1e-9, path=""):
    """Results, or their JSON, agree in every part."""
    if hasattr(actual, "to_json"):
        actual = json.loads(actual.to_json())
    if hasattr(expected, "to_json"):
        expected = json.loads(expected.to_json())
    if isinstance(expected, dict):
        # Only an outlier from Kafka has offsets, and its twin from a file has none.
        assert actual.keys() ^ expected.keys() <= {"offsets"}, path
        for key in (key for key in expected if key in actual):
            assert_same(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), path
    else:
        assert actual == expected, path


def assert_holds(actual, saved, path=""):
    """JSON has all that an earlier release saved, and may have more keys."""
    if isinstance(saved, dict):
        for key in saved:
            assert_holds(actual[key], saved[key], f"{path}.{key}")
    elif isinstance(saved, list):
        for index, pair in enumerate(zip(actual, saved, strict=True)):
            assert_holds(*pair, f"{path}[{index}]")
    else:
        assert_same(actual, saved, 1e-6, path)


def assert_adds_up(results):
    for n, skipped in results.usage().values():
        assert results.events == results.rejected + results.filtered + results.expired + n + skipped


def optimizer(size, constraints="", loss="squared", methods=METHODS, keys=""):
    """A pipeline that fits y to x0, x1, ..."""
    return parse_pipeline(f"""
        name = "test"
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "y"
        features = {[f"x{index}" for index in range(size)]}
        methods = {methods}
        constraints = [{constraints}]
        {keys}
    """)


def columns(x, y):
    return {f"x{index}": column for index, column in enumerate(x.T)} | {"y": y}


def fitted(pipeline, x, y, partitions=1):
    run = Run(pipeline)
    for partition in range(partitions):
        run.update(columns(x[partition::partitions], y[partition::partitions]), partition=partition)
    return run.results()


def values(result, part="value"):
    return np.array([getattr(estimate, part) for estimate in result.estimates.values()], float)


def binomial_margin(chance, runs):
    """A share strays this far from its chance about once in 1,000 tries."""
    return 3.3 * math.sqrt(chance * (1 - chance) / runs)


def moments_of(features):
    """Those from which a first-order iterate takes its steps."""
    events = Events(features, *np.zeros((3, len(features))))
    moments = Moments.empty(events, features.mean(axis=0))
    moments.add(events, events.targets)
    return moments
