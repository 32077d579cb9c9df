"""Prediction intervals from residuals."""

import numpy as np
import pytest
from scipy import stats

from hushstream.operators.optimizers.serving.residuals import KEPT, Part, Residuals, pooled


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


def test_partitions_are_moved_to_the_served_model():
    """Gaps of mean 10 and variance 3 make errors of variance 1 into N(10, 4)."""
    random = np.random.default_rng(1)
    parts = [Part(residuals_of(np.zeros(16), random.normal(size=16)), 10, 3) for _ in range(500)]
    found = pooled(parts)
    shares = stats.norm(10, 2).cdf(found.values)
    assert shares == pytest.approx(found.shares, abs=1.95 / 8000**0.5 + 1 / 32)
