"""Small runs of the experiments behind docs/accuracy.md."""

import numpy as np
import pandas as pd
import pytest

from example_data import RAND_ROWS
from experiments import curved_losses, intervals, real_data
from support import binomial_margin

RAND = real_data.Table.of(pd.read_csv(RAND_ROWS), "mdvis")
KINDS = real_data.constraints(RAND)


@pytest.mark.parametrize("kind", KINDS)
def test_newton_and_its_multipliers_are_exact_on_real_rows(kind):
    assert max(real_data.exactness(RAND, KINDS[kind])) < 1e-6


@pytest.mark.slow
def test_rda_is_near_the_batch_fit_on_real_rows():
    figure = real_data.efficiency(RAND, KINDS["non-negative"], runs=20)
    assert figure.value < 1.5


@pytest.mark.slow
def test_rda_is_near_the_batch_fit_with_heavy_tails_and_strong_correlation():
    random = np.random.default_rng(0)
    size = np.exp(0.8 * random.standard_normal((20_000, 1)))
    x = size * np.exp(0.25 * random.standard_normal((20_000, 5)))
    y = np.sqrt(x[:, 0]) + 0.3 * x[:, 1] + random.standard_normal(len(x))
    figure = real_data.efficiency(real_data.Table(list("abcde"), x, y), [], runs=30)
    assert figure.value < 1.5 + 2 * figure.stderr


@pytest.mark.slow
@pytest.mark.parametrize("loss", curved_losses.SIZES)
def test_newton_is_efficient_for_curved_losses_on_one_partition_or_eight(loss):
    single, _, merged, _ = curved_losses.measure(loss, runs=12)
    assert all(figure.value < 1.05 + 2 * figure.stderr for figure in (single, merged))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["simplex", "l1 ball", "l2 ball, uneven noise", "just on five bounds"]
)
def test_intervals_cover_and_verdicts_rarely_err(name):
    runs = 200
    outcomes, margin = intervals.measure(name, runs, 10_000, looks=8), binomial_margin(0.95, runs)
    assert abs(outcomes["once"].mean(axis=0) - 0.95).max() < margin
    assert outcomes["watched"].mean(axis=0).min() > 0.95 - margin
    if name.startswith("just on"):
        assert outcomes["binding"].mean() < 0.05
