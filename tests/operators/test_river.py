import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, evaluate, linear_model, metrics, preprocessing

from hushstream.operators import L1Ball, Nonnegative, Simplex
from hushstream.operators.river import ConstrainedClassifier, ConstrainedRegressor


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ConstrainedRegressor(),
        ConstrainedRegressor([Nonnegative()], method="rda"),
        ConstrainedClassifier([{"type": "l2_ball", "radius": 5}]),
    ],
    ids=["regressor", "rda", "classifier"],
)
def test_rivers_own_checks_pass(model):
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_it_works_in_pipelines_and_beats_rivers_default_regression():
    def error(regressor):
        model = preprocessing.StandardScaler() | regressor
        return evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE()).get()

    assert error(ConstrainedRegressor()) < error(linear_model.LinearRegression())


@pytest.mark.parametrize("method", ["newton", "rda"])
def test_categories_that_appear_late_are_learned(method):
    random, effects = np.random.default_rng(0), {"a": 1.0, "b": -2.0, "late": 3.0}
    regressor = ConstrainedRegressor([L1Ball(radius=50)], method=method, fit_intercept=False)
    model = compose.Pipeline(preprocessing.OneHotEncoder(), regressor)
    for event in range(6000):
        kind = random.choice(list(effects)[: 2 if event < 500 else 3])
        model.learn_one({"kind": kind}, effects[kind] + 0.1 * random.standard_normal())
    expected = {f"kind_{kind}": effect for kind, effect in effects.items()}
    assert regressor.weights == pytest.approx(expected, abs=0.1)


def test_a_constraint_may_name_a_feature_not_seen_yet():
    model = ConstrainedRegressor([Simplex(features=("a", "b"))], fit_intercept=False)
    model.learn_one({"a": 1.0}, 0.25)
    assert model.weights == pytest.approx({"a": 0.25, "b": 0.75})


def test_learn_many_gives_the_fit_and_a_pickled_model_goes_on_alike():
    random = np.random.default_rng(1)
    frame = pd.DataFrame(
        random.standard_normal((4000, 2)), columns=["a", "b"], index=range(7, 4007)
    )
    labels = frame.a - frame.b + random.logistic(size=4000) > 0
    model = ConstrainedClassifier([Nonnegative()])
    model.learn_many(frame[:2000], labels[:2000])
    copy = pickle.loads(pickle.dumps(model))
    for each in (model, copy):
        each.learn_many(frame[2000:], labels[2000:])
    assert copy.weights == model.weights
    assert model.weights["b"] == 0 < model.weights["a"]
    assert [status.verdict for status in model.result().constraints] == ["slack", "binding"]
    assert model.predict_many(frame).index.equals(frame.index)
