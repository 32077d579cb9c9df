"""Rows for each CPU second through the River estimators, one at a time, with ten features."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from river import base, linear_model

from hushstream.operators import Nonnegative
from hushstream.operators.river import ConstrainedClassifier, ConstrainedRegressor

from .monte_carlo import print_table

MODELS = {
    "`ConstrainedRegressor`": ConstrainedRegressor,
    "the same, non-negative": partial(ConstrainedRegressor, [Nonnegative()]),
    "`ConstrainedClassifier`": ConstrainedClassifier,
    "River's `LinearRegression`": linear_model.LinearRegression,
}


def rate(make: Callable[[], base.Estimator], count: int, predicts: bool) -> float:
    """From a new model, up to one last prediction, so that no work is left undone."""
    random, model = np.random.default_rng(0), make()
    x = random.standard_normal((count, 10))
    y = x @ random.standard_normal(10) + random.standard_normal(count)
    rows = [{f"x{i}": value for i, value in enumerate(row)} for row in x.tolist()]
    targets, start = (
        (y > 0 if isinstance(model, base.Classifier) else y).tolist(),
        time.process_time(),
    )
    for row, target in zip(rows, targets, strict=True):
        if predicts:
            model.predict_one(row)
        model.learn_one(row, target)
    model.predict_one(rows[0])
    return count / (time.process_time() - start)


def main() -> None:
    cases = [(count, predicts) for predicts in (False, True) for count in (10_000, 100_000)]
    for make in MODELS.values():  # So that no import or compiling is timed.
        rate(make, 20_000, False)
    print_table(
        ["Model", *(f"{'predict and ' * predicts}learn {count:,}" for count, predicts in cases)],
        ([name, *(f"{rate(make, *c):,.0f}" for c in cases)] for name, make in MODELS.items()),
    )


if __name__ == "__main__":
    main()
