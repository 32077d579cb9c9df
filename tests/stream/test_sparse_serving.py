"""The sparse model that is served: it starts from its parent, and follows the leader of a race."""

import numpy as np
import pandas as pd
import pytest

from experiments.sparse_parents import DAY, SLICES, START, STREAMS, Stream, errors
from experiments.sparse_workers import Workers, partitions_of
from hushstream.operators.optimizers.sparse import recent
from hushstream.operators.sealing import encode_state
from hushstream.stream import InputError, PipelineError, Results, Run, parse_pipeline, predict
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from support import assert_same

CLICKS, NUMBERS = STREAMS["clicks"], STREAMS["numbers"]
EVERY_SLICE = 'window = "1d", group_by = ["shop"], total = true'
SCORING = '[kafka]\ntopic = "in"\npredictions_topic = "out"'


def events(stream, count, seed=0, shop="old", day=0):
    rows = stream.events(count, np.random.default_rng(seed))
    return rows.assign(shop=shop, t=START + DAY * (day + rows.index / count / 2))


def fitted(pipeline, *tables):
    run = Run(pipeline)
    for rows in tables:
        run.update(rows)
    return run


def served(run, rows):
    return predict(run.pipeline, Results.from_json(run.results().to_json()), rows)["fit"]


def scores(run, rows, partition=0):
    learned = run.learn(Batch.of(read_columns(run.pipeline.fields, rows), partition))
    return np.concatenate([part.predictions["fit"] for part in learned])


def mean_errors(old, new, parent, counts, seeds=3):
    return np.mean([[*errors(old, new, parent, s, counts, 8000)] for s in range(seeds)], axis=0).T


@pytest.mark.slow_repeats
@pytest.mark.parametrize("parent", SLICES)
@pytest.mark.parametrize("name", ["clicks", "counts"])
def test_from_its_first_event_a_fit_is_served_as_well_as_a_parent_that_is_like_it(name, parent):
    ours, theirs, own = mean_errors(STREAMS[name], STREAMS[name], parent, (1, 10, 150))
    assert (ours < 1.05 * theirs).all()
    assert ours[-1] < own[-1]


@pytest.mark.parametrize("parent", SLICES)
def test_a_fit_that_differs_soon_leaves_its_parent(parent):
    ours, theirs, own = mean_errors(NUMBERS, NUMBERS._replace(effects=1), parent, (3, 30, 300), 2)
    assert theirs[0] * 1.05 > ours[0] > ours[1] > ours[2]
    assert ours[2] < 1.1 * own[2] < theirs[2] / 2


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("level", [101, 1e9])
def test_a_fit_at_another_level_keeps_its_parents_effects(loss, level):
    old, new = (Stream(loss, own, 0.1) for own in (100, level))
    test, run = events(new, 1000, 2), fitted(old.pipeline(SLICES["window"]), events(old, 8000))
    parent = old.error(events(old, 1000, 2), served(run, test))
    saved, found = run.save(), []
    for seed in range(3, 9):
        (run := Run.restore(run.pipeline, saved)).update(events(new, 30, seed, day=1))
        found.append(new.error(test, served(run, test)))
    # A weighted mean of 30 adds 1/22 of it on average, and over six seeds under 22.5/6 of that.
    assert np.mean(found) < 1.17 * parent


def test_a_run_of_zeros_is_not_taken_for_a_target_without_noise():
    pipeline = CLICKS._replace(loss="squared").pipeline(SLICES["window"])
    run, rows = fitted(pipeline, events(CLICKS, 3000)), events(CLICKS, 15, 1, day=1).assign(y=0)
    before = served(run, rows).mean()
    run.update(rows)  # As a third of such runs are.
    assert served(run, rows).mean() == pytest.approx(before, rel=0.2)


def test_counts_in_any_unit_are_served_alike():
    found = []
    for unit in (1, 1e6):
        days = (events(CLICKS, count, day, day=day) for day, count in enumerate((3000, 300)))
        pipeline = Stream("poisson", 0).pipeline(SLICES["window"], "l1 = [1e9, 0]")
        run = fitted(pipeline, *(rows.assign(y=unit * rows.y) for rows in days))
        found.append(served(run, events(CLICKS, 100, 2)) / unit)
    np.testing.assert_allclose(*found, rtol=0.1)


@pytest.mark.parametrize("slices", [*SLICES.values(), EVERY_SLICE])
def test_intervals_are_those_of_the_blend_and_not_of_the_young_fit(slices):
    run = fitted(NUMBERS.pipeline(slices), events(NUMBERS, 8000))
    if slices == EVERY_SLICE:  # Its grandparent is then a total that has not seen the next events.
        run.update(events(NUMBERS, 5, 3, "new"))
    run.update(events(NUMBERS, 300, 1, "new", day=1))
    rows = events(NUMBERS, 3000, 2, "new", day=1)
    found = predict(run.pipeline, run.results(), rows, interval=0.9)
    covered = rows.y.between(found["fit_lower"], found["fit_upper"]).mean()
    assert covered == pytest.approx(0.9, abs=0.06)  # Three standard errors, for 256 residuals.


def test_the_estimates_stay_the_groups_own():
    rows = events(CLICKS, 150, 1, "new")
    run = fitted(CLICKS.pipeline(SLICES["total"]), events(CLICKS, 5000), rows)
    found = run.results().of("fit", group={"shop": "new"})
    own = fitted(CLICKS.pipeline(), rows).results().of("fit")
    assert (found.estimates, found.nonzero) == (own.estimates, own.nonzero)
    assert found.served.coefficients["position"] != own.estimates["position"].value


def test_windows_that_are_too_small_alone_are_ready_together():
    run, test = Run(CLICKS.pipeline(SLICES["window"])), events(CLICKS, 5)
    for day in range(3):
        assert not day or np.isnan(served(run, test)).all()
        run.update(events(CLICKS, 40, day, day=day))
    assert np.isfinite(served(run, test)).all()


def test_a_total_does_not_count_its_groups_events_twice():
    run = fitted(CLICKS.pipeline(SLICES["total"]), events(CLICKS, 99))
    assert [own.served.is_ready for own in run.results().results] == [False, False]


@pytest.mark.parametrize("sample", [lambda: None, recent.Recent], ids=["released", "edited"])
@pytest.mark.parametrize(("count", "effects"), [(5, 0), (300, 1)])
def test_a_fit_without_its_sample_is_served_about_as_it_was(sample, count, effects):
    new = NUMBERS._replace(effects=effects)
    rows, test = events(new, count + 1, 1, "new"), events(new, 1000, 2, "new")
    run = fitted(NUMBERS.pipeline(SLICES["other groups"]), events(NUMBERS, 5000), rows[:-1])
    before = new.error(test, served(run, test))
    run.partitions[0].windows[None].cells["new",].learners["fit"].state.recent = sample()
    run.update(rows[-1:])
    assert new.error(test, served(run, test)) < 1.1 * before


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("slices", "keys"),
    [
        ("", 'l1 = "auto"'),
        (SLICES["window"], 'offset = "mean"\nweight = "device"'),
        (SLICES["total"], 'half_life = ["none", "1h"]'),
        (SLICES["other groups"], "intercept = false"),
    ],
)
def test_an_event_is_scored_by_the_model_that_is_served(slices, keys):
    stream = STREAMS["counts"]
    run = fitted(stream.pipeline(slices, f"{keys}\n{SCORING}"), events(stream, 1000))
    rows = events(stream._replace(effects=1), 60, 1, "new", day=1)
    run.update(rows[:30])
    for at in range(30, len(rows)):
        expected = served(run, rows[at : at + 1])
        np.testing.assert_allclose(scores(run, rows[at : at + 1], at % 3), expected, 1e-5)


@pytest.mark.parametrize("parent", SLICES)
def test_scores_leave_the_parent_within_one_large_batch(parent):
    new = NUMBERS._replace(effects=1)
    run = fitted(NUMBERS.pipeline(SLICES[parent], SCORING), events(NUMBERS, 3000))
    rows, alone = events(new, 1500, 1, "new", day=1), Run(NUMBERS.pipeline(keys=SCORING))
    ours, own = scores(run, rows), scores(alone, rows)
    assert (np.isnan(ours).sum(), np.isnan(own).sum()) == (0, 100)
    assert new.error(rows[300:], ours[300:]) < 1.05 * new.error(rows[300:], own[300:])


@pytest.mark.parametrize("scoring", ["", pytest.param(SCORING, marks=pytest.mark.slow)])
def test_batches_and_restores_never_show(scoring):
    keys = 'half_life = ["none", "2h"]\nl1 = [0, 1e-3]\n'
    days = [events(CLICKS._replace(effects=day), 400, day, day=day) for day in range(3)]
    rows = pd.concat(days, ignore_index=True).assign(shop=lambda rows: rows.device // 2)
    run = Run(CLICKS.pipeline(EVERY_SLICE, keys + scoring))
    for start in range(0, len(rows), 370):
        run.update(rows[start : start + 370])
        run.results()
        run = Run.restore(run.pipeline, run.save())
    whole = fitted(CLICKS.pipeline(EVERY_SLICE, keys), rows)
    assert_same(run.results().without_weights(), whole.results().without_weights())
    np.testing.assert_allclose(served(run, rows), served(whole, rows), 1e-6)


@pytest.mark.parametrize("rate", [0.002, 0.998])
def test_the_sample_has_many_rare_outcomes_and_stands_for_all_events(rate):
    y, sample = 1.0 * (np.random.default_rng(0).random(100_000) < rate), recent.Recent()
    empty = np.zeros((len(y), 0))
    sample.add(y >= 0, [y] * 5, recent.Features(empty, empty, empty))
    table = sample.latest(recent.MOST_EVENTS)
    spanned, is_rare = (
        y[int(table[0, recent.NUMBER]) - 1 :],
        table[:, recent.TARGET] == (rate < 0.5),
    )
    assert is_rare.sum() == np.sum(spanned == (rate < 0.5)) > 150
    # Of some 800 others, an independent sample's count would err by 3.5%.
    assert table[:, recent.COPIES].sum() == pytest.approx(len(spanned), rel=0.1)


def test_the_state_keeps_to_its_bound():
    pipeline = NUMBERS.pipeline(SLICES["window"], 'l1 = "auto"')
    (window,) = fitted(pipeline, events(NUMBERS, 3000)).partitions[0].windows.values()
    state = window.cells[()].learners["fit"].state
    for array in [*(share.table for share in state.shares), state.names.floats]:
        array[:] = 1  # Or they would be compressed.
    assert 0.98 < len(encode_state(state)) / pipeline.estimators["fit"].most_state_bytes() < 1


def changing(count):
    days = [events(NUMBERS._replace(effects=day // 2), count, day, day=day) for day in range(3)]
    return pd.concat(days, ignore_index=True).assign(y=lambda rows: rows.y - NUMBERS.level)


def test_a_race_shows_its_leaders_fit_and_each_candidates_recent_loss():
    rows, values = changing(700), {None: "", "1h": 'half_life = "1h"', "1d": 'half_life = "1d"'}
    found = fitted(NUMBERS.pipeline(keys='half_life = ["none", "1h", "1d"]'), rows).results()
    found, expected, fits = found.of("fit"), {}, {}
    for value, keys in values.items():
        run = Run(NUMBERS.pipeline(keys=f"{keys}\n{SCORING}"))
        losses = np.nan_to_num((scores(run, rows) - rows.y) ** 2 / 2)
        expected[value] = np.average(losses, weights=(rows.index + 2.0) ** 4)
        fits[value] = run.results().of("fit")
    listed = {own.settings["half_life"]: own.loss for own in found.race}
    assert listed == pytest.approx(expected, rel=1e-4)
    assert found.chosen == {"half_life": (best := min(expected, key=expected.get))}
    assert best is not None
    assert (found.estimates, found.packed_weights) == (
        fits[best].estimates,
        fits[best].packed_weights,
    )


@pytest.mark.slow
def test_workers_on_keyed_partitions_run_one_race():
    rows, pipeline = changing(2000), NUMBERS.pipeline(keys='half_life = "auto"')
    workers = Workers(pipeline, 2)
    for start in range(0, len(rows), 250):
        workers.learn(part := rows[start : start + 250], partitions_of(part.ad, 3))
    ours, one = (own.results().of("fit") for own in (workers, fitted(pipeline, rows)))
    assert (ours.n, ours.chosen) == (len(rows), one.chosen)
    assert [own.loss for own in ours.race] == pytest.approx([own.loss for own in one.race], rel=0.3)


def test_an_automatic_half_life_asks_for_the_events_time():
    pipeline = parse_pipeline("""
        name = "test"
        operators.ids = { type = "hashed", inputs = ["ad"], bits = 8 }
        [operators.fit]
        type = "optimizer"
        loss = "logistic"
        target = "y"
        features = ["ids"]
        half_life = "auto"
    """)
    with pytest.raises(InputError, match=r"set \[input\] time"):
        fitted(pipeline, events(CLICKS, 5))


def test_an_l1_is_chosen_where_few_of_many_dense_features_matter():
    x = np.random.default_rng(0).normal(size=(3000, 61))
    pipeline = parse_pipeline(f"""
        name = "test"
        [operators.fit]
        type = "optimizer"
        loss = "squared"
        target = "y"
        features = {[f"x{n}" for n in range(60)]}
        methods = ["dual_averaging"]
        l1 = [0, 0.05, 10]
    """)
    rows = {f"x{n}": x[:, n] for n in range(60)} | {"y": x[:, 0] + x[:, -1]}
    assert fitted(pipeline, rows).results().of("fit").chosen == {"l1": 0.05}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ('half_life = ["none", 100]', "a length of time"),
        ('half_life = "auto"\nl1 = [0, 1, 2, 3, 4, 5, 6]', "28 candidates, but the limit is 24"),
    ],
)
def test_a_race_that_cannot_be_run_is_refused(keys, problem):
    with pytest.raises(PipelineError, match=problem):
        CLICKS.pipeline(keys=keys)
