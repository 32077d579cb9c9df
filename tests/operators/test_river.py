import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, evaluate, linear_model, metrics, preprocessing
from sklearn.linear_model import LinearRegression, QuantileRegressor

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


def dictionaries(x):
    return [dict(zip("abcdefghij", row, strict=False)) for row in x.tolist()]


@pytest.mark.parametrize("first_weighted", [0, 100, 1500])
@pytest.mark.parametrize(("method", "tolerance"), [("newton", 1e-9), ("rda", 0.15)])
def test_weights_may_begin_at_any_row_and_features_may_follow(first_weighted, method, tolerance):
    random = np.random.default_rng(0)
    x, is_heavy = random.normal(size=(6000, 3)), random.random(6000) < 0.5
    x[:2000, 2] = 0
    y = x @ [1, -1, 2] + np.where(is_heavy, 1, -1) * (1 + x[:, 0])  # Weights change the fit.
    weights = np.where(is_heavy & (np.arange(6000) >= first_weighted), 4.0, 1.0)
    model = ConstrainedRegressor(method=method)
    for row, target, w in zip(dictionaries(x), y, weights, strict=True):
        model.learn_one({name: value for name, value in row.items() if value}, target, w=w)
    n = model.result().n
    theirs = LinearRegression().fit(x[:n], y[:n], weights[:n])
    assert n > 0.98 * 6000
    assert [*model.weights.values(), model.intercept] == pytest.approx(
        [*theirs.coef_, theirs.intercept_], abs=tolerance
    )


@pytest.mark.parametrize("sparse", [False, True])
def test_the_classifier_takes_weights_one_at_a_time_or_many(sparse):
    labels = pd.Series(np.random.default_rng(0).random(3000) < 0.5)
    frame, weights = pd.DataFrame({"a": np.ones(3000)}), 1 + 2.0 * labels
    one, many = ConstrainedClassifier(sparse=sparse), ConstrainedClassifier(sparse=sparse)
    many.learn_many(frame, labels, w=weights)
    for label, w in zip(labels, weights, strict=True):
        one.learn_one({"a": 1}, label, w=w)
    for model in one, many:
        assert model.predict_proba_one({"a": 1})[True] == pytest.approx(0.75, abs=0.03)
        with pytest.raises(ValueError, match="not negative"):
            model.learn_one({"a": 1}, True, w=-1)


def test_a_weighted_quantile_is_learned_with_a_feature_that_comes_late():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(4000, 2)), random.normal(size=4000)
    x[:600, 1] = 0
    y, weights = x @ [2, -1] + noise, np.where((noise > 0) & (np.arange(4000) > 900), 3.0, 1.0)
    model = ConstrainedRegressor(loss="quantile", q=0.9)
    for row, target, w in zip(dictionaries(x), y, weights, strict=True):
        model.learn_one({name: value for name, value in row.items() if value}, target, w=w)
    found = model.result()
    theirs = QuantileRegressor(quantile=0.9, alpha=0).fit(*(a[: found.n] for a in (x, y, weights)))
    for ours, value in zip(
        found.estimates.values(), [*theirs.coef_, theirs.intercept_], strict=True
    ):
        assert ours.value == pytest.approx(value, abs=ours.stderr)


def test_the_model_is_the_same_whether_or_not_it_predicts_as_it_learns():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 2))
    rows, labels = dictionaries(x), x[:, 0] + random.logistic(size=1500) > 0
    asked, unasked, at_once = (ConstrainedClassifier() for _ in range(3))
    at_once.learn_many(frame := pd.DataFrame(rows), pd.Series(labels))
    for row, label in zip(rows, labels, strict=True):
        asked.predict_one(row), asked.learn_one(row, label)
        unasked.learn_one(dict(reversed(row.items())), label)
    for model in unasked, at_once:
        assert model.weights == pytest.approx(asked.weights, rel=1e-7)
    chances = [asked.predict_proba_one(row)[True] for row in rows]
    np.testing.assert_allclose(chances, asked.predict_proba_many(frame)[True], 1e-12)
    assert np.isnan(asked.predict_proba_one({"a": None})[True])


@pytest.mark.parametrize("half_life", ["auto", [30, 1000, "none"]])
def test_a_race_follows_a_change_through_a_late_feature_and_late_weights(half_life):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2)) * (np.arange(2000)[:, None] > [-1, 900])
    y = np.where(np.arange(2000) < 1750, 1, -1) * x[:, 0] + x[:, 1] + 0.1 * random.normal(size=2000)
    model = ConstrainedRegressor(half_life=half_life)
    for at, row in enumerate(dictionaries(x)):
        model.learn_one({k: v for k, v in row.items() if v}, y[at], w=1 + (at > 1300 and at % 2))
    assert model.weights == pytest.approx({"a": -1, "b": 1}, abs=0.1)
    assert model.result().chosen["half_life"] <= 30
