"""Sparse fits on awkward streams: rare outcomes, odd units, sorted labels, and wrong clocks."""

import gzip

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from experiments.sparse_grid import GRID, loss_over_a_constants
from hushstream.operators import river as for_river
from hushstream.operators import sklearn as for_sklearn
from hushstream.stream import PipelineError, Results, Run, parse_pipeline, predict
from operator_examples import SAVED, events, feed
from support import assert_same

DAY, START = 86_400, 1.7e9
WEEKLY = 'half_life = "7d"'


def pipeline(loss="squared", features=("ids", "x"), keys=""):
    return parse_pipeline(f"""
        name = "test"
        input.time = "t"
        operators.ids = {{ type = "hashed", inputs = ["ad"], bits = 12 }}
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "y"
        features = {[*features]}
        {keys}
    """)


def fitted(rows, *arguments, **keys):
    (run := Run(pipeline(*arguments, **keys))).update(rows)
    return run


def slope(run):
    return run.results().of("fit").estimates["x"].value


def line(slope, days, n=4000, seed=0):
    random = np.random.default_rng(seed)
    ad, x, t = random.integers(5, size=n), random.normal(size=n), np.linspace(*days, n)
    y = slope * x + ad + 0.1 * random.normal(size=n)
    return pd.DataFrame({"ad": ad, "x": x, "y": y, "t": START + DAY * t})


@pytest.mark.parametrize(
    "case",
    [c if at % 17 == 7 else pytest.param(c, marks=pytest.mark.slow) for at, c in enumerate(GRID)],
    ids=str,
)
def test_no_fit_ends_over_two_percent_worse_than_a_constant(case):
    has_much_to_learn = case.signal and case.rate == 0.5 and case[::3] != ("huber", 1e9)
    assert loss_over_a_constants(case) < (0.97 if has_much_to_learn else 1.02)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("rate", [0.002, 0.005])
def test_the_mean_prediction_of_rare_clicks_is_their_share(loss, rate):
    for seed in range(10):
        random = np.random.default_rng(seed)
        rows = {"ad": random.integers(3, size=4000), "y": random.random(4000) < rate}
        run, clicks = fitted(rows | {"t": np.full(4000, START)}, loss, ["ids"]), rows["y"].sum()
        expected = predict(run.pipeline, run.results(), rows)["fit"].sum()
        assert abs(expected - clicks) < 2 * np.sqrt(clicks)  # The count's own standard errors.


def test_a_small_first_value_does_no_harm():
    rows = line(2, (0, 1), 300)
    rows.loc[0, ["x", "y"]] = 1e-6, rows.ad[0]
    assert slope(fitted(rows)) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("level", [2000, -1e9])
def test_a_dense_features_level_changes_no_prediction(level):
    rows = line(2, (0, 1))
    plain, raised = (
        predict(pipeline(), fitted(own).results(), own)["fit"]
        for own in (rows, rows.assign(x=rows.x + level))
    )
    np.testing.assert_allclose(raised, plain, atol=1e-3)


def test_a_constant_feature_gets_no_weight():
    assert slope(fitted(line(2, (0, 1)).assign(x=0.1))) == 0


@pytest.mark.parametrize("noise", [0.1, 1])
def test_dense_features_with_a_correlation_of_0_995_are_told_apart(noise):
    rows, (apart, errors) = (
        line(0, (0, 1), 100_000),
        np.random.default_rng(1).normal(size=(2, 10**5)),
    )
    rows = rows.assign(near=rows.x + 0.1 * apart, y=rows.ad - 0.5 * apart + noise * errors)
    error = slope(fitted(rows, features=["ids", "x", "near"])) - 5
    assert (0.1 * error / noise) ** 2 < 0.01  # Its share of the loss.


def test_early_errors_on_counts_of_words_are_lived_down():
    random = np.random.default_rng(0)
    counts = random.integers(1, 4, (3000, 200)) * (random.random((3000, 200)) < 0.05)
    x, y = sparse.csr_array(counts), counts @ random.normal(size=200)
    model = for_sklearn.ConstrainedRegressor(method="dual_averaging").fit(x, y)
    assert model.score(x, y) > 0.999  # There is no noise.


@pytest.mark.parametrize("drift", [0, 2])
def test_a_value_that_was_never_seen_is_predicted_as_a_usual_one(drift):
    for seed in range(6):
        rows = line(1, (0, 1), 12_000, seed)
        run = fitted(rows.assign(y=rows.y - rows.ad + drift * rows.x * rows.index / len(rows)))
        assert abs(predict(run.pipeline, run.results(), {"ad": [9], "x": [0]})["fit"][0]) < 0.15


@pytest.mark.parametrize("wrong", [[0], [1], [0, 3], [5], [50]])
@pytest.mark.parametrize("level", [0, 1e5])
def test_an_early_outlier_does_huber_no_harm(wrong, level):
    rows = line(2, (0, 1)).assign(y=lambda rows: rows.y + level)
    run = fitted(rows.assign(y=rows.y.mask(rows.index.isin(wrong), 1e7)), "huber")
    assert np.mean((predict(run.pipeline, run.results(), rows)["fit"] - rows.y) ** 2) < 0.12**2


@pytest.mark.parametrize("at", [50, 5000])
def test_one_huge_count_does_poisson_no_harm_and_brings_a_warning(at):
    rows = line(0.5, (0, 1), 20_000)
    rows["y"] = np.random.default_rng(1).poisson(np.exp(rows.x / 2 + rows.ad / 5))
    assert "outlier" not in (clean := fitted(rows, "poisson")).results().of("fit").warnings
    rows.loc[at, "y"] = 9999
    assert slope(run := fitted(rows, "poisson")) == pytest.approx(slope(clean), abs=0.01)
    assert "outlier" in run.results().of("fit").warnings


def test_large_counts_that_recur_are_learned_in_full():
    rows = line(0, (0, 1), 20_000).assign(y=lambda rows: np.where(rows.index % 200 == 150, 200, 1))
    run = fitted(rows, "poisson", ["ids"])
    assert predict(run.pipeline, run.results(), rows)["fit"].mean() == pytest.approx(2, rel=0.1)


@pytest.mark.slow
def test_one_long_document_makes_no_feature_dense_and_their_number_is_capped():
    x = np.random.default_rng(0).random((40, 1200)) + np.arange(1200)

    def dense_slots(rows):
        model = for_sklearn.ConstrainedRegressor().fit(sparse.csr_array(rows), x[:, 0])
        return model.optimizer_.state.dense_slots.tolist()

    for long in range(40):
        assert dense_slots(x * ((np.arange(40) == long)[:, None] | (np.arange(1200) == 7))) == [8]
    assert dense_slots(x) == [*range(1101, 1201)]


@pytest.mark.parametrize("first", [[], [{}], [{"year": 0}], [{}] * 300])
def test_river_centres_a_year(first):
    model, rows = for_river.ConstrainedRegressor(sparse=True), line(2, (0, 1), 500)
    for x in first:
        model.learn_one({"ad=0": 1, **x}, 0.0)
    for row in rows.itertuples():
        model.learn_one({f"ad={row.ad}": 1, "year": 2000 + row.x}, row.y)
    assert model.weights["year"] == pytest.approx(2, abs=0.1 if len(first) > 1 else 0.05)
    assert model.predict_one({"ad=3": 1, "year": 2001}) == pytest.approx(5, abs=0.1)


def test_sorted_labels_are_told_apart():
    y = np.repeat([0, 1], 500)
    x = sparse.csr_matrix((np.ones(1000), (np.arange(1000), y)), shape=(1000, 1001))
    assert for_sklearn.ConstrainedClassifier().fit(x, y).score(x, y) == 1
    run = fitted({"ad": y, "y": y, "t": START + y}, "logistic", ["ids"])
    no, yes = predict(run.pipeline, run.results(), {"ad": [0, 1]})["fit"]
    assert no < 0.5 < yes


def test_a_half_life_in_events_is_refused_and_the_other_form_named():
    with pytest.raises(PipelineError, match='"7d"'):
        pipeline(keys="half_life = 100")


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_half_life_weighs_events_by_their_time(partitions):
    rows = pd.concat([line(1, (0, 200)), line(3, (200, 207), 400, seed=1)], ignore_index=True)
    run = Run(pipeline(keys=WEEKLY))
    for start in range(0, len(rows), 50):
        for number, own in (part := rows[start : start + 50]).groupby(part.ad % partitions):
            run.update(own, partition=number)
    timed, weighted = (
        slope(run),
        fitted(rows.assign(w=2 ** ((rows.t - rows.t.max()) / (7 * DAY))), keys='weight = "w"'),
    )
    assert timed == pytest.approx(slope(weighted), abs=0.05)
    assert timed > 2.5
    # In order, even a plain fit follows the change.
    assert slope(fitted(rows.sample(frac=1, random_state=0))) < 2


def test_batches_and_restores_never_show_under_a_half_life():
    rows = pd.concat([line(1, (0, 300), 600), line(3, (900, 920), 600)], ignore_index=True)
    rows.loc[[0, 100, 700], "t"] = 4e9
    rows.loc[[1, 50], "t"] = np.nan
    run = Run(pipeline(keys=WEEKLY))
    for start in range(0, len(rows), 37):
        run.update(rows[start : start + 37])
        run = Run.restore(run.pipeline, run.save())
    assert_same(run.results(), fitted(rows, keys=WEEKLY).results())
    assert run.results().of("fit").skipped_by_cause == {"no_time": 2, "ahead": 2}


@pytest.mark.parametrize("wrong", [[0], [3990], range(3800, 3990), range(0, 4000, 10)])
def test_a_wrong_clock_far_ahead_wipes_nothing(wrong):
    rows = line(2, (0, 14))
    rows.loc[wrong, "t"] = 4e9
    run = fitted(rows, keys=WEEKLY)
    assert np.std(predict(run.pipeline, run.results(), rows)["fit"] - rows.y) < 0.11
    run.update(line(-1, (14, 84), seed=1))  # And it still forgets.
    assert slope(run) == pytest.approx(-1, abs=0.02)


def rising(n=8000):
    """A slope that goes from 1 to 3 in a year."""
    rows = line(1, (0, 365), n)
    return rows.assign(y=rows.y + 2 * rows.x * rows.index / n)


@pytest.mark.parametrize("order", [np.r_[7999:-1:-1], np.r_[5600:8000, :5600]])
def test_older_events_after_newer_ones_count_for_as_little_as_they_should(order):
    rows = rising()
    exact = np.polyfit(rows.x, rows.y - rows.ad, 1, w=2 ** ((rows.t - START) / (14 * DAY)))[0]
    assert slope(fitted(rows.iloc[order], keys=WEEKLY)) == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("wrong", [[0], range(3), range(300)])
def test_a_clock_that_was_wrong_from_the_start_is_given_up(wrong):
    rows = rising()
    rows.loc[wrong, "t"] = 4e9 if len(wrong) > 1 else START + 700 * DAY
    assert slope(fitted(rows, keys=WEEKLY)) == pytest.approx(2.95, abs=0.1)


@pytest.mark.parametrize("count", [1, 3, 600])
@pytest.mark.parametrize("turn", [0, 1, 2])
def test_a_partition_whose_clock_is_in_the_future_changes_nothing(count, turn):
    rows, wrong = rising(2000), line(-5, (0, 1), count).assign(t=4e9)
    turns = [(rows[:1000], 1), (rows[1000:], 2)]
    runs = [Run(pipeline(keys=WEEKLY)) for _ in range(2)]
    for run, own in zip(runs, [turns, [*turns[:turn], (wrong, 0), *turns[turn:]]], strict=True):
        for part, number in own:
            run.update(part, partition=number)
    assert slope(runs[1]) == pytest.approx(slope(runs[0]), abs=1e-3)
    found = runs[1].results().of("fit")
    assert (found.n, found.skipped_by_cause) == (2000, {"ahead": count})


def test_a_stream_that_lies_wholly_in_the_future_is_followed():
    rows = rising().assign(t=lambda rows: rows.t + 3e9)
    assert slope(fitted(rows, keys=WEEKLY)) == pytest.approx(2.95, abs=0.1)


def test_after_a_true_gap_it_forgets_and_goes_on():
    run = fitted(line(2, (0, 14)), keys=WEEKLY)
    run.update(later := line(-1, (500, 501), 1000, seed=1).assign(y=lambda r: r.y - 2 * r.ad))
    assert np.std(predict(run.pipeline, run.results(), later)["fit"] - later.y) < 0.11
    assert run.results().of("fit").n == 5000


def test_a_private_target_is_learned():
    text = """
        name = "test"
        operators.report = { type = "privatizer", input = "y", epsilon = 1.0 }
        operators.ids = { type = "hashed", inputs = ["ad"], bits = 12 }
        operators.fit = { type = "optimizer", loss = "logistic", target = "report", features = ["ids"] }
    """  # noqa: E501
    ad, random = np.arange(60_000) % 3, np.random.default_rng(0)
    chances, run = np.array([0.1, 0.5, 0.8]), Run(parse_pipeline(text), insecure_seed=1)
    run.update({"ad": ad, "y": random.random(len(ad)) < chances[ad]})
    found = predict(run.pipeline, run.results(), {"ad": [0, 1, 2]})["fit"]
    np.testing.assert_allclose(found, chances, atol=4 * 1.1 / np.sqrt(20_000))  # A report's is 1.1.


def test_private_reports_whose_mean_is_below_zero_do_not_drive_a_chance_to_zero():
    pipeline = parse_pipeline("""
        name = "test"
        operators.report = { type = "privatizer", input = "y", epsilon = 1.0 }
        operators.ids = { type = "hashed", inputs = ["ad"], bits = 8 }
        operators.fit = { type = "optimizer", loss = "logistic", target = "report", features = ["ids"] }
    """)  # noqa: E501
    rows = {"ad": np.arange(150) % 3, "y": np.arange(150) % 14 == 13}
    for seed in range(20):  # The mean is 0.07 with a standard error of 0.08.
        (run := Run(pipeline, insecure_seed=seed)).update(rows)
        assert 0.007 < predict(pipeline, run.results(), rows)["fit"].mean() < 0.07 + 4 * 0.08


def released(name):
    saved = msgspec.msgpack.decode(gzip.decompress((SAVED / name).read_bytes()))
    run = Run.restore(parse_pipeline(saved["pipeline"]), saved["snapshot"])
    return run, Results.from_json(saved["results"])


def test_a_released_state_predicts_as_its_results_did_and_then_as_a_new_fit_does():
    run, then = released("snapshot-2/hashed.gz")

    def predictions(results):
        return predict(run.pipeline, results, events())["fit"]

    np.testing.assert_allclose(predictions(run.results()), predictions(then), atol=1e-5)
    assert_same(Run.restore(run.pipeline, run.save()).results(), run.results())
    old, new = (feed(feed(own)).results() for own in (run, Run(run.pipeline)))
    errors = [np.nanmean((predictions(own) - events()["y"]) ** 2) for own in (old, new)]
    assert errors[0] < 1.02 * errors[1]


def test_a_released_state_that_had_diverged_recovers():
    (run, _), random, n = released("diverged-2.gz"), np.random.default_rng(1), 20_000
    rows = {"ad": random.integers(3, size=n), "year": 2000 + random.integers(20, size=n)}
    assert predict(run.pipeline, run.results(), rows)["fit"].mean() < 1e-10
    run.update(rows | {"y": random.random(n) < 0.005})
    expected = predict(run.pipeline, run.results(), rows)["fit"].sum()
    assert expected == pytest.approx(100, abs=30)  # Three of the count's standard errors.
