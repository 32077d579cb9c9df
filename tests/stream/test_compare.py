"""`compare`: differences from a baseline."""

import csv
import io

import numpy as np
import pytest
from scipy import stats

from experiments import comparing
from hushstream.stream import PipelineError, Run, parse_pipeline
from hushstream.stream.monitoring.metrics import _result_samples as result_samples
from support import ROOT, hushstream


def started(keys):
    share = 'operators.share = { type = "proportion", input = "bit" }'
    return Run(parse_pipeline(f'name = "test"\ninput = {{ {keys} }}\n{share}'))


@pytest.mark.slow
def test_equal_arms_seldom_get_a_verdict_and_a_real_difference_nearly_always():
    assert comparing.measure("2 equal arms", 30, each=20_000, looks=15).value <= 0.07
    assert comparing.measure("10% against 12%", 15, looks=8).value >= 0.9


def test_a_difference_is_that_of_two_samples_within_each_country_and_window():
    run = started(
        'group_by = ["country", "arm"], compare = { arm = "A" }, time = "t", window = "1h"'
    )
    random, n = np.random.default_rng(0), 40_000
    country, arm = random.choice(["FR", "DE"], n), random.choice(["A", "B"], n)
    t = np.arange(n) * 7200 // n
    bit = random.random(n) < 0.3 + 0.1 * ((country == "FR") & (arm == "B")) * np.sign(t - 3599.5)
    run.update({"country": country, "arm": arm, "t": t + 1.8e9, "bit": bit})
    found = {
        (r.group["country"], r.window.closed): r.differences["proportion"]
        for r in run.results().results
        if r.differences
    }
    verdicts = {
        ("FR", True): "lower",
        ("FR", False): "higher",
        ("DE", True): "undecided",
        ("DE", False): "undecided",
    }
    assert {key: own.verdict for key, own in found.items()} == verdicts
    a, b = (bit[(country == "FR") & (arm == own) & (t < 3600)] for own in "AB")
    assert found["FR", True].value == pytest.approx(b.mean() - a.mean())
    assert found["FR", True].stderr == pytest.approx(np.hypot(stats.sem(a), stats.sem(b)), rel=0.02)
    table = csv.DictReader(io.StringIO(run.results().to_csv()))
    assert sorted(row["verdict"] for row in table) == [""] * 4 + sorted(verdicts.values())
    samples = (sample for result in run.results().results for sample in result_samples(result))
    assert sorted(x for name, _, x in samples if name == "difference_verdict") == [-1, 0, 0, 1]


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ('group_by = ["arm"], compare = { arm = 1.0 }', 1),
        ('group_by = ["arm"], compare = { arm = "True" }', True),
        ('group_by = ["arm"], compare = { arm = "e\\u0301" }', "\u00e9"),
        ("group_by = { arm = [1, 2] }, compare = { arm = 1.0 }", 1),
        ('group_by = { arm = ["A", 2] }, compare = { arm = "a" }, ignore_case = true', "A"),
    ],
)
def test_a_baseline_is_read_as_an_event_is(keys, sent):
    (run := started(keys)).update({"arm": [sent, 2], "bit": [0, 1]})
    assert run.results().of("share", group={"arm": "2"}).differences["proportion"].value == 1


def test_a_missing_baseline_is_named():
    (run := started('group_by = ["arm"], compare = { arm = "A" }')).update(
        {"arm": ["a"], "bit": [1]}
    )
    assert "no_baseline" in run.results().results[0].warnings


@pytest.mark.parametrize("groups", ["", ', group_by = ["g"]', ', group_by = { arm = ["B", "C"] }'])
def test_a_baseline_that_can_be_no_group_is_refused(groups):
    with pytest.raises(PipelineError, match="compare"):
        started(f'compare = {{ arm = "A" }}{groups}')


def test_check_counts_the_events_for_a_difference():
    said = hushstream("check", ROOT / "deploy/pipelines/checkout.toml", "--difference", 0.02).stdout
    assert 100_000 < int(said.split()[-1].replace(",", "")) <= 150_000


def test_check_says_so_where_the_events_for_a_difference_are_not_known():
    said = hushstream("check", ROOT / "deploy/pipelines/visits.toml", "--difference", 0.1).stdout
    assert said.endswith("No estimate's precision is known in advance.\n")
