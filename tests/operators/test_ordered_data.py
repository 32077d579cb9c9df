"""Fits of streams whose order matters: late features, skewed ones, and short memories."""

import numpy as np
import pytest
from river import evaluate, linear_model, metrics, preprocessing

from experiments import ordered_data, prequential
from experiments.real_data import Table
from hushstream.operators import OnlineOptimizer
from hushstream.operators.river import ConstrainedClassifier, ConstrainedRegressor
from support import METHODS


def prices(hours):
    """Whether a wandering price is above its recent mean. A second one is flat, and then spiky."""
    random = np.random.default_rng(1)
    price = np.cumsum(random.standard_normal(hours + 48)) * 0.002 + 0.1
    above = price[48:] > np.convolve(price, np.ones(48) / 48, "valid")[:-1]
    other = np.where(np.arange(hours) < hours / 3, 0.003, 0.003 * random.lognormal(size=hours))
    return Table(["price", "other"], np.column_stack([price[48:], other]), 1.0 * above)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("partitions", [1, 8])
@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.parametrize(
    "table", [ordered_data.rides(), ordered_data.skewed_counts(5, 30_000)], ids=["rides", "skew"]
)
def test_newton_gives_the_batch_fit_of_counts_in_their_order_and_sorted(table, signs, partitions):
    batch = ordered_data.batch_fit(table, "poisson", signs)
    for rows in np.arange(len(table.y)), np.argsort(table.x[:, -1], stable=True):
        found = ordered_data.streamed(table, "poisson", signs, rows, partitions)
        deviance, gap = ordered_data.gaps(table, "poisson", batch, found)
        assert found.n == len(table.y)
        assert deviance < 1.001
        assert gap < 1


@pytest.mark.slow_repeats
@pytest.mark.parametrize("constant_share", [0.3, 0.6, 0.97])
@pytest.mark.parametrize("jumps", [False, True])
def test_every_method_learns_a_feature_that_moves_late(constant_share, jumps):
    random, start = np.random.default_rng(0), int(constant_share * 50_000)
    x = random.standard_normal((50_000, 3))
    x[:start, 2], x[start:, 2] = 5, 6 if jumps else x[start:, 2]
    y = x @ [1, -1, 2] + 3 + random.standard_normal(len(x))
    whole, batched = (OnlineOptimizer(3, methods=METHODS) for _ in range(2))
    whole.update(x, y)
    for rows in np.array_split(np.arange(len(x)), 37):
        batched.update(x[rows], y[rows])
    for method in METHODS:
        np.testing.assert_allclose(whole.coefficients(method), [1, -1, 2, 3], atol=0.2)
        np.testing.assert_allclose(batched.coefficients(method), whole.coefficients(method), 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("half_life", [30, 100])
def test_no_method_diverges_under_a_short_half_life(half_life):
    newton, *others = prequential.day_ahead(prices(6000), half_life, ("newton", "rda", "sgd"))
    assert max(others) < 1.3 * newton


def test_a_changed_stream_warns_of_drift_and_every_method_blends_it_alike():
    random = np.random.default_rng(0)
    x, slope = random.standard_normal((20_000, 1)), np.repeat([5.0, 1.0], [1200, 18_800])
    y = slope * x[:, 0] + random.standard_normal(len(x))
    optimizer = OnlineOptimizer(1, independent=True)
    optimizer.update(x, y)
    assert optimizer.result("newton").warnings == optimizer.result("rda").warnings == ("drift",)
    assert optimizer.coefficients("rda")[0] == pytest.approx(slope.mean(), abs=0.08)

    model = ConstrainedRegressor()
    for row, target in zip(x[:4000, 0], y, strict=False):
        model.learn_one({"x": row}, target)
    assert "drift" in model.result().warnings


@pytest.mark.slow
def test_the_river_classifier_follows_a_change_with_a_half_life():
    table, peer = prices(800), preprocessing.StandardScaler() | linear_model.LogisticRegression()
    models = ConstrainedClassifier(half_life=30), ConstrainedClassifier(), peer
    rows = (dict(zip(table.names, row, strict=True)) for row in table.x.tolist())
    events = [*zip(rows, (table.y > 0).tolist(), strict=True)]
    forgetful, *others = (
        evaluate.progressive_val_score(events, model, metrics.LogLoss()).get() for model in models
    )
    assert forgetful < 0.8 * min(others)
