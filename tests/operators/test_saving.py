"""Saving, pickling and merging the optimizers on arrays."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize

from hushstream.operators import (
    L2Ball,
    Nonnegative,
    OnlineOptimizer,
    SettingError,
    SmoothConstraint,
    SmoothLoss,
)
from hushstream.operators.river import ConstrainedClassifier
from hushstream.stream import SnapshotError
from operator_examples import SAVED
from support import METHODS

random = np.random.default_rng(0)
X = random.standard_normal((3000, 3))
Y = X @ [1, -1, 0.5] + random.standard_normal(3000)
SQUARED = SmoothLoss(lambda u, y: (u - y) ** 2 / 2, lambda u, y: u - y)
DISC = SmoothConstraint(lambda theta: theta @ theta, lambda theta: 2 * theta, upper=1)


def fitted(rows=slice(None), *arguments, **keys):
    optimizer = OnlineOptimizer(3, *(arguments or ("squared", [Nonnegative()])), **keys)
    optimizer.update(X[rows], Y[rows])
    return optimizer


@pytest.mark.slow
def test_pickles_go_on_learning_in_another_process():
    optimizer = OnlineOptimizer(3, "logistic", [Nonnegative()])
    classifier = ConstrainedClassifier(method="rda")
    learn = """
optimizer.update(X, Y > 0)
for row, target in zip(X.tolist(), Y.tolist()):
    classifier.learn_one(dict(enumerate(row)), target > 0)
found = optimizer.result("rda"), classifier.weights
"""
    exec(learn, here := {"optimizer": optimizer, "classifier": classifier, "X": X, "Y": Y})
    program = "import pickle, sys\noptimizer, classifier, X, Y = pickle.load(sys.stdin.buffer)"
    there = subprocess.check_output(
        [sys.executable, "-c", f"{program}{learn}pickle.dump(found, sys.stdout.buffer)"],
        input=pickle.dumps((optimizer, classifier, X, Y)),
    )
    exec(learn, here)
    assert pickle.loads(there) == here["found"]


@pytest.mark.parametrize("stop", [0, 10, 2000])
def test_a_restored_optimizer_goes_on_as_if_it_had_not_stopped(stop):
    arguments = "squared", [L2Ball(radius=1)]
    restored = OnlineOptimizer.restore(
        fitted(slice(stop), *arguments, half_life=5000, methods=METHODS).save()
    )
    restored.update(X[stop:], Y[stop:])
    whole = fitted(slice(None), *arguments, half_life=5000, methods=METHODS)
    for method in METHODS:
        np.testing.assert_allclose(restored.coefficients(method), whole.coefficients(method), 1e-8)


@pytest.mark.parametrize("path", sorted(SAVED.glob("optimizer-*")), ids=lambda path: path.name)
def test_a_saved_optimizer_loads(path):
    """It was merged from two halves of the rows."""
    restored = OnlineOptimizer.restore(path.read_bytes())
    np.testing.assert_allclose(restored.coefficients(), fitted().coefficients(), atol=1e-8)
    restored.update(X, Y)
    assert restored.n == 2 * len(X)


def test_a_saved_optimizer_gives_the_prediction_interval_that_it_gave():
    restored = OnlineOptimizer.restore((SAVED / "optimizer-3").read_bytes())
    found = restored.predict([[1, 0, 1]], interval=0.9)
    np.testing.assert_allclose(found, [[1.477208], [-0.576369], [3.834074]], atol=1e-6)


def test_ones_own_functions_must_be_given_again():
    saved = (optimizer := fitted(slice(500), SQUARED, [DISC])).save()
    with pytest.raises(SnapshotError, match="give `loss` again"):
        OnlineOptimizer.restore(saved, constraints=[DISC])
    with pytest.raises(SnapshotError, match="give `constraints` again"):
        OnlineOptimizer.restore(saved, loss=SQUARED)
    with pytest.raises(SnapshotError, match="other settings of `constraints`"):
        OnlineOptimizer.restore(saved, loss=SQUARED, constraints=[Nonnegative()])
    restored = OnlineOptimizer.restore(saved, loss=SQUARED, constraints=[DISC])
    assert restored.result() == optimizer.result()


def test_a_damaged_snapshot_is_refused():
    with pytest.raises(SnapshotError):
        OnlineOptimizer.restore(fitted().save()[:-1])


def test_merged_optimizers_give_the_batch_fit_and_leave_the_others_alone():
    first, *others = (fitted(slice(part, None, 3)) for part in range(3))
    merged = first.merge(*others, fitted(slice(0)))
    bounds = [0, 0, 0, -np.inf], np.inf
    expected = optimize.lsq_linear(np.column_stack([X, np.ones(len(X))]), Y, bounds, tol=1e-14).x
    np.testing.assert_allclose(merged.coefficients(), expected, atol=1e-7)
    merged.update(X, Y)
    assert [merged.n, *(other.n for other in others)] == [6000, 1000, 1000]


def test_a_merge_refuses_other_settings_and_rows_that_would_count_twice():
    one, other = fitted(slice(100)), fitted(slice(100, 200))
    with pytest.raises(SettingError, match="ridge"):
        one.merge(fitted(ridge=1))
    for again in (one, other, OnlineOptimizer.restore(one.save())):
        with pytest.raises(ValueError, match="share rows"):
            one.merge(other, again)
    assert one.n == 100
