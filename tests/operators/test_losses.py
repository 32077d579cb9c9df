import numpy as np
import pytest

from hushstream.operators.optimizers.losses import LOSSES

every_loss = pytest.mark.parametrize("loss", [loss() for loss in LOSSES.values()], ids=list(LOSSES))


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
def test_it_is_finite_at_absurd_predictions(loss):
    u, y = np.array([-1e60, -800.0, 800.0, 1e60]), np.array([1.0, 0.0, 1.0, 0.0])
    assert np.isfinite([loss.value(u, y), *loss.derivatives(u, y, loss.parameter)]).all()
