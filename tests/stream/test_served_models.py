"""What is served of a dense fit: its start from a parent, its scores, and races on partitions."""

import gc
import json
import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

from hushstream.operators.optimizers.optimizer import Optimizer
from hushstream.operators.optimizers.serving.prediction_intervals import reaches
from hushstream.stream import Run, parse_pipeline, predict
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.state.records import Allowance
from hushstream.stream.state.snapshots import load_partitions, save_partition
from hushstream.stream.web.server import listening
from support import HTTP, get

FEATURES = [f"x{i}" for i in range(8)]
DAY, START = 86_400, 1_700_006_400
BY_SHOP = 'input = { group_by = ["shop"], total = true }'
SLICINGS = {
    "a total": BY_SHOP,
    "other groups": 'input = { group_by = ["shop"] }',
    "windows": 'input = { time = "at", window = "1d" }',
}
SCORING = 'kafka = { topic = "rows", predictions_topic = "scores" }'


def pipeline(head="", keys="", loss="squared", features=FEATURES):
    return parse_pipeline(f"""name = "served"
        {head}
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "y"
        features = {features}
        {keys}""")


def rows(n, seed, is_new=True, loss="squared", level=0.0, slope=0.5):
    """A new shop's come a day after the old one's. `mean` is the best prediction."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 8)), columns=FEATURES)
    frame["x7"] = frame.x7 > 1.5
    mean = level + slope * frame[FEATURES].astype(float).sum(axis=1)
    y = mean + rng.standard_t(5, n)
    if loss == "logistic":
        mean = 1 / (1 + np.exp(3 - mean))
        y = rng.random(n) < mean
    return frame.assign(y=y * 1.0, mean=mean, shop=("old", "new")[is_new], at=START + DAY * is_new)


def error(run, test, loss="squared"):
    misses = abs(predict(run.pipeline, run.results(), test)["fit"] - test.y)
    return np.mean(-np.log(1 - misses) if loss == "logistic" else misses)


def errors_as_it_grows(run, new, test, counts, loss="squared"):
    for start, stop in zip([0, *counts], counts, strict=False):
        run.update(new[start:stop])
        yield error(run, test, loss)


def scores(run, frame, partition=0):
    batch = Batch.of(read_columns(run.pipeline.fields, frame), partition)
    return np.concatenate([own.predictions["fit"] for own in run.learn(batch)])


def test_a_new_shop_of_diabetes_patients_is_served_as_well_as_the_old_one():
    x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    frame = x.assign(y=y, shop=["old"] * 300 + ["new"] * 142)
    run = Run(pipeline(BY_SHOP, features=[*x]))
    run.update(frame[:300])
    parent = error(run, frame[342:])
    assert max(errors_as_it_grows(run, frame[300:], frame[342:], [1, 11, 30])) < 1.05 * parent


@pytest.mark.slow_repeats
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("head", SLICINGS.values(), ids=SLICINGS)
def test_a_child_like_its_parent_is_as_good_from_its_first_event_on(head, loss):
    run, test = Run(pipeline(head, loss=loss)), rows(5000, 2, loss=loss)
    run.update(rows(5000, 0, False, loss))
    parent = error(run, test.assign(shop="old"), loss)
    counts = [1, 2, 5, 9, 12, 20, 50, 150, 300, 1000, 3000]
    assert (
        max(errors_as_it_grows(run, rows(3000, 1, loss=loss), test, counts, loss)) < 1.05 * parent
    )


@pytest.mark.parametrize("keys", ['methods = ["rda"]', 'half_life = "auto"', "l1 = 0.01"])
def test_every_kind_of_dense_fit_starts_from_its_parent(keys):
    run, test = Run(pipeline(BY_SHOP, keys)), rows(2000, 2)
    run.update(rows(3000, 0, False))
    parent = error(run, test)
    assert max(errors_as_it_grows(run, rows(300, 1), test, [1, 9, 12, 50, 300])) < 1.05 * parent


@pytest.mark.parametrize(("unlike", "events"), [({"level": 50}, 15), ({"slope": -2}, 100)])
def test_a_child_unlike_its_parent_soon_has_its_own_fit(unlike, events):
    run, test = Run(pipeline(SLICINGS["windows"])), rows(2000, 2, **unlike)
    run.update(rows(5000, 0, False))
    run.update(new := rows(events, 1, **unlike))
    assert error(run, test) < 1.15 * np.mean(abs(test["mean"] - test.y))
    alone = Run(run.pipeline)
    alone.update(new)
    assert run.results().results[-1].estimates == alone.results().results[-1].estimates


def test_a_served_child_obeys_the_constraints():
    run = Run(pipeline(BY_SHOP, 'constraints = [{ type = "simplex" }]'))
    run.update(pd.concat([rows(2000, 0, False), rows(30, 1, slope=-1)]))
    child = next(own for own in run.results().results if own.group == {"shop": "new"})
    weights = [child.served.coefficients[name] for name in FEATURES]
    assert min(weights) >= 0
    assert sum(weights) == pytest.approx(1)


def test_a_group_that_is_withheld_is_no_parent():
    head = 'input = { group_by = ["shop"], min_group_size = 50, time = "at", window = "1d" }'
    served = []
    for level in 0, 100:
        run = Run(pipeline(head))
        run.update(pd.concat([rows(20, 0, False, level=level).assign(shop="new"), rows(60, 1)]))
        served.append(predict(run.pipeline, run.results(), rows(5, 2))["fit"])
    assert served[0] == pytest.approx(served[1])


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["", 'half_life = "6h"', 'half_life = "auto"', "l1 = [0, 0.1]"])
def test_scores_on_keyed_partitions_and_in_new_windows_are_those_of_predict(keys):
    run = Run(pipeline(f"{SLICINGS['windows']}\n{SCORING}", keys))
    frame = rows(450, 3).assign(at=START + np.arange(450) * DAY / 100)
    homes = np.digitize(frame.x0, [-0.5, 0.5])
    gaps = []
    for row in range(len(frame)):
        event, is_checked = frame[row : row + 1], row >= 60 and row % 10 == 1
        served = predict(run.pipeline, run.results(), event)["fit"] if is_checked else None
        score = scores(run, event, int(homes[row]))
        assert row < 20 or np.isfinite(score)
        gaps += [] if served is None else [abs(score - served)]
    assert np.mean(gaps) < 0.05  # The noise's standard deviation is 1.3.


def test_a_backlog_is_scored_afresh_through_its_windows():
    run = Run(pipeline(f"{SLICINGS['windows']}\n{SCORING}"))
    frame = rows(1500, 4).assign(at=START + np.arange(1500) * DAY / 100)
    misses = abs(scores(run, frame) - frame.y)[20:]
    assert np.isfinite(misses).all()
    assert misses.mean() < 1.05 * abs(frame["mean"] - frame.y)[20:].mean()


def test_a_partition_that_fell_quiet_fades_from_a_race():
    run = Run(pipeline('input = { time = "at" }', 'half_life = "auto"'))
    run.update(rows(3000, 0).assign(at=START + np.arange(3000)), partition=1)
    busy = rows(6000, 1).assign(at=START + np.arange(6000))
    run.update(busy.assign(y=busy.y + np.sin(np.arange(6000) / 300) * 9))
    found = run.results().of("fit")
    assert (found.n, found.chosen["half_life"] <= 30) == (9000, True)
    assert found.estimates["intercept"].value == pytest.approx(9 * np.sin(19.9), abs=1.0)


RACE = 'half_life = "auto"'


@pytest.mark.parametrize(
    ("before", "after", "features"),
    [
        ("", RACE, FEATURES),
        (RACE, "", FEATURES),
        (RACE, f"{RACE}\nridge = [0, 1]", FEATURES[:-1]),
        (RACE, RACE, [*FEATURES, "more"]),
        (RACE, 'half_life = ["1h", "none"]', FEATURES),
        ('half_life = ["1h", "1d"]', 'half_life = ["1d", "7d", "none"]', FEATURES),
        ('half_life = ["1h", "none"]', RACE, FEATURES),
    ],
)
def test_a_race_begins_ends_and_changes_with_no_event_lost(before, after, features):
    head = f'input = {{ time = "at" }}\n{SCORING}'
    frame = rows(3000, 5).assign(at=START + 10 * np.arange(3000), more=np.cos(np.arange(3000)))
    run = Run(pipeline(head, before))
    run.update(frame[:2000])
    run = Run.restore(pipeline(head, after, features=features), run.save())
    best = abs(frame["mean"] - frame.y)[2000:].mean()
    assert run.results().of("fit").n == 2000
    assert error(run, frame[2000:]) < 1.05 * best
    assert abs(scores(run, frame[2000:]) - frame.y[2000:]).to_numpy().mean() < 1.05 * best
    assert run.results().of("fit").n == 3000


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("loss", "keys"),
    [("quantile", "q = 0.5"), ("squared", 'weight = "w"'), ("logistic", 'weight = "w"')],
)
def test_a_child_with_weights_or_a_bandwidth_starts_from_its_parent(loss, keys):
    for seed in range(4):
        run, test = Run(pipeline(BY_SHOP, keys, loss)), rows(2000, 9, loss=loss)
        run.update(rows(1000, seed, False, loss).assign(w=1.0))
        parent = error(run, test, loss)
        run.update(rows(40, seed + 10, loss=loss).assign(w=1.0))
        assert error(run, test, loss) < 1.05 * parent


def test_scores_of_counts_stay_sane_during_the_warm_up():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(256, 3)), columns=FEATURES[:3])
        means = np.exp(0.3 * frame.sum(axis=1))
        run = Run(pipeline(SCORING, loss="poisson", features=FEATURES[:3]))
        assert abs(scores(run, frame.assign(y=rng.poisson(means))) - means)[50:].mean() < 0.5


@pytest.mark.parametrize("total", ["true", "false"])
def test_a_group_that_is_withheld_shows_in_no_other_groups_scores(total):
    head = f'input = {{ group_by = ["shop"], min_group_size = 50, total = {total} }}\n{SCORING}'
    found = []
    for level in 0, 5000:
        run = Run(pipeline(head))
        run.update(rows(30, 0, False, level=level))
        found.append(scores(run, rows(60, 1)))
    np.testing.assert_array_equal(*found)
    assert np.isfinite(found[0][-1])


def test_an_edit_to_short_half_lives_keeps_what_the_fit_knew():
    run, test = Run(pipeline(keys="half_life = 100")), rows(1000, 1)
    run.update(rows(2000, 0))
    before = error(run, test)
    run = Run.restore(pipeline(keys="half_life = [50, 100, 200]"), run.save())
    assert max(errors_as_it_grows(run, rows(300, 2), test, [3, 20, 300])) < 1.1 * before


@pytest.mark.parametrize("keys", ["ridge = [0, 1]", RACE])
def test_intervals_cover_after_a_backlog_of_keyed_partitions(keys):
    run = Run(pipeline(keys=keys))
    for partition in range(3):
        run.update(rows(1500, partition, level=5 * partition), partition=partition)
    test = pd.concat([rows(1000, 9, level=level) for level in (0, 5, 10)])
    ends = predict(run.pipeline, run.results(), test, interval=0.9)
    assert 0.85 < np.mean((ends["fit_lower"] <= test.y) & (test.y <= ends["fit_upper"])) < 0.97


def test_events_of_no_weight_do_not_widen_an_interval():
    widths = []
    for level in 0, 50:
        run = Run(pipeline(keys='weight = "w"'))
        run.update(pd.concat([rows(500, 0).assign(w=1), rows(100, 1, level=level).assign(w=0)]))
        ends = predict(run.pipeline, run.results(), rows(1, 2), interval=0.9)
        widths.append(ends["fit_upper"] - ends["fit_lower"])
    assert widths[0] == pytest.approx(widths[1])


@pytest.mark.parametrize("keys", ["", 'methods = ["rda"]'])
def test_a_new_group_that_opens_a_window_is_scored_from_yesterdays_groups(keys):
    run = Run(
        pipeline(f'input = {{ group_by = ["shop"], time = "at", window = "1d" }}\n{SCORING}', keys)
    )
    run.update(rows(3000, 0, False))
    new = rows(30, 1)
    assert abs(scores(run, new) - new["mean"]).to_numpy().mean() < 0.2


def test_a_services_page_has_the_prediction_intervals_of_the_chosen_group():
    status = LiveStatus(run := Run(pipeline(BY_SHOP)))
    run.update(pd.concat([rows(2000, 0, is_new=False), rows(300, 1)]))
    (expected,) = reaches(run.results().of("fit", "newton", group={"shop": "new"}))
    status.publish(run, learns=False)
    with listening("127.0.0.1", 0, status) as url:
        entries = json.loads(get(f"{url}/view?group=new"))["entries"]
    shown = {own["group"]: own["reaches"] for own in entries if "reaches" in own}
    assert shown == {"new": [expected._asdict()]}


def test_a_service_works_out_served_models_only_for_those_who_ask(monkeypatch):
    status, asked, served = LiveStatus(run := Run(pipeline(BY_SHOP))), [], Optimizer.served
    run.update(pd.concat([rows(2000, 0, is_new=False), rows(5, 1)]))
    whole = Run.restore(run.pipeline, run.save()).results()
    monkeypatch.setattr(Optimizer, "served", lambda *given: asked.append(1) or served(*given))
    status.publish(run, learns=False)
    with listening("127.0.0.1", 0, status) as url:
        get(f"{url}/results")
        assert not asked
        (new,) = json.loads(get(f"{url}/model?group=new&method=newton"))["results"]
        assert len(asked) == 1
        expected = whole.of("fit", "newton", group={"shop": "new"}).served.coefficients
        assert new["served"]["coefficients"] == pytest.approx(expected)
        event = rows(1, 2)
        with HTTP.open(f"{url}/predict", event.to_json(orient="records").encode()) as reply:
            (answer,) = json.load(reply)
        assert [answer["fit"]] == pytest.approx(predict(run.pipeline, whole, event)["fit"])
    asked.clear()
    run.update(rows(1, 3))
    status.publish(run, learns=False)
    assert asked, "once it predicts, no request waits for them"


def test_a_first_order_fit_scores_from_its_earlier_events_after_a_new_feature():
    old, new = (pipeline(SCORING, 'methods = ["rda"]', features=FEATURES[at:]) for at in (1, 0))
    (run := Run(old)).update(rows(2000, 0))
    later = rows(30, 1).assign(x0=0.0)
    expected = predict(old, run.results(), later)["fit"]
    assert scores(Run.restore(new, run.save()), later) == pytest.approx(expected, abs=0.3)


def test_loading_a_newer_state_frees_the_cells_that_it_replaces():
    run, reader = Run(own := pipeline(SCORING)), Run(own)
    cells = []
    gc.disable()
    try:
        for seed in range(3):
            run.update(rows(50, seed))
            load_partitions(reader, {0: save_partition(run, 0, Allowance())})
            reader.read().whole()
            cells += map(weakref.ref, reader.partitions[0].cells())
        assert [cell() is None for cell in cells] == [True, True, False]
    finally:
        gc.enable()
