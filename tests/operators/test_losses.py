from dataclasses import fields

import numpy as np
import pytest

from hushstream.operators.optimizers.problem.constraints import Features
from hushstream.operators.optimizers.problem.losses import LOSSES
from hushstream.operators.optimizers.settings import build_problem
from hushstream.operators.optimizers.streaming.per_event import EventStepper
from hushstream.operators.optimizers.streaming.stages import new_iterate
from support import moments_of

EVERY = [loss(0.8) if fields(loss) else loss() for loss in LOSSES.values()]
every_loss = pytest.mark.parametrize("loss", EVERY, ids=list(LOSSES))


def sample(loss):
    random = np.random.default_rng(0)
    targets = random.integers(0, 2 if loss.target == "yes_no" else 5, 500)
    return random.uniform(-12, 12, 500), targets * 1.0


@every_loss
def test_derivatives_match_finite_differences(loss):
    (u, y), h = sample(loss), 1e-5
    slope, curvature = loss.derivatives(u, y, loss.parameter)
    above, below = (loss.derivatives(u + step, y, loss.parameter)[0] for step in (h, -h))
    difference = (loss.value(u + h, y) - loss.value(u - h, y)) / (2 * h)
    np.testing.assert_allclose(slope, difference, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(curvature, (above - below) / (2 * h), rtol=1e-6, atol=1e-7)
    assert (curvature >= 0).all()


@every_loss
def test_the_compiled_kernel_steps_as_numpy_does(loss):
    """One step from zero, with a unit metric and a tiny rate, is the gradient."""
    (u, y), rate = sample(loss), 1e-9
    problem = build_problem(loss, Features({"x": ()}), [], True, 0.0)
    for prediction, target in zip(u[:30], y, strict=False):
        moments = moments_of(np.array([[-1.0], [1.0]]))
        state = new_iterate(problem, moments, np.array([0.0, prediction]), np.ones(2), True, False)
        state.metric, state.learning_rate = np.ones(2), rate
        EventStepper(problem).advance(
            "dual_averaging", state, np.ones((1, 1)), np.array([target]), state.theta
        )
        slope, _ = loss.derivatives(np.array([prediction]), np.array([target]), loss.parameter)
        assert state.theta[0] == pytest.approx(-rate * slope[0], rel=1e-9)


@every_loss
def test_it_is_finite_at_absurd_predictions(loss):
    u, y = np.array([-1e60, -800.0, 800.0, 1e60]), np.array([1.0, 0.0, 1.0, 0.0])
    assert np.isfinite([loss.value(u, y), *loss.derivatives(u, y, loss.parameter)]).all()
