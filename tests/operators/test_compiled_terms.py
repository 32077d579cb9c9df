"""`newton` takes few features through compiled kernels, which change no result."""

import numpy as np
import pytest

from hushstream.operators import Nonnegative, OnlineOptimizer
from hushstream.operators.optimizers.compiled import sums, tables
from hushstream.operators.optimizers.methods.expansion import NARROW, Terms
from hushstream.operators.optimizers.streaming import second_order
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
        gram, own = (plain.T * weights)[:, rows] @ plain[rows], weights[rows]
        np.testing.assert_allclose(tables.grams(x[rows], own, [0, len(own)])[0], gram, atol=1e-11)
        norms = ((plain[rows] @ matrix) ** 2).sum(axis=1)
        np.testing.assert_allclose(tables.squared_norms(x[rows], matrix), norms)


@pytest.mark.parametrize("size", [1, 6, NARROW - 1])
@pytest.mark.parametrize("kind", [Terms, CompiledTerms])
def test_each_part_has_the_sums_of_its_own_events(size, kind):
    random, edges = np.random.default_rng(size), [0, 1, 4, 12, 13, 600, 1003]
    x = tables.design(random.standard_normal((1003, size)), random.random(size))
    values, weights = random.random((2, 1003))
    terms = kind(x, values, values, values, weights)
    members = np.searchsorted(edges, np.arange(1003), "right") == np.arange(1, len(edges))[:, None]
    factors = members * values * weights
    np.testing.assert_allclose(terms.sums(values, edges), factors @ x)
    grams = np.einsum("pi,ij,ik->pjk", factors, x, x)
    np.testing.assert_allclose(terms.grams(values, edges), grams)


@pytest.mark.parametrize(
    ("size", "loss", "keys"),
    [(1, "squared", {}), (10, "squared", {"half_life": 30_000}), (10, "logistic", {})],
)
def test_the_kernels_give_the_plain_fit_and_compile_nothing_more(size, loss, keys, monkeypatch):
    random, events = np.random.default_rng(0), 25_000
    x, units = random.standard_normal((events, size)), random.integers(300, size=events)
    y = 1.0 * (x @ np.linspace(1, -1, size) > random.logistic(size=events))

    def fit():
        own = OnlineOptimizer(size, loss, [Nonnegative()], methods=["newton"], **keys)
        for rows in slice(1000), slice(1000, 1001), slice(1001, None):
            own.update(x[rows], y[rows], units=units[rows])
        return [(found.value, found.stderr or 0) for found in own.result().estimates.values()]

    CompiledTerms.compile()
    used = sums.design, sums.add_grams, sums.squared_norms
    compiled, ours = [len(kernel.signatures) for kernel in used], fit()
    assert [len(kernel.signatures) for kernel in used] == compiled
    monkeypatch.setattr(second_order, "NARROW", 0)
    np.testing.assert_allclose(ours, fit(), rtol=1e-9)
