"""Results that add up several groups: the overflow, and a total that must hide a few events."""

import numpy as np
import pytest

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.state.forgetting import forget_group
from support import assert_adds_up

SHARE = 'operators.fit = { type = "proportion", input = "y" }'
FOLLOWING = """
    [operators.fit]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["x"]
    methods = ["newton"]
    half_life = 300
"""
OTHER, N = {"g": "other"}, 10_000


def fed(operator, columns, keys="min_group_size = 50"):
    top = f'name = "test"\ninput = {{ group_by = ["g"], total = true, {keys} }}\n'
    (run := Run(parse_pipeline(top + operator))).update(columns)
    assert_adds_up(run.results())
    return run


def test_a_stray_label_leaves_the_total_its_drift_and_its_width():
    labels, random = ["early"] * N + ["late"] * N, np.random.default_rng(0)
    y = random.random(2 * N) < np.repeat([0.1, 0.5], N)
    clean = fed(SHARE, {"g": labels, "y": y}).results().of("fit", group={})
    strayed = fed(SHARE, {"g": [*labels[:-1], "stray"], "y": y}).results().of("fit", group={})
    assert (strayed.n, strayed.status, strayed.changes) == (2 * N - 1, "drifting", clean.changes)
    assert strayed.estimates["proportion"].value == pytest.approx(y[:-1].mean())
    widths = (result.estimates["proportion"].width for result in (strayed, clean))
    assert next(widths) == pytest.approx(next(widths), rel=0.01)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("keys", ["", ", independent = true"])
def test_a_half_life_over_pooled_groups_is_in_doubt(keys):
    x, noise = np.random.default_rng(0).standard_normal((2, 2 * N))
    columns = {"g": ["early"] * N + ["late"] * (N - 1) + ["stray"], "x": x}
    columns["y"] = np.repeat([0, 5], N) * x + noise
    total = fed(FOLLOWING, columns, f"min_group_size = 50{keys}").results().of("fit", group={})
    assert "pooled" in total.warnings
    assert total.status in ("drifting", "doubtful")


def test_the_total_of_one_group_and_a_stray_has_that_groups_order():
    x, noise = np.random.default_rng(0).standard_normal((2, N))
    run = fed(FOLLOWING, {"g": ["a"] * (N - 1) + ["stray"], "x": x, "y": x + noise})
    assert run.results().of("fit", group={}).status == "tracking"


@pytest.mark.parametrize(
    ("keys", "status"), [("", "doubtful"), (", independent = true", "settled")]
)
def test_an_overflow_of_small_groups_cannot_see_their_bursts(keys, status):
    columns = {"g": np.arange(2 * N) // 40, "y": np.repeat(np.arange(N // 20) % 3 == 0, 40)}
    other = fed(SHARE, columns, f"min_group_size = 50{keys}").results().of("fit", group=OTHER)
    assert (other.n, other.status) == (2 * N, status)


def test_groups_that_are_pooled_from_several_partitions_are_in_doubt_too():
    run = fed(SHARE, {"g": ["a", "b"] * 500 + ["c"] * 200, "y": [0, 1] * 600}, "max_groups = 2")
    assert "pooled" not in run.results().of("fit", group=OTHER).warnings
    run.update({"g": ["d"] * 900, "y": [0, 1] * 450}, partition=1)
    assert "pooled" in run.results().of("fit", group=OTHER).warnings


def test_the_total_leaves_out_a_large_group_with_one_usable_event():
    run = fed(SHARE, {"g": ["a"] * 200 + ["c"] * 61, "y": [0, 1] * 100 + [1] + [None] * 60})
    total = run.results().of("fit", group={})
    assert run.results().of("fit", group={"g": "c"}).status == "withheld"
    assert (total.n, total.estimates["proportion"].value) == (200, 0.5)


@pytest.mark.parametrize(("forgotten", "n"), [("alice", 300), ("b", 301)])
def test_the_total_keeps_a_forgotten_group_unless_that_would_show_a_few_events(forgotten, n):
    run = fed(SHARE, {"g": ["a"] * 200 + ["b"] * 100 + ["alice"], "y": [0] * 300 + [1]})
    forget_group(run, (forgotten,))
    assert run.results().of("fit", group={}).n == n
