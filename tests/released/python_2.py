"""A program written against release 0.2.0: it uses the names in that release's docs/python.md and
docs/clients.md that python_1.py does not. Later releases must run it unchanged."""

import csv
import json
from unittest.mock import patch

import numpy as np
import pandas as pd

from hushstream.operators import Nonnegative, OnlineOptimizer, SmoothConstraint, SmoothLoss
from hushstream.operators.river import ConstrainedRegressor as RiverRegressor
from hushstream.operators.sklearn import ConstrainedClassifier, ConstrainedRegressor
from hushstream.stream import (
    PrivateDensity,
    PrivateHistogram,
    PrivateMean,
    PrivateMLE,
    PrivateProportion,
    PrivateQuantile,
    Privatizer,
    Run,
    demo,
    parse_pipeline,
    predict,
)
from hushstream.stream.client import Budget, Client

random = np.random.default_rng(0)
X = random.standard_normal((2000, 2))
Y = X @ [2, -1] + 0.1 * random.standard_normal(2000)
Z90 = 1.645  # Nine in ten normal errors are within this many deviations.
DAY = 86_400


def close(actual, expected, tolerance=0.05):
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def private_estimates():
    keys, even = {"epsilon": 6, "insecure_seed": 1}, np.random.default_rng(1).random(4000)
    around = {"parameter_range": (-2, 3), **keys}
    letters = np.where(even < 0.3, "a", "b")
    for estimator, values, name, expected in [
        (PrivateProportion(**keys), even < 0.3, "proportion", 0.3),
        (PrivateHistogram(categories=["a", "b"], **keys), letters, "a", 0.3),
        (PrivateMean(range=(0, 1), size=2, **keys), even.reshape(-1, 2), "value[1]", 0.5),
        (PrivateQuantile(q=0.7, **around), even, "quantile", 0.7),
        (PrivateDensity(range=(0, 2), terms=2, points=3, **keys), 2 * even, "1", 0.5),
        (PrivateMLE(family="gaussian", scale=1, **around), X[:, 0] + 1, "location", 1),
    ]:
        estimator.update(values)
        estimator.receive(estimator.privatize(values))
        assert estimator.result().n == 2 * len(values)
        close(estimator.result().estimates[name].value, expected, 0.1)
    assert {"value", "lower", "upper"} <= set(estimator.result().to_frame())

    privatizer = Privatizer(range=(0, 1), **keys)
    close(privatizer.debias(privatizer.privatize(even)).mean(), 0.5)


def pipelines():
    pipeline = parse_pipeline("""
        name = "shop"
        input = { time = "at", window = "1d", grace = "1h" }
        operators.fit = { type = "optimizer", loss = "squared", target = "y", features = ["a", "b"] }
    """)  # noqa: E501
    events = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "at": "2026-03-02T09:00:00Z"})
    events.loc[0, "y"] = np.nan
    (run := Run(pipeline)).update(events)
    assert not run.results().of("fit").window.final
    run.end()
    results = run.results()
    assert results.of("fit").window.final
    assert results.skip_causes("fit") == {"missing": 1}
    close(results.of("fit").to_frame()["value"], [2, -1, 0])
    rows = csv.DictReader(results.to_csv().splitlines())
    close([float(row["value"]) for row in rows], results.to_frame()["value"], 1e-6)
    found = predict(pipeline, results, {"a": [1], "b": [1]}, interval=0.9)
    close([*found["fit_lower"], *found["fit"], *found["fit_upper"]], 1 + Z90 * np.r_[-0.1, 0, 0.1])
    assert "mdvis" in pd.read_csv(demo.RAND_ROWS, nrows=1)


def clients():
    pipeline = parse_pipeline("""
        name = "app"
        input.window = "1w"
        privacy = { send = "at_end", summarise = { crashed = "max" } }
        operators.report = { type = "privatizer", input = "crashed", epsilon = 2.0 }
        operators.rate = { type = "proportion", input = "report" }
    """)
    client, ledger = Client(pipeline, budget=(budget := Budget(epsilon=5))), {}
    with patch("time.time", lambda: 20_000 * DAY):
        assert client.report({"crashed": True}, ledger) is client.due(ledger) is None
    with patch("time.time", lambda: 20_009 * DAY):
        (run := Run(pipeline)).receive([client.due(ledger)])
        assert (client.due(ledger), budget.remaining_epsilon(ledger)) == (None, 3)
    assert run.results().of("rate").n == 1
    assert "epsilon 2" in run.results().privacy.promise

    plain = parse_pipeline("""
        name = "survey"
        operators.report = { type = "privatizer", input = "happy", epsilon = 2.0 }
        operators.rate = { type = "proportion", input = "report" }
    """)
    assert "id" not in json.loads(Client(plain).report({"happy": True}, {}, with_id=False))


def optimizers():
    first, second = (OnlineOptimizer(["a", "b"], "squared", independent=True) for _ in range(2))
    first.update(pd.DataFrame({"b": X[:1000, 1], "a": X[:1000, 0]}), Y[:1000])
    second.update(X[1000:], np.append(Y[1000:-1], np.nan))
    first.merge(OnlineOptimizer.restore(second.save()))
    assert (first.n, first.skipped_by_cause) == (1999, {"missing": 1})
    found = first.predict([[1, 1]], interval=0.9)
    close([*found.lower, *found.value, *found.upper], 1 + Z90 * np.r_[-0.1, 0, 0.1])

    timed, rows = OnlineOptimizer(2, half_life="7d"), np.arange(2000)
    timed.update(X, Y, units=rows % 100, times=60.0 * rows, weights=1 + rows % 2)
    close(timed.coefficients(), [2, -1, 0])

    loss = SmoothLoss(lambda u, y: (u - y) ** 2 / 2, lambda u, y: u - y)
    disc = SmoothConstraint(lambda theta: theta @ theta, lambda theta: 2 * theta, upper=1)
    (own := OnlineOptimizer(2, loss, [disc])).update(X[:300], Y[:300])
    again = OnlineOptimizer.restore(own.save(), loss=loss, constraints=[disc])
    close(np.linalg.norm(again.coefficients()[:2]), 1)


def other_libraries():
    sparse = RiverRegressor(sparse=True)
    for row in range(1000):
        sparse.learn_one({f"key{row % 2}": 1}, row % 2)
    close([sparse.predict_one({"key0": 1}), sparse.predict_one({"key1": 1})], [0, 1], 0.1)

    regressor = ConstrainedRegressor([Nonnegative()]).fit(X, Y, sample_weight=np.full(2000, 3))
    close(regressor.coef_, [2, 0], 0.1)
    assert regressor.result().constraints[1].active
    close(ConstrainedRegressor().partial_fit(X, Y, sample_weight=np.ones(2000)).coef_, [2, -1])
    classifier = ConstrainedClassifier(ridge=0.01).fit(X, np.where(Y > 0, "up", "down"))
    assert classifier.predict([[1, 0], [0, 1]]).tolist() == ["up", "down"]


if __name__ == "__main__":
    private_estimates()
    pipelines()
    clients()
    optimizers()
    other_libraries()
    print("done")
