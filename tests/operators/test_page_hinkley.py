import numpy as np
import pytest
from river.drift import PageHinkley

from hushstream.operators.estimators.drift import ALLOWANCE, page_hinkley


def river_detects(signal, threshold):
    detector = PageHinkley(min_instances=1, delta=ALLOWANCE, threshold=threshold, alpha=1)
    return any(detector.update(value) or detector.drift_detected for value in signal.tolist())


@pytest.mark.parametrize("step", [-3, -0.5, 0, 1, 5])
def test_the_statistic_is_the_threshold_at_which_rivers_test_just_fires(step):
    random = np.random.default_rng(0)
    for _ in range(20):
        signal = random.standard_normal(64) + step * (np.arange(64) > random.integers(5, 60))
        assert river_detects(signal, page_hinkley(signal) - 1e-9)
        assert not river_detects(signal, page_hinkley(signal) + 1e-9)
