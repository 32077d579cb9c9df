import cvxpy as cp
import numpy as np
import pytest
from scipy import special

from support import fitted, optimizer, values

NEWTON = ["newton"]


def linear_events(seed, n, coefficients):
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, len(coefficients))) + 0.6 * random.standard_normal((n, 1)) + 2
    return x, x @ coefficients + 1 + random.standard_normal(n) * (0.5 + abs(x[:, 0] - 2))


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize(
    ("toml", "constrain"),
    [
        ('{ type = "nonnegative" }', lambda t: [t >= 0]),
        ('{ type = "box", upper = 0.5 }', lambda t: [t <= 0.5]),
        ('{ type = "simplex", total = 2 }', lambda t: [t >= 0, cp.sum(t) == 2]),
        ('{ type = "l1_ball", radius = 1 }', lambda t: [cp.norm1(t) <= 1]),
        ('{ type = "l2_ball", radius = 1 }', lambda t: [cp.norm2(t) <= 1]),
    ],
)
def test_squared_loss_gives_the_batch_fit_and_its_multipliers(toml, constrain, partitions):
    x, y = linear_events(0, 3000, [1.5, -1, 0.3, 0])
    theta, intercept = cp.Variable(4), cp.Variable()
    limits = constrain(theta)
    loss = cp.sum_squares(x @ theta + intercept - y) / (2 * len(y))
    cp.Problem(cp.Minimize(loss), limits).solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)

    result = fitted(optimizer(4, toml, methods=NEWTON), x, y, partitions).of("fit")
    np.testing.assert_allclose(values(result), [*theta.value, intercept.value], atol=2e-5)
    duals = np.hstack([limit.dual_value for limit in limits])
    multipliers = [constraint.multiplier for constraint in result.constraints]
    np.testing.assert_allclose(multipliers[: len(duals)], duals, atol=1e-4)


def test_standard_errors_are_the_sandwich():
    x, y = linear_events(1, 50_000, [1, -1, 0.5])
    design = np.column_stack([x, np.ones(len(y))])
    bread = np.linalg.inv(design.T @ design)
    scores = design * (y - design @ (bread @ (design.T @ y)))[:, None]
    expected = np.sqrt(np.diag(bread @ scores.T @ scores @ bread))
    result = fitted(optimizer(3, methods=NEWTON), x, y).of("fit")
    np.testing.assert_allclose(values(result, "stderr"), expected, rtol=0.02)


@pytest.mark.parametrize("partitions", [1, 8])
def test_logistic_loss_comes_within_a_fraction_of_an_error_of_the_batch_fit(partitions):
    random = np.random.default_rng(2)
    x = random.standard_normal((40_000, 4)) * [1, 10, 0.1, 1]
    y = random.random(len(x)) < special.expit(x @ [1, -0.1, 5, 0.2] - 1)
    design, best = np.column_stack([x, np.ones(len(y))]), np.zeros(5)
    for _ in range(20):
        chance = special.expit(design @ best)
        best += np.linalg.solve(design.T * chance * (1 - chance) @ design, design.T @ (y - chance))
    result = fitted(optimizer(4, loss="logistic", methods=NEWTON), x, y, partitions).of("fit")
    assert (abs(values(result) - best) < 0.7 * values(result, "stderr")).all()


def test_verdicts_follow_the_evidence():
    random = np.random.default_rng(3)
    x = random.standard_normal((20_000, 3))
    y = x @ [1, -1, -0.01] + random.standard_normal(len(x))
    result = fitted(optimizer(3, '{ type = "nonnegative" }', methods=NEWTON), x, y).of("fit")
    assert [c.verdict for c in result.constraints] == ["slack", "binding", "undecided"]
    binding, undecided = result.estimates["x1"], result.estimates["x2"]
    assert (binding.value, binding.stderr, binding.lower, binding.upper) == (0, 0, 0, 0)
    assert undecided.value == undecided.lower == 0 < undecided.upper


def test_a_ridge_is_in_the_users_units():
    x, y = linear_events(4, 20_000, [1, -1])
    centred = x - x.mean(axis=0)
    expected = np.linalg.solve(
        centred.T @ centred / len(y) + 0.5 * np.eye(2), centred.T @ y / len(y)
    )
    newton, *others = fitted(optimizer(2, keys="ridge = 0.5"), x, y).results
    np.testing.assert_allclose(values(newton)[:2], expected, rtol=1e-9)
    assert all(other.convergence.distance < 2 for other in others)
