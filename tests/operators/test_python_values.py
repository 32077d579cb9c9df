"""The optimizers in Python take values as pandas and NumPy hold them."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from hushstream.operators import OnlineOptimizer
from hushstream.operators.river import ConstrainedRegressor

SECONDS = np.arange(1, 9)


@pytest.mark.parametrize("kind", ["m8[s]", "m8[ns]", "M8[ms]"])
def test_a_time_is_in_seconds_whatever_its_unit(kind):
    frame = pd.DataFrame({"a": SECONDS.astype(f"{kind[:2]}[s]").astype(kind)})
    for features in frame, frame.to_numpy():
        (optimizer := OnlineOptimizer(1)).update(features, 2 * SECONDS)
        assert optimizer.coefficients() == pytest.approx([2, 0], abs=1e-6)
    (model := ConstrainedRegressor()).learn_many(frame, pd.Series(2 * SECONDS))
    assert model.weights == pytest.approx({"a": 2})


def test_a_row_with_pandas_missing_value_among_objects_is_skipped():
    frame, targets = pd.DataFrame({"a": [1.5, pd.NA, 3]}), pd.Series([3, 100, 6])
    (optimizer := OnlineOptimizer(1)).update(frame, targets)
    assert optimizer.coefficients() == pytest.approx([2, 0], abs=1e-6)
    (model := ConstrainedRegressor()).learn_many(frame, targets)
    model.learn_one({"a": pd.NA}, 100)
    assert model.weights == pytest.approx({"a": 2})


@pytest.mark.parametrize(
    "times", [[date(2026, 3, 1), date(2026, 3, 2)], pd.Series(["2026-03-01", "2026-03-02"])]
)
def test_times_may_be_dates_or_text(times):
    optimizer = OnlineOptimizer(1, intercept=False, half_life="1d")
    optimizer.update([[1], [1]], [0, 3], times=times)
    assert optimizer.coefficients() == pytest.approx([2])


def test_optimizers_with_and_without_weights_merge():
    weighted, plain = (OnlineOptimizer(1, intercept=False) for _ in range(2))
    weighted.update([[1]], [0], weights=[3])
    plain.update([[1]], [4])
    before = plain.save()
    merged = OnlineOptimizer(1, intercept=False).merge(weighted, plain)
    assert (merged.coefficients(), plain.save()) == (pytest.approx([1]), before)


@pytest.mark.parametrize(
    "time", [np.timedelta64(4 * 10**9, "ns"), np.datetime64(4000, "ms"), pd.Timedelta(seconds=4)]
)
def test_a_time_among_the_values_of_one_row_is_in_seconds_too(time):
    (optimizer := OnlineOptimizer(2, intercept=False)).update([[1, time], [True, "0"]], [11, 3])
    assert optimizer.coefficients() == pytest.approx([3, 2])
    (model := ConstrainedRegressor(fit_intercept=False)).learn_one({"a": time}, 8)
    assert (model.weights["a"], model.predict_one({"a": time})) == pytest.approx((2, 8))
