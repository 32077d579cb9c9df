"""`newton` takes long blocks of few features through compiled kernels, which change no result."""

import numpy as np
import pytest

from hushstream.operators import Nonnegative, OnlineOptimizer
from hushstream.operators.optimizers.compiled import sums, tables
from hushstream.operators.optimizers.methods.expansion import NARROW
from hushstream.operators.optimizers.streaming.columns import LONG_BLOCK
from hushstream.operators.optimizers.streaming.compiled_terms import CompiledTerms


@pytest.mark.parametrize("size", [1, 2, 7, 10, NARROW - 1])
@pytest.mark.parametrize("events", [1, 8, 1003])
def test_the_products_are_numpys(size, events):
    random = np.random.default_rng(size)
    features, origin = random.standard_normal((events, size)), random.random(size)
    weights, matrix = random.random(events), random.standard_normal((size + 1, min(size, 16)))
    plain, x = (
        np.column_stack([features - origin, np.ones(events)]),
        tables.design(features, origin),
    )
    np.testing.assert_array_equal(x, plain)
    for rows in slice(None), slice(3, 700), weights > 0.5:
        gram = (plain.T * weights)[:, rows] @ plain[rows]
        np.testing.assert_allclose(tables.gram(x[rows], weights[rows]), gram, atol=1e-11)
        norms = ((plain[rows] @ matrix) ** 2).sum(axis=1)
        np.testing.assert_allclose(tables.squared_norms(x[rows], matrix), norms)


@pytest.mark.parametrize(
    ("size", "loss", "keys"),
    [(1, "squared", {}), (10, "squared", {"half_life": 30_000}), (10, "logistic", {})],
)
def test_long_blocks_give_the_fit_of_short_ones_and_compile_nothing_more(size, loss, keys):
    random, events, step = np.random.default_rng(0), 8 * LONG_BLOCK // size, LONG_BLOCK // size // 2
    x, units = random.standard_normal((events, size)), random.integers(300, size=events)
    y = 1.0 * (x @ np.linspace(1, -1, size) > random.logistic(size=events))
    whole, parts = (
        OnlineOptimizer(size, loss, [Nonnegative()], methods=["newton"], **keys) for _ in range(2)
    )
    CompiledTerms.compile()
    used = sums.design, sums.add_gram, sums.squared_norms
    compiled = [len(kernel.signatures) for kernel in used]
    whole.update(x, y, units=units)
    for start in range(0, events, step):
        rows = slice(start, start + step)
        parts.update(x[rows], y[rows], units=units[rows])
    ours, plain = (
        [(estimate.value, estimate.stderr or 0) for estimate in own.result().estimates.values()]
        for own in (whole, parts)
    )
    np.testing.assert_allclose(ours, plain, rtol=1e-9)
    assert [len(kernel.signatures) for kernel in used] == compiled
