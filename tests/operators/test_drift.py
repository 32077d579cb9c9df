import numpy as np
import pytest

from experiments import tracking
from hushstream.operators import OnlineOptimizer
from hushstream.stream import Run
from operator_examples import EXAMPLES, pipeline
from support import METHODS, binomial_margin


@pytest.mark.slow
def test_every_method_follows_a_change_of_the_active_set_and_drift_is_signalled():
    runs = 8
    error, right, covered, signalled = np.mean([tracking.one_change(s) for s in range(runs)], 0).T
    assert error.max() < 3
    assert right[:3].tolist() == [1, 1, 1]
    assert covered[0] > 0.95 - binomial_margin(0.95, runs * 3)
    assert signalled.all()


def test_newton_under_a_half_life_is_the_exponentially_weighted_fit():
    random, n, half_life = np.random.default_rng(0), 20_000, 1000
    x = random.normal(size=(n, 2))
    y = x[:, 0] * np.linspace(0, 5, n) + random.normal(size=n)
    optimizer = OnlineOptimizer(
        2, methods=["newton"], half_life=half_life, intercept=False, independent=True
    )
    optimizer.update(x, y)
    weights = 0.5 ** (np.arange(n)[::-1] / half_life)
    expected = np.linalg.lstsq(x * weights[:, None] ** 0.5, y * weights**0.5)[0]
    np.testing.assert_allclose(optimizer.coefficients(), expected, atol=0.005)
    result, effective = optimizer.result(), weights.sum() ** 2 / (weights**2).sum()
    assert not result.anytime
    idle = result.estimates["x1"]
    residual = np.average((y - x @ expected) ** 2, weights=weights) ** 0.5
    assert idle.stderr == pytest.approx(residual / effective**0.5, rel=0.15)
    assert idle.upper - idle.value == pytest.approx(1.96 * idle.stderr, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("constant", [0.0, 5.0])
def test_a_column_that_rests_for_hundreds_of_half_lives_and_then_moves_spikes_nothing(constant):
    random, optimizer = np.random.default_rng(0), OnlineOptimizer(2, methods=METHODS, half_life=20)
    resting = np.column_stack([random.normal(size=12_000), np.full(12_000, constant)])
    for x in (random.normal(size=(500, 2)), resting, *random.normal(size=(50, 10, 2))):
        optimizer.update(x, x @ [1, 2] + 0.1 * random.normal(size=len(x)))
        assert max(abs(optimizer.coefficients(method)).max() for method in METHODS) < 15
    for method in METHODS:
        np.testing.assert_allclose(optimizer.coefficients(method), [1, 2, 0], atol=0.1)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", tracking.STEADY)
def test_a_steady_stream_raises_no_alarm(name):
    assert sum(tracking.steady(name, 30_000, 12, seed) for seed in range(6)) == 0


HASHING = ("long_histogram", "top_terms")  # Their reports hardly show a change, as the docs say.


@pytest.mark.parametrize(
    "name", [*(n for n in list(EXAMPLES)[:12] if n not in HASHING), "min_variance"]
)
def test_every_kind_of_estimator_notices_a_sorted_file(name):
    random, n = np.random.default_rng(0), 20_000
    a, b, c = random.normal(size=(3, n))
    a = np.sort(random.integers(4, size=n) if name == "histogram" else a)
    table = {"a": a, "b": b, "c": c, "y": a + b, "bit": a + b > 0, "pair": np.column_stack([b, c])}
    chain = pipeline(name)
    if name == "histogram":  # Its example has almost no signal.
        chain = tracking.watching.chain("histogram", 1.0, privatizer="categories = [1, 2, 3]")
    run = Run(chain, insecure_seed=0)
    run.update(table | {"x": a})
    assert all("drift" in result.warnings for result in run.results().results)


def test_under_a_half_life_the_signal_clears_once_the_change_is_forgotten():
    random, run = np.random.default_rng(0), Run(tracking.regression(500))
    seen = []
    for theta, n in [(tracking.BEFORE, 20_000), (tracking.AFTER, 2000), (tracking.AFTER, 12_000)]:
        run.update(tracking.draw(random, n, theta))
        seen.append("drift" in run.results().of("fit").warnings)
    assert seen == [False, True, False]
