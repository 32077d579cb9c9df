"""Hashed features, sparse dual averaging, and the scikit-learn and River classes."""

import json

import numpy as np
import pandas as pd
import pytest
import river.checks
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from experiments import clicks
from hushstream.operators import river as for_river
from hushstream.operators import sklearn as for_sklearn
from hushstream.operators.contract import Field
from hushstream.operators.interfaces.sparse import SparseLearner
from hushstream.operators.optimizers.methods import sparse_dual_averaging as plain
from hushstream.stream import (
    InputError,
    PipelineError,
    Results,
    Run,
    parse_pipeline,
    predict,
    replay,
)
from hushstream.stream.client.envelopes import _as_read
from hushstream.stream.decoding.values import read_values
from support import assert_same

TOKEN = Field("id", "token")


def pipeline(keys='loss = "squared"'):
    return parse_pipeline(f"""
        name = "test"
        operators.ids = {{ type = "hashed", inputs = ["a"], crosses = [["a", "b"]], bits = 12 }}
        [operators.fit]
        type = "optimizer"
        target = "y"
        features = ["ids", "x"]
        {keys}
    """)


def table(n=20_000, unit=1.0):
    random = np.random.default_rng(0)
    a, b, x = (
        random.choice(["café", "=b", "c" * 40], n),
        random.integers(3, size=n),
        random.normal(size=n),
    )
    y = 3 * (a == "café") * (b == 2) + x + random.normal(size=n)
    return pd.DataFrame({"a": a, "b": b + 2**60, "x": x * unit, "y": y / unit})


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_the_kernel_takes_the_steps_of_its_plain_twin(loss):
    box, random = {"type": "box", "lower": -0.2, "upper": 0.3}, np.random.default_rng(0)
    learner = SparseLearner([], [box], loss=loss, l1=0.01, ridge=0.1, intercept=False)
    learner.reserve(8)
    model, sizes = learner.model, np.array([0, 1, 1, 1, 0.25, 0.5, 1.5, 2])
    for n in range(200):
        slots, y = 1 + random.choice(7, 3, replace=False), 1.0 * random.integers(2)
        slots = slots if n else np.arange(1, 4)  # The first are all 1 or -1, and so none is dense.
        x, rows = random.choice([-1, 1], 3) * sizes[slots], learner.state.table[slots].astype(float)
        expected = plain.step(model.loss, rows, x**2, model.limits_of(slots), n, x, y)
        learner.learn(np.array([0, 3]), slots, x, np.array([y]))
        # The kernel's search ends with a linear step of under 0.05. Its error is half its square
        # times the third derivative, which is at most 0.1 or, within the box, the largest mean.
        third = 0.1 if loss == "logistic" else np.exp(0.3 * abs(x).sum())
        rtol, atol = (1e-5, 1e-6) if loss == "squared" else (0, 0.05**2 / 2 * third * sizes.max())
        np.testing.assert_allclose(learner.state.table[slots], expected, rtol, atol)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_it_needs_no_rate_in_any_unit_and_names_the_largest_weight(unit):
    (run := Run(pipeline())).update(table(unit=unit))
    found = run.results().of("fit")
    assert found.convergence.loss * unit**2 == pytest.approx(0.5, rel=0.06)
    assert found.estimates["x"].value * unit**2 == pytest.approx(1, rel=0.05)
    assert [*found.estimates][2] == f"a=café & b={2**60 + 2}"
    assert f"a={'c' * 23}…" in found.estimates
    assert found.nonzero == 13


def test_the_loss_is_that_of_predicting_each_event_before_learning_it():
    run, rows, errors = Run(pipeline()), table(160), []
    run.update(rows[:100])  # No fit is served before then.
    earlier = 100 * run.results().of("fit").convergence.loss
    for at in range(100, len(rows)):
        u = predict(run.pipeline, run.results(), rows[at : at + 1])["fit"][0]
        errors.append((u - rows.y[at]) ** 2 / 2)
        run.update(rows[at : at + 1])
    later = 160 * run.results().of("fit").convergence.loss - earlier
    assert later == pytest.approx(sum(errors), rel=1e-5)


def test_every_format_gives_one_model_which_predicts_from_its_document(tmp_path):
    rows = table(2000)
    rows.loc[::7, "a"] = None
    rows.to_parquet(tmp_path / "e.parquet")
    rows.assign(a=" " + rows.a.str.normalize("NFD")).to_csv(tmp_path / "e.csv")
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, rows.to_dict("records"))))
    first, *others = (replay(pipeline(), path) for path in tmp_path.iterdir())
    assert first.of("fit").n == 2000
    for other in others:
        assert_same(other, first)
    assert (
        np.std(predict(pipeline(), Results.from_json(first.to_json()), rows)["fit"] - rows.y) < 1.1
    )


def test_a_token_is_its_usual_spelling_and_survives_an_envelope():
    np.testing.assert_array_equal(*(read_values(TOKEN, v) for v in ([True, 3.0], ["TRUE", "3"])))
    numbers = [0, -1, 10, -(2**63), 2**63 - 1]
    np.testing.assert_array_equal(*(read_values(TOKEN, v) for v in (numbers, [*map(str, numbers)])))
    tokens = read_values(TOKEN, ["x" * 30, "x" * 31, "日本語" * 9, "a", None])
    assert len(set(tokens[:4, 0])) == 4
    again = read_values(TOKEN, written := _as_read([TOKEN], {TOKEN: tokens}))
    np.testing.assert_array_equal(again[:, 0], tokens[:, 0])
    assert _as_read([TOKEN], {TOKEN: again}) == written


def test_signs_hold_and_a_wild_value_is_skipped_with_a_warning():
    rows = table(5000)
    rows.loc[3000, "y"] = rows.loc[4000, "x"] = 1e12
    keys = 'loss = "squared"\nconstraints = [{ type = "nonnegative", features = ["ids"] }]'
    (run := Run(pipeline(keys))).update(rows)
    found = run.results().of("fit")
    assert min(e.value for e in [*found.estimates.values()][1:]) > 0
    assert (found.skipped_by_cause, found.warnings) == ({"wild": 2}, ("wild_values",))
    assert found.estimates["x"].value == pytest.approx(1, abs=0.1)


def test_a_snapshot_is_small_while_few_slots_are_used():
    (run := Run((task := clicks.clicks(1000)).pipeline())).update(task.table.to_pydict())
    assert len(run.save()) < 400_000


@pytest.mark.parametrize(
    "keys", ['methods = ["newton"]', "half_life = 100", 'constraints = [{ type = "simplex" }]']
)
def test_what_a_sparse_fit_cannot_do_is_refused(keys):
    with pytest.raises(PipelineError, match=r"hashed|sparse"):
        pipeline(f'loss = "squared"\n{keys}')


def test_sparse_l1_comes_near_the_lasso():
    random = np.random.default_rng(0)
    x = random.normal(size=(100_000, 4))
    y = x @ [1, -0.5, 0.02, 0] + random.normal(size=len(x))
    ours = for_sklearn.ConstrainedRegressor(method="dual_averaging", l1=0.1).fit(
        sparse.csr_array(x), y
    )
    np.testing.assert_allclose(ours.coef_, Lasso(0.1).fit(x, y).coef_, atol=0.03)
    assert not ours.coef_[2:].any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", for_sklearn.__all__)
def test_scikit_learns_own_checks_pass(name):
    assert "failed" not in {
        found["status"] for found in check_estimator(getattr(for_sklearn, name)())
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", for_river.__all__)
def test_rivers_own_checks_pass_when_sparse(name):
    assert river.checks.check_estimator(getattr(for_river, name)(sparse=True)) is None


def test_scikit_learn_and_river_learn_the_same_from_the_same_dictionaries():
    rows = clicks.clicks(3000).table.to_pylist()
    y, dictionaries = (
        [row.pop("y") for row in rows],
        [{f"{k}={v}": 1 for k, v in row.items()} for row in rows],
    )
    hasher = FeatureHasher(2**22, alternate_sign=False)
    batch = make_pipeline(hasher, for_sklearn.ConstrainedClassifier(method="dual_averaging")).fit(
        dictionaries[:-50], y[:-50]
    )
    online = for_river.ConstrainedClassifier(sparse=True)
    for at in np.random.default_rng(0).permutation(len(y) - 50):  # As `fit` takes them.
        online.learn_one(dictionaries[at], y[at])
    chances = [online.predict_proba_one(x)[True] for x in dictionaries[-50:]]
    np.testing.assert_allclose(batch.predict_proba(dictionaries[-50:])[:, 1], chances, atol=0.01)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_targets_with_no_noise_are_learned(loss):
    n = np.arange(20_000)
    (run := Run(pipeline(f'loss = "{loss}"'))).update(
        rows := {"a": n % 7, "b": n % 2, "x": n % 11, "y": 2.0 * (n % 11)}
    )
    errors = predict(run.pipeline, run.results(), rows)["fit"] - rows["y"]
    assert abs(errors).mean() < (2 if loss == "poisson" else 0.3)


def test_the_weights_of_other_features_are_refused():
    (run := Run((task := clicks.clicks(100)).pipeline())).update(columns := task.table.to_pydict())
    with pytest.raises(InputError, match="differ on the features"):
        predict(task._replace(crosses=[["ad", "hour"]]).pipeline(), run.results(), columns)


def test_a_wild_value_too_early_to_be_skipped_brings_a_warning():
    rows = table(500)
    rows.loc[0, "x"] = 1e6
    (run := Run(pipeline())).update(rows)
    assert "outlier" in run.results().of("fit").warnings
