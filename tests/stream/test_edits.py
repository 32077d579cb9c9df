"""Saved state survives ordinary edits of the pipeline file, and `check --against` says so first."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pandas as pd
import pytest
import scipy

from experiments.edits import TRUTH, events, fit_of, joined
from experiments.fleet import create_topic
from hushstream.stream import (
    HushstreamError,
    Run,
    SnapshotError,
    load_pipeline,
    parse_pipeline,
    predict,
)
from hushstream.stream.pipeline.sizes import most_record_bytes
from hushstream.stream.state.edits import edit_of, sealed_settings, settings_key
from hushstream.stream.state.records import Allowance, read_key
from hushstream.stream.state.snapshots import FRAMING_BYTES, load_partitions, save_partition
from operator_examples import EXAMPLES, SAVED, pipeline
from support import assert_adds_up, assert_same, hushstream, values
from workers import reach, step_until

NEWTON, RDA = ["newton"], ["rda"]


def feed(run, columns, partitions=1):
    for number in range(partitions):
        run.update({k: own[number::partitions] for k, own in columns.items()}, partition=number)
    return run


def after_edit(old, new, before, after=None, partitions=1):
    """As the state topic has it, so that the last few events are saved as inputs."""
    run = feed(Run(old), {key: own[:-6] for key, own in before.items()}, partitions)
    for number in run.partitions:
        save_partition(run, number, Allowance())
    feed(run, {key: own[-6:] for key, own in before.items()}, partitions)
    records = {number: save_partition(run, number, Allowance()) for number in run.partitions}
    load_partitions(run := Run(new), records)
    run = Run.restore(new, (feed(run, after, partitions) if after else run).save())
    assert_adds_up(run.results())
    return run


def first(run):
    return run.results().results[0]


def design(columns, features):
    return np.column_stack([*(columns[name] for name in features), np.ones(len(columns["y"]))])


def least_squares(columns, features, ridge=0.0, weights=None):
    """The coefficients, and their sandwich standard errors."""
    x, y = design(columns, features), columns["y"]
    weighted = x if weights is None else x * weights[:, None]
    bread = np.linalg.inv(weighted.T @ x + np.diag([len(y) * ridge] * len(features) + [0]))
    point = bread @ weighted.T @ y
    scores = weighted * (y - x @ point)[:, None]
    return point, np.sqrt(np.diag(bread @ scores.T @ scores @ bread))


def logistic(columns, features):
    x, y, point = design(columns, features), columns["y"], np.zeros(len(features) + 1)
    for _ in range(12):
        chances = scipy.special.expit(x @ point)
        covariance = np.linalg.inv((x.T * chances * (1 - chances)) @ x)
        point += covariance @ x.T @ (y - chances)
    return point, np.sqrt(np.diag(covariance))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_last_events_of_these_tests_are_saved_as_inputs(rng):
    save_partition(run := feed(Run(fit_of("abz")), events(rng, 600)), 0, Allowance())
    records = save_partition(feed(run, events(rng, 6)), 0, Allowance())
    assert "increment" in {read_key(key).kind for key in records}


@pytest.mark.parametrize("count", [100, 3000])
@pytest.mark.parametrize(
    ("old", "features", "ridge"),
    [({}, "abz", 0.3), ({"ridge": 0.3}, "abz", 0.0), ({}, "zab", 0.0), ({"l1": 0.1}, "ba", 0.0)],
)
def test_another_ridge_order_or_fewer_features_give_the_fit_of_all_events(
    rng, count, old, features, ridge
):
    before, after = events(rng, count), events(rng, 400)
    run = after_edit(fit_of("abz", **old), fit_of(features, ridge=ridge), before, after, 2)
    newton, rda = run.results().results
    point, stderr = least_squares(joined(before, after), features, ridge)
    assert (newton.n, rda.n) == (count + 400, count + 400)
    assert values(newton) == pytest.approx(point, rel=1e-7)
    assert (abs(values(rda) - point) < stderr).all()


def test_the_errors_of_a_smaller_model_allow_for_its_larger_residuals(rng):
    columns = events(rng, 5000, effect=3.0)
    found = first(after_edit(fit_of("abz"), fit_of("ab"), columns))
    stderr = least_squares(columns, "ab")[1]
    assert stderr[0] > 2 * least_squares(columns, "abz")[1][1]
    assert values(found, "stderr") == pytest.approx(stderr, rel=0.1)


def test_a_new_l1_gives_the_lasso_of_all_events(rng):
    columns = events(rng, 2000)
    found = first(after_edit(fit_of("abz"), fit_of("abz", l1=0.45), columns))
    x, point = design(columns, "abz"), values(found)
    gradient = (x.T @ (x @ point - columns["y"]) / 2000)[:-1]
    is_free = point[:-1] != 0
    assert 0 < is_free.sum() < 3
    assert gradient[is_free] == pytest.approx(-0.45 * np.sign(point[:-1])[is_free], abs=1e-5)
    assert (abs(gradient[~is_free]) < 0.45).all()


def test_a_curved_fit_without_a_feature_is_near_the_smaller_models(rng):
    columns = events(rng, 12_000, "logistic")
    run = after_edit(fit_of("abz", "logistic"), fit_of("ba", "logistic"), columns)
    point, stderr = logistic(columns, "ba")
    for found in run.results().results:
        assert (abs(values(found) - point) < stderr / 2).all()


def test_a_feature_can_be_taken_from_a_fit_that_is_too_wide_to_keep_each_blocks_hessian(rng):
    columns = events(rng, 2000) | {"v": rng.normal(size=(2000, 50))}
    wide = fit_of("abv", head="input.arrays.v = 50", methods=NEWTON)
    found = first(after_edit(wide, fit_of("ab", methods=NEWTON), columns))
    point, stderr = least_squares(columns, "ab")
    assert values(found) == pytest.approx(point)
    assert values(found, "stderr") == pytest.approx(stderr, rel=0.1)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    ("old", "new"),
    [(None, NEWTON), (None, RDA), (NEWTON, None), (RDA, None), (RDA, NEWTON), (NEWTON, RDA)],
)
def test_methods_come_and_go(rng, loss, old, new):
    before, after = events(rng, 6000, loss), events(rng, 500, loss)
    pipelines = (fit_of("abz", loss, methods=own) for own in (old, new))
    point, stderr = (logistic if loss == "logistic" else least_squares)(
        joined(before, after), "abz"
    )
    results = after_edit(*pipelines, before, after).results().results
    assert [found.method for found in results] == (new or ["newton", "rda"])
    for found in results:
        assert found.n == 6500
        assert (abs(values(found) - point) < stderr).all()
    if new != RDA:
        assert values(results[0], "stderr") == pytest.approx(stderr, rel=0.15)


@pytest.mark.parametrize(
    ("old", "new"), [(None, "10m"), ("1h", "10m"), ("10m", "1h"), ("10m", None)]
)
def test_a_half_life_by_time_applies_from_the_edit_on(rng, old, new):
    before, after = events(rng, 1500), events(rng, 1500, start=1500, effect=-0.5)
    found = first(after_edit(*(fit_of("abz", half_life=own) for own in (old, new)), before, after))
    then, now = ({"10m": 600, "1h": 3600, None: np.inf}[own] for own in (old, new))
    ages = before["t"][-1] - np.append(before["t"], after["t"])
    weights = np.exp2(-ages / np.where(ages > 0, then, now))
    assert found.n == 3000
    point = least_squares(joined(before, after), "abz", weights=weights)[0]
    # Events that had no time take that of the third one since, and so weigh 0.3% more.
    assert values(found) == pytest.approx(point, rel=1e-7 if old else 0.01)


@pytest.mark.parametrize(("old", "new"), [(None, 100), ("1h", 100), (5000, 100), (100, None)])
def test_a_half_life_in_events_applies_from_the_edit_on(rng, old, new):
    before, after = events(rng, 3000), events(rng, 1200, start=3000, effect=-0.5)
    pipelines = [fit_of("abz", half_life=own) for own in (old, new)]
    at_once = first(after_edit(*pipelines, before))
    assert values(at_once) == pytest.approx(values(first(feed(Run(pipelines[0]), before))))
    found = first(after_edit(*pipelines, before, after))
    # What remains of the earlier events is 100 / ln 2 of them, halved 12 times or not at all.
    share = 0.0 if new else 144 / (144 + 1200)
    effect = found.estimates["z"]
    assert found.n == 4200
    assert abs(effect.value - (-0.5 + 1.3 * share)) < 3 * effect.stderr


def test_a_new_feature_is_not_taken_to_have_been_0(rng):
    """The answer is Gourieroux and Monfort's (1981), of least squares with a missing regressor."""
    before, after = events(rng, 8000), events(rng, 1500)
    found = first(after_edit(fit_of("ab"), fit_of("azb"), before, after, partitions=2))
    alone, errors = least_squares(after, "abz")
    x_old, x_new = design(before, "ab"), design(after, "ab")
    on_old = np.linalg.lstsq(x_new, after["z"])[0]
    noise = np.var(after["y"] - design(after, "abz") @ alone)
    left_out = alone[2] ** 2 * np.var(after["z"] - x_new @ on_old)
    old, new = np.linalg.inv(x_old.T @ x_old), np.linalg.inv(x_new.T @ x_new)
    gain = noise * new @ np.linalg.inv((noise + left_out) * (old + new))
    gap = least_squares(before, "ab")[0] - least_squares(after, "ab")[0]
    expected = alone[:2] + (gain @ gap)[:2]
    variances = errors[:2] ** 2 - noise * np.diag(gain @ new)[:2]

    a, z, b, _ = found.estimates.values()
    assert (found.n, found.warnings) == (9500, ())
    assert z.value == pytest.approx(alone[2], rel=1e-5)
    assert z.stderr == pytest.approx(errors[2], rel=0.05)
    assert [a.stderr, b.stderr] == pytest.approx(np.sqrt(variances), rel=0.1)
    assert (abs(np.array([a.value, b.value]) - expected) < np.sqrt(variances) / 4).all()
    assert b.stderr < 0.8 * errors[1]


@pytest.mark.parametrize("methods", [NEWTON, RDA])
def test_until_a_new_feature_has_enough_events_the_smaller_model_is_shown(rng, methods):
    before, after = events(rng, 3000), events(rng, 30)
    pipelines = (fit_of(own, methods=methods) for own in ("ab", "abz"))
    found = first(after_edit(*pipelines, before, after))
    point, stderr = least_squares(joined(before, after), "ab")
    assert (found.n, found.warnings, found.estimates["z"].value) == (3030, ("undetermined",), 0)
    assert (abs(np.delete(values(found), 2) - point) < stderr * (methods == RDA or 1e-6)).all()
    assert np.isnan(values(found, "stderr")).all()


def test_intervals_hold_where_the_new_feature_went_otherwise_before(rng):
    before, after = events(rng, 20_000, tie=-0.6), events(rng, 1000)
    found = first(after_edit(fit_of("ab"), fit_of("abz"), before, after))
    assert ((values(found, "lower") < TRUTH) & (values(found, "upper") > TRUTH)).all()
    assert (abs(values(found) - TRUTH) < 2 * values(found, "stderr")).all()


def test_a_useless_feature_does_not_make_a_drifting_fit_forget(rng):
    before, after = events(rng, 9000, effect=0.0), events(rng, 1000, effect=0.0)
    after["y"] += after["a"]
    found = first(after_edit(fit_of("ab"), fit_of("abz"), before, after))
    # Forgetting would move it by 0.9. The noise of z's coefficient moves it by about 0.03.
    assert found.estimates["a"].value == pytest.approx(0.6, abs=0.12)


def test_features_can_be_added_one_after_another_and_taken_back(rng):
    parts = [events(rng, count) for count in (4000, 2000, 1000)]
    run = after_edit(fit_of("a"), fit_of("ab"), *parts[:2])
    valid = "input.valid.z = [90, 110]"  # Which the earlier events must not be held to.
    run = feed(Run.restore(fit_of("abz", head=valid), run.save()), parts[2])
    stderr = values(found := first(run), "stderr")
    assert found.n == 7000
    assert (abs(values(found) - TRUTH) < 3 * stderr).all()
    assert stderr[1] < 0.9 * least_squares(parts[2], "abz")[1][1]
    newton, rda = Run.restore(fit_of("a"), run.save()).results().results
    point, stderr = least_squares(joined(*parts), "a")
    assert values(newton) == pytest.approx(point)
    assert (abs(values(rda) - point) < stderr).all()


def with_categories(*categories):
    head = f'operators.c = {{ type = "one_hot", input = "k", categories = {[*categories]} }}'
    return fit_of("ac", head=head, methods=NEWTON)


def by_category(rng, count, kinds):
    k, a = rng.choice([*kinds], count), rng.normal(size=count)
    columns = {kind: 1.0 * (k == kind) for kind in "pqr"}
    return columns | {"k": k, "a": a, "y": a + design(columns | {"y": a}, "pqr") @ [1, 2, 3, 0]}


def noisy(rng, columns):
    return columns | {"y": columns["y"] + rng.normal(size=len(columns["y"]))}


def test_a_removed_category_joins_the_baseline(rng):
    columns = noisy(rng, by_category(rng, 2000, "pqrs"))
    found = first(after_edit(with_categories(*"pqr"), with_categories(*"rp"), columns))
    assert values(found) == pytest.approx(least_squares(columns, "arp")[0])


@pytest.mark.parametrize("earlier", ["pqs", "pqrs"])
def test_a_new_category_may_or_may_not_have_been_in_the_baseline(rng, earlier):
    before, after = (noisy(rng, by_category(rng, *own)) for own in [(8000, earlier), (600, "pqrs")])
    found = first(after_edit(with_categories(*"pq"), with_categories(*"prq"), before, after))
    stderr = values(found, "stderr")
    assert (abs(values(found) - [1, 1, 3, 2, 0]) < 3 * stderr).all()
    assert stderr[0] < 0.9 * least_squares(after, "aprq")[1][0]


def sparse(features="ab", inputs="k", bits=10, **keys):
    head = f'operators.h = {{ type = "hashed", inputs = {[*inputs]}, bits = {bits} }}'
    return fit_of(f"h{features}", head=head, **keys)


def with_ids(rng, count, **keys):
    columns, k = events(rng, count, **keys), rng.integers(4, size=count)
    m = rng.integers(2, size=count)
    return columns | {"k": k, "m": m, "y": columns["y"] + (k == 1) + 2 * m}


def weights(found, *names):
    return np.array([found.estimates[name].value for name in names])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"features": "ba"}),
        ({}, {"inputs": "mk"}),
        ({}, {"half_life": "1h"}),
        ({"half_life": "1h"}, {}),
        ({"half_life": "1d"}, {"half_life": "1h"}),
        ({}, {"l1": [0, 0.001]}),
        ({"l1": [0, 0.001]}, {"l1": [0, 0.01, 0.001]}),
    ],
)
def test_a_sparse_fit_keeps_its_weights(rng, old, new):
    before, names = with_ids(rng, 4000), ["intercept", "a", "b", "k=1"]
    was = first(after_edit(sparse(**old), sparse(**old), before, partitions=2))
    run = after_edit(sparse(**old), sparse(**new), before, partitions=2)
    assert weights(first(run), *names) == pytest.approx(weights(was, *names), abs=0.02)
    found = first(feed(run, with_ids(rng, 20, start=4000)))  # The other partition stays idle.
    assert found.n == 4020
    assert weights(found, *names[1:]) == pytest.approx(weights(was, *names[1:]), abs=0.1)


def test_a_sparse_fit_may_lose_its_half_life_and_get_it_back(rng):
    run = after_edit(sparse(half_life="1h"), sparse(), with_ids(rng, 2000), partitions=2)
    was, run = first(run), Run.restore(sparse(half_life="1h"), run.save())
    found = first(feed(run, with_ids(rng, 20, start=2000), 2))
    assert weights(found, "a", "k=1") == pytest.approx(weights(was, "a", "k=1"), abs=0.1)


def test_a_sparse_fit_takes_a_new_penalty_and_forgets_by_a_new_half_life(rng):
    before = with_ids(rng, 4000)
    assert first(after_edit(sparse(), sparse(l1=100.0), before)).nonzero == 0
    after = with_ids(rng, 4000, start=4000, effect=-0.8)
    after["t"][0] = 0.0  # A wrong first time must not make the earlier events ancient.
    early = first(
        after_edit(
            sparse("abz"),
            sparse("abz", half_life="10m"),
            before,
            {k: v[:9] for k, v in after.items()},
        )
    )
    late = first(after_edit(sparse("abz"), sparse("abz", half_life="10m"), before, after, 2))
    assert [own.estimates["z"].value for own in (early, late)] == pytest.approx(
        [0.8, -0.8], abs=0.3
    )


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_sparse_fit_learns_a_new_feature_whose_mean_is_far_from_0(rng, partitions):
    before, after = with_ids(rng, 10_000), with_ids(rng, 3000)
    run = after_edit(sparse("ab", "km"), sparse("azb", "km"), before, partitions=partitions)
    for start in range(0, 3000, 300):
        feed(run, {key: own[start : start + 300] for key, own in after.items()}, partitions)
    found, coming = first(run), with_ids(rng, 2000)
    assert found.n == 13_000
    errors = predict(run.pipeline, run.results(), coming)["fit"] - coming["y"]
    # The noise is 1, to which leaving z out adds 0.31.
    assert np.mean(errors**2) < 1.12


def test_a_sparse_fit_can_lose_a_feature_and_a_hashed_input(rng):
    before = with_ids(rng, 4000)
    was = first(after_edit(sparse("abz", "mk"), sparse("abz", "mk"), before))
    found = first(after_edit(sparse("abz", "mk"), sparse("ab", "k"), before))
    assert {"z", "m=1"} <= was.estimates.keys() - found.estimates.keys()
    assert weights(found, "a", "k=1") == pytest.approx(weights(was, "a", "k=1"))
    level = was.estimates["intercept"].value + 100 * was.estimates["z"].value
    assert found.estimates["intercept"].value == pytest.approx(level, abs=0.05)


def sliced(keys, estimator='{ type = "proportion", input = "p" }'):
    return parse_pipeline(f'name = "p"\ninput = {{ {keys} }}\noperators.e = {estimator}')


def by_group(run):
    return {own.group.get("k"): own for own in run.results().results}


def test_a_declared_group_begins_and_its_earlier_events_stay_in_other(rng):
    before, after = by_category(rng, 300, "pqr"), by_category(rng, 300, "pqr")
    pipelines = (sliced(f"group_by.k = {own}") for own in (["p"], ["q", "p"]))
    found, both = by_group(after_edit(*pipelines, before, after)), joined(before, after)
    counts = both["p"].sum(), after["q"].sum(), before["q"].sum() + both["r"].sum()
    assert (found["p"].n, found["q"].n, found["other"].n) == counts


@pytest.mark.parametrize("fits", [False, True])
def test_a_new_total_has_the_earlier_events_and_can_be_taken_back(rng, fits):
    before, after = (noisy(rng, by_category(rng, 900, "pqr")) for _ in range(2))
    fit = '{ type = "optimizer", loss = "squared", target = "y", features = ["a"] }'
    old, new = (sliced(f'group_by = ["k"]{own}', *[fit] * fits) for own in ("", ", total = true"))
    run, both = after_edit(old, new, before, after, 2), joined(before, after)
    total = next(own for own in run.results().results if not own.group)
    assert (total.n, total.skipped) == (1800, 0)
    assert values(total) == pytest.approx(least_squares(both, "a")[0] if fits else both["p"].mean())
    without = feed(feed(Run(old), before, 2), after, 2).results()
    assert_same(Run.restore(old, run.save()).results(), without, 1e-6)


def test_a_new_where_applies_to_later_events(rng):
    before, after = by_category(rng, 300, "pq"), by_category(rng, 300, "pq")
    results = after_edit(sliced(""), sliced('where.k = "p"'), before, after).results()
    kept = np.append(before["p"], after["p"][after["k"] == "p"])
    assert (results.of("e").n, results.filtered) == (len(kept), 600 - len(kept))
    assert values(results.of("e")) == pytest.approx([kept.mean()])


def test_the_saved_settings_of_every_operator_tell_what_it_was():
    for name, text in EXAMPLES.items():
        old = pipeline(name)
        new = parse_pipeline(f'name = "test"\ninput.where.kept = 1\n{text}', SAVED)
        edit = edit_of(new, {settings_key(0): sealed_settings(old)}, 0)
        effects = {edit.effect(*own).action for own in old.fingerprints.states.items()}
        assert effects == {"migrates"}, name


def histogram(*categories, keys=""):
    return parse_pipeline(f"""
        name = "p"
        input = {{ {keys} }}
        [operators.report]
        type = "privatizer"
        input = "k"
        epsilon = 1
        categories = {[*categories]}
        [operators.shares]
        type = "histogram"
        input = "report"
    """)


def test_an_appended_category_can_be_taken_back_and_another_appended(rng):
    shares, run = {"p": 0.4, "q": 0.3, "r": 0.2, "s": 0.1}, None
    for seed, listed in enumerate(["pq", "pqrtuvwxyz", "pq", "pqs"]):
        edited, saved = histogram(*listed), run and run.save()
        run = Run.restore(edited, saved or Run(edited).save(), insecure_seed=seed)
        run.update({"k": rng.choice([*shares], 20_000, p=[*shares.values()])})
        found = run.results().of("shares")
        truth = [shares.get(own, 0) for own in listed]
        assert found.n == 20_000 * (seed + 1)
        stderr = values(found, "stderr")
        assert (abs(values(found) - [*truth, 1 - sum(truth)]) < 3.5 * stderr).all()
    assert stderr[0] < 0.7 * stderr[2]


def test_after_categories_are_taken_back_other_waits_for_enough_people():
    keys = 'group_by = ["g"], min_group_size = 20, unit = "u"'

    def answers(people):
        return {"k": ["p"] * 200, "g": ["a"] * 200, "u": np.arange(200) % people}

    run = after_edit(*(histogram(*own, keys=keys) for own in ("pqr", "pq")), answers(200))
    for people, is_shown in [(3, False), (100, True)]:
        found = first(feed(run, answers(people)))
        assert found.estimates["q"].value is not None
        assert (found.estimates["other"].value is not None) == is_shown


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (fit_of("ab"), fit_of("ab", "huber")),
        (fit_of("ab"), fit_of("ab", target="z")),
        (fit_of("ab"), fit_of("ab", weight="z")),
        (fit_of("ab"), fit_of("ab", l1=0.1, methods=["dual_averaging"])),
        (sparse(), sparse(bits=11)),
        (fit_of("ab"), sparse()),
        (sliced('where.k = "p"'), sliced('where.k = "q"')),
        (sliced('group_by.k = ["p", "q"]'), sliced('group_by.k = ["p"]')),
        (sliced(""), sliced('group_by = ["k"], total = true')),
        (histogram(*"pqr"), histogram(*"pr")),
    ],
)
def test_a_change_of_meaning_needs_a_reset(rng, old, new):
    run = feed(Run(old), events(rng, 50) | {"k": ["p"] * 50, "p": [1] * 50})
    with pytest.raises(SnapshotError, match="--reset"):
        Run.restore(new, run.save())


@pytest.mark.parametrize("release", ["snapshot-1", "snapshot-2"])
def test_a_released_state_can_be_edited_once_it_is_saved_again(release):
    saved = msgspec.msgpack.decode(gzip.decompress((SAVED / release / "linear.gz").read_bytes()))
    old, new = (parse_pipeline(saved["pipeline"] + own, SAVED) for own in ("", "\nridge = 1e-12"))
    with pytest.raises(SnapshotError, match="--reset"):
        Run.restore(new, saved["snapshot"])
    run = Run.restore(old, saved["snapshot"])
    found = first(Run.restore(new, run.save()))
    assert found.n == first(run).n
    assert values(found) == pytest.approx(values(first(run)), abs=1e-6)


OPERATORS = """
[operators.fit]
type = "optimizer"
loss = "squared"
target = "y"
features = ["a", "b"]
[operators.level]
type = "proportion"
input = "bit"
[operators.spread]
type = "proportion"
input = "a"
"""
EDITED = OPERATORS.replace('["a", "b"]', '["a", "z", "b"]\nmethods = ["newton"]')


def test_check_says_what_loading_then_does(rng, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = EDITED.replace(
        'input = "a"', 'input = "b"\n[operators.more]\ntype = "proportion"\ninput = "z"'
    )
    old, new = tmp_path / "old.toml", tmp_path / "new.toml"
    old.write_text(f'name = "p"{OPERATORS}')
    new.write_text(f'name = "p"{text}')
    said = " ".join(hushstream("check", new, "--against", old).stdout.split())
    assert "fit migrates `methods` changes; it gains z level keeps" in said
    assert "spread restarts `input` changes" in said
    assert "more starts" in said
    assert said.endswith("it needs --reset spread")
    saved = feed(Run(parse_pipeline(old.read_text())), events(rng, 50) | {"bit": [1] * 50}).save()
    run = Run.restore(parse_pipeline(new.read_text()), saved, reset=["spread"])
    assert [found.n for found in run.results().results] == [50, 50, 0, 0]
    assert "needs no reset" in hushstream("check", old, "--against", old).stdout


def test_a_checkpoint_resumes_with_a_new_feature_and_still_checks_the_old_ones(rng, tmp_path):
    def replay(text, columns, status=0):
        text = text.partition("[operators.level]")[0]
        (path := tmp_path / "p.toml").write_text(f'name = "p"{text}')
        pd.DataFrame(columns).to_csv(rows := tmp_path / "rows.csv", index=False)
        options = "--json", "--checkpoint", tmp_path / "saved"
        return hushstream("replay", path, rows, *options, status=status)

    both = joined(before := events(rng, 500), after := events(rng, 300))
    replay(OPERATORS, before)
    assert "values of 'b' differ" in replay(EDITED, both | {"b": -both["b"]}, status=1).stderr
    fit = json.loads(replay(EDITED, both).stdout)["results"][0]
    assert fit["n"] == 800
    effect = least_squares(after, "abz")[0][2]
    assert fit["estimates"]["z"]["value"] == pytest.approx(effect, rel=1e-4)


def send(topic, columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for partition in (0, 1):
        topic.send([json.dumps(row | {"bit": 1}).encode() for row in rows[partition::2]], partition)


@pytest.mark.slow
def test_an_edit_that_outgrows_the_state_topic_is_refused_and_changes_nothing(rng, start, topic):
    path = topic.pipeline(text=OPERATORS.replace('["a", "b"]', '["a", "z", "b"]'))
    room = max(most_record_bytes(load_pipeline(path))) + FRAMING_BYTES
    configs = {"cleanup.policy": "compact", "max.message.bytes": str(room)}
    create_topic(topic.broker, topic.state, 1, **configs)
    text = path.read_text()
    send(topic, events(rng, 2000))
    reach(2000, worker := start(topic.pipeline(text=OPERATORS)))
    worker.close()
    path.write_text(text)
    with pytest.raises(HushstreamError, match=r"needs max\.message\.bytes"):
        step_until(lambda: False, worker := start(path))
    worker.close()
    fit = reach(2000, start(topic.pipeline(text=OPERATORS)))["results"][0]
    assert (fit["n"], fit["warnings"]) == (2000, [])


@pytest.mark.slow
def test_a_service_is_edited_and_counts_each_event_once(rng, start, topic, caplog):
    caplog.set_level("INFO", "hushstream")
    parts = [events(rng, count) for count in (2000, 20, 1000)]
    worker = start(topic.pipeline(text=OPERATORS))
    for total, part in [(2000, parts[0]), (2020, parts[1])]:  # The last are saved as inputs.
        send(topic, part)
        reach(total, worker)
    with ThreadPoolExecutor() as pool:  # Two files must not take turns with one state.
        rival = pool.submit(start, topic.pipeline(text=EDITED))
        step_until(lambda: "waiting to take over" in caplog.text, worker)
        send(topic, late := events(rng, 20))
        step_until(rival.done, worker)
    with pytest.raises(HushstreamError, match="running with a different pipeline file"):
        rival.result()
    reach(2040, worker)
    worker.close()

    send(topic, parts[2])
    reach(3040, worker := start(path := topic.pipeline(text=EDITED)))
    worker.close()
    fit, level, _ = reach(3040, worker := start(path))["results"]
    worker.close()
    assert (fit["n"], fit["skipped"], level["n"]) == (3040, 0, 3040)
    effect = least_squares(parts[2], "abz")[0][2]
    assert fit["estimates"]["z"]["value"] == pytest.approx(effect, rel=1e-5)
    fit = reach(3040, start(topic.pipeline(text=OPERATORS)))["results"][0]
    point = least_squares(joined(*parts, late), "ab")[0]
    assert [own["value"] for own in fit["estimates"].values()] == pytest.approx(point)
