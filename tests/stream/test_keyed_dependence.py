"""Keys, and the number of partitions, are neither dependence nor drift."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from experiments import dependence
from hushstream.operators.clusters import Sums, along_the_stream
from hushstream.operators.estimators.dependence import CLEAR, SIGN, chance_if_independent, widening
from hushstream.stream import Run, parse_pipeline
from support import binomial_margin, values

EVENTS = 12_000
KEY_SHARES = [0.55, 0.25, 0.1, 0.07, 0.025, 0.005]
FIT = """
    [operators.fit]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["x"]
    methods = ["newton"]
"""


def keyed(text, columns, keys):
    """The results of partitions that are read one after another."""
    run = Run(parse_pipeline(f'name = "test"\n{text}'), insecure_seed=0)
    for key in np.unique(keys).tolist():
        run.update({name: own[keys == key] for name, own in columns.items()}, partition=key)
    return run.results().results


def drawn():
    random = np.random.default_rng(0)
    return random.choice(6, EVENTS, p=KEY_SHARES), *random.standard_normal((2, EVENTS))


@pytest.mark.parametrize("kind", ["level", "slope", "rare feature", "weight"])
@pytest.mark.parametrize("independent", ["true", "false"])
def test_a_keyed_fit_has_the_errors_of_the_batch_fit(kind, independent):
    keys, x, noise = drawn()
    x = 1.0 * (x > 1.3) if kind == "rare feature" else x
    y = noise + (x + 3 * (keys % 3) if kind in ("level", "weight") else x * (1 + 2 * (keys % 3)))
    weights = np.random.default_rng(1).exponential(size=EVENTS) ** (kind == "weight")
    text = f"input.independent = {independent}{FIT}" + 'weight = "w"' * (kind == "weight")
    (found,) = keyed(text, {"x": x, "y": y, "w": weights}, keys)
    theirs = sm.WLS(y, sm.add_constant(x, prepend=False), weights).fit(cov_type="HC0").bse
    assert found.warnings == ()
    # The errors rest on 100 blocks or more: three times 1 / sqrt(2 * 100).
    np.testing.assert_allclose(values(found, "stderr"), theirs, rtol=0.21)


def test_a_total_over_groups_that_are_the_keys_is_as_narrow_as_on_one_partition():
    keys, x, noise = drawn()
    text = f"""
        input = {{ group_by = ["g"], total = true }}
        operators.report = {{ type = "privatizer", input = "v", epsilon = 8, range = [-9, 9] }}
        operators.mean = {{ type = "mean", input = "report" }}
        operators.told = {{ type = "privatizer", input = "yes", epsilon = 4 }}
        operators.rate = {{ type = "proportion", input = "told" }}
        {FIT}"""
    columns = {"g": keys, "x": x, "y": noise + 5 * keys, "v": x / 9 + keys, "yes": keys == 1}
    one, six = ([e for e in keyed(text, columns, own) if not e.group] for own in (0 * keys, keys))
    assert len(six) == 3
    for ours, theirs in zip(six, one, strict=True):
        assert ours.warnings == ()
        np.testing.assert_allclose(values(ours, "stderr"), values(theirs, "stderr"), rtol=0.21)


def blocks(random, counts, spreads, means):
    return [
        Sums(n := np.full(count, 64.0), n, random.normal(64 * mean, 8 * spread, (count, 1)))
        for count, spread, mean in zip(counts, spreads, means, strict=True)
    ]


@pytest.mark.parametrize(
    ("counts", "spreads", "means"),
    [
        ([40, 33, 9], [1, 1, 1], [0, 5, -20]),
        ([60, 3], [0.01, 30], [0, 0]),
        ([4] * 6, [1] * 6, [0] * 6),
    ],
    ids=["means", "a small partition has all the variance", "few blocks"],
)
def test_unlike_partitions_of_independent_events_keep_the_tests_level(counts, spreads, means):
    random, shares, runs = np.random.default_rng(0), np.divide(counts, sum(counts)), 300
    variance = np.array([shares @ (np.square(spreads) + (means - shares @ means) ** 2)])
    found = [along_the_stream(blocks(random, counts, spreads, means)) for _ in range(runs)]
    chances = np.array([[chance_if_independent(c, variance) for c in own] for own in found])
    assert (chances < SIGN).mean(axis=0).max() < SIGN + binomial_margin(SIGN, runs)
    far_wider = sum(widening(own, variance).interval[0] >= 1.5 for own in found)
    assert far_wider <= stats.binom.isf(1e-3, runs, 2 * CLEAR)


def test_dependence_is_still_found_on_keyed_partitions():
    keys = np.random.default_rng([0, 2]).choice(6, 30_000, p=KEY_SHARES)
    columns = dependence.draw("a regression", "AR(1)", len(keys), 0)
    columns["y"] += np.array([-0.6, 0.4, 1, 2, 0, -2])[keys]
    text = dependence.CASES["a regression"].operators
    (whole,), (split,) = keyed(text, columns, 0 * keys), keyed(text, columns, keys)
    assert "dependent" in split.warnings
    widths = [own.width / whole.estimates[name].width for name, own in split.estimates.items()]
    np.testing.assert_allclose(widths, 1, atol=0.5)  # Three deviations, at 23 and 100 degrees.


@pytest.mark.parametrize("column", ["w", "x", "y"])
def test_one_odd_event_in_the_first_block_is_no_drift(column):
    _, x, noise = drawn()
    columns = {"x": x[:1900], "y": 2 * x[:1900] + noise[:1900], "w": np.ones(1900)}
    columns[column] = np.append(0.5, np.ones(1899))
    (found,) = keyed(f'{FIT}weight = "w"', columns, np.zeros(1900, int))
    assert "drift" not in found.warnings
