"""Prediction intervals from residuals."""

import numpy as np
import pytest
from scipy import stats

from hushstream.operators import OnlineOptimizer, SettingError
from hushstream.operators.optimizers.inference.residuals import (
    KEPT,
    LEVELS,
    ROUND,
    SHARES,
    STEPS,
    Part,
    Residuals,
    pooled,
    sampled,
)
from hushstream.operators.optimizers.serving.prediction_intervals import around


def residuals_of(predictions, targets, are_counts=False, batch=10**9):
    residuals = Residuals.empty()
    for start in range(0, len(targets), batch):
        span = slice(start, start + batch)
        residuals.add(predictions[span], targets[span], are_counts)
    return residuals


@pytest.mark.parametrize("are_counts", [False, True])
@pytest.mark.parametrize("batch", [1, 7, 300])
def test_batches_make_no_difference(are_counts, batch):
    random = np.random.default_rng(0)
    means = random.uniform(1, 50, 700)
    targets = np.where(random.random(700) < 0.1, np.nan, random.poisson(means))
    whole, parts = (residuals_of(means, targets, are_counts, size) for size in (700, batch))
    assert whole.n == parts.n == np.count_nonzero(~np.isnan(targets))
    assert len(whole.errors) == KEPT
    assert pooled([Part(whole)]) == pooled([Part(parts)])


@pytest.mark.parametrize("decimals", [0, 9], ids=["tied", "distinct"])
def test_levels_move_as_adaptive_conformal_inference_says(decimals):
    errors = (np.random.default_rng(8).standard_t(3, 3000) + np.arange(3000) / 99).round(decimals)
    moves = np.zeros(len(LEVELS))
    for start in range(ROUND, len(errors) - ROUND + 1, ROUND):
        earlier, latest = np.sort(errors[:start][ROUND - KEPT :]), errors[start:][:ROUND, None]
        odds = stats.logistic.ppf(np.arange(1, len(earlier) + 1) / (len(earlier) + 1))
        beyond = LEVELS + moves - np.clip(LEVELS + moves, odds[0], odds[-1])
        ends = np.interp(LEVELS + moves, odds, earlier) + beyond * np.ptp(earlier) / np.ptp(odds)
        fewest, most = (latest < ends - 1e-9).sum(axis=0), (latest <= ends + 1e-9).sum(axis=0)
        moves += STEPS * (ROUND * SHARES - np.clip(ROUND * SHARES, fewest, most))
    assert residuals_of(0 * errors, errors).moves == pytest.approx(moves, abs=1e-9)


def test_partitions_are_moved_to_the_served_model():
    """Gaps of mean 10 and variance 3 make errors of variance 1 into N(10, 4)."""
    random = np.random.default_rng(1)
    errors, gaps = random.normal(size=(500, 16)), random.normal(10, 3**0.5, (500, 16))
    found = pooled([*map(Part, (residuals_of(0 * own, own) for own in errors), gaps)])
    shares = stats.norm(10, 2).cdf(found.values)
    assert shares == pytest.approx(found.shares, abs=1.95 / KEPT**0.5)  # Kolmogorov's, at 0.001.


def test_partitions_that_take_turns_have_the_intervals_of_one_stream():
    errors = np.random.default_rng(9).normal(size=KEPT) * np.linspace(9, 1, KEPT)
    parts = [Part(residuals_of(0 * own, own)) for own in (errors[::2], errors[1::2])]
    for part in parts:
        part.residuals.moves *= 0
    assert pooled(parts) == pooled([Part(residuals_of(0 * errors, errors))])


def test_a_partition_counts_by_its_share_of_the_events():
    busy, quiet = (residuals_of(np.zeros(KEPT), np.full(KEPT, own)) for own in (0.0, 1.0))
    found = pooled([Part(busy, weight=4), Part(quiet, weight=1)])
    assert np.interp([0.7, 0.9], found.shares, found.values) == pytest.approx([0, 1], abs=0.2)


def hits(predictions, targets, level, are_counts=False, step=8):
    """Whether each target fell in an interval that was made before its step was added."""
    residuals, found = residuals_of(predictions[:400], targets[:400], are_counts), []
    for start in range(400, len(targets), step):
        values, truths = predictions[start : start + step], targets[start : start + step]
        _, lower, upper = around(values, pooled([Part(residuals)]), level)
        found += ((lower <= truths) & (truths <= upper)).tolist()
        residuals.add(values, truths, are_counts)
    return np.array(found)


def margin(level, events):
    """Of independent hits, at 3.3 standard errors."""
    return 3.3 * (level * (1 - level) / events) ** 0.5


@pytest.mark.parametrize("level", [0.5, 0.83, 0.9, 0.99])
@pytest.mark.parametrize("drift", ["none", "level", "spread"])
def test_any_level_holds_under_drift(level, drift):
    """Plain quantiles of the errors that are kept cover about 0.76 for 0.9 under either drift."""
    time = np.arange(6400)
    noise = np.random.default_rng(2).standard_t(5, len(time))
    errors = {"none": noise, "level": noise + time / 70, "spread": noise * np.exp(time / 300)}
    found = hits(np.zeros(len(time)), errors[drift], level)
    assert found.mean() == pytest.approx(level, abs=margin(level, len(found)))


@pytest.mark.parametrize("shape", [1e9, 4], ids=["poisson", "overdispersed"])
def test_counts_are_covered_at_small_means_and_at_large_ones(shape):
    random = np.random.default_rng(3)
    means = random.choice([100.0, 10_000.0], 6400)
    found = hits(
        means, 1.0 * random.poisson(means * random.gamma(shape, 1 / shape, 6400)), 0.9, True
    )
    for part in found[means[400:] == 100], found[means[400:] > 100]:
        assert part.mean() == pytest.approx(0.9, abs=margin(0.9, len(part)))


@pytest.mark.parametrize("unit", [1, 0.001])
def test_rare_counts_have_intervals_from_0(unit):
    random = np.random.default_rng(4)
    means = random.uniform(0.1, 0.3, 1000)
    errors = pooled([Part(residuals_of(unit * means, unit * random.poisson(means * 1.0), True))])
    _, lower, upper = around(unit * np.array([0.0, 0.2, 0.3]), errors, 0.9)
    assert lower / unit == pytest.approx(0, abs=0 if unit == 1 else 0.05)
    assert upper[1] / unit == pytest.approx(stats.poisson(0.2).ppf(0.95), abs=0.5)


def test_counts_are_moved_on_the_log_scale():
    counts = 1.0 * np.random.default_rng(5).poisson(400, 1000)
    part = Part(residuals_of(np.full(1000, 400.0), counts, True), gaps=np.log(2))
    _, lower, upper = around(np.array([200.0]), pooled([part]), 0.9)
    assert [*lower, *upper] == pytest.approx(stats.poisson(400).interval(0.9), abs=10)


def test_a_young_fit_borrows_errors_until_it_has_its_own():
    noise = np.random.default_rng(6).normal(size=1000)
    parent = pooled([Part(residuals_of(np.zeros(1000), 10 * noise))])

    def width(count, parent):
        errors = pooled([Part(residuals_of(np.zeros(count), noise[:count]))], parent)
        _, lower, upper = around(np.zeros(1), errors, 0.9)
        return upper[0] - lower[0]

    assert np.isnan(width(18, None))
    assert width(19, None) == pytest.approx(np.ptp(noise[:19]), rel=0.1)
    assert width(0, parent) > width(18, parent) > width(50, parent) > width(64, parent)
    assert width(64, parent) == width(64, None)


def test_exact_and_absurd_predictions_do_no_harm():
    residuals = residuals_of(np.ones(5000), np.ones(5000), True)
    assert np.ravel(around(np.ones(1), pooled([Part(residuals)]), 0.9)).tolist() == [1, 1, 1]
    residuals.add(np.array([1e300, np.inf] * 20), np.ones(40), True)
    assert residuals.n == 5000


def test_the_sample_meets_every_hour_alike_in_any_batches():
    whole = sampled(10**6, 24 * 64 * 100)
    assert [*whole] == [*sampled(10**6, 999), *(999 + sampled(10**6 + 999, 24 * 64 * 100 - 999))]
    assert np.bincount(whole % 24) == pytest.approx(100, abs=3.3 * 10)
    assert len(sampled(0, 1000)) == 1000


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_merged_optimizers_of_unlike_rows_cover_new_rows_of_both(loss):
    """Each part's own errors would give an interval far too narrow."""
    random = np.random.default_rng(7)
    x, level = random.uniform(size=(8000, 1)), np.tile([1000, 2000], 4000)
    y, parts = random.poisson(level + 100 * x[:, 0]), [OnlineOptimizer(1, loss) for _ in range(2)]
    for first, part in enumerate(parts):
        part.update(x[first:4000:2], y[first:4000:2])
    _, lower, upper = parts[0].merge(parts[1]).predict(x[4000:], interval=0.9)
    found = (lower <= y[4000:]) & (y[4000:] <= upper)
    assert found.mean() == pytest.approx(0.9, abs=margin(0.9, 2 * KEPT))


def test_merged_optimizers_have_the_errors_of_the_merged_fit_under_heavy_tails():
    """The parts' slopes differ, which matters only to the few rows that have the feature."""
    random = np.random.default_rng(10)
    x = 30.0 * (random.uniform(size=(8000, 1)) < 0.02)
    y = np.tile([1, -1], 4000) * x[:, 0] + random.normal(size=8000)
    parts = [OnlineOptimizer(1, methods=["newton"]) for _ in range(2)]
    for first, part in enumerate(parts):
        part.update(x[first:4000:2], y[first:4000:2])
    _, lower, upper = parts[0].merge(parts[1]).predict(x[4000:], interval=0.8)
    found = (lower <= y[4000:]) & (y[4000:] <= upper)
    assert found.mean() == pytest.approx(0.8, abs=margin(0.8, KEPT))


def test_an_optimizer_without_errors_has_no_ends_and_a_classifier_refuses():
    assert np.isnan(OnlineOptimizer(1).predict([[1]], interval=0.9)).all()
    with pytest.raises(SettingError, match="probability"):
        OnlineOptimizer(1, "logistic").predict([[1]], interval=0.9)
    with pytest.raises(SettingError, match=r"such as 0\.9"):
        OnlineOptimizer(1).predict([[1]], interval=90)
