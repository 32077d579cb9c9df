"""One suite for the whole table of operators, losses and constraints."""

from functools import cache
from typing import get_args

import numpy as np
import pytest
from msgspec import UNSET

from hushstream.operators.catalog import OPERATORS
from hushstream.operators.optimizers.problem.constraints import AnyConstraint
from hushstream.operators.optimizers.problem.losses import LOSSES
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.pipeline.sizes import most_record_bytes
from operator_examples import EVENTS, EXAMPLES, SAVED, events, feed, pipeline
from support import assert_same, values

every_example = pytest.mark.parametrize("name", EXAMPLES)


def seeded(name):
    return Run(pipeline(name), insecure_seed=3)


@cache
def whole(name):
    return feed(seeded(name)).results()


def test_the_examples_cover_every_table():
    settings = [keys for name in EXAMPLES for keys in pipeline(name).settings.values()]
    optimizers = [keys for keys in settings if hasattr(keys, "loss")]
    assert set(map(type, settings)) == set(OPERATORS.values())
    assert {keys.loss for keys in optimizers} == set(LOSSES)
    assert {type(c) for keys in optimizers for c in keys.constraints} == set(
        get_args(AnyConstraint)
    )


@every_example
@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.slow), 7])
def test_batching_never_shows(name, size):
    assert_same(feed(seeded(name), size=size).results(), whole(name))


@pytest.mark.slow_repeats
@every_example
def test_groups_that_learn_together_end_as_if_each_had_its_own_batches(name):
    keys = 'input.group_by = ["g"]\ninput.unit = "u"'
    grouped = parse_pipeline(f'name = "test"\n{keys}\n{EXAMPLES[name]}', SAVED)
    rows, together, apart = np.arange(EVENTS), *(Run(grouped, insecure_seed=3) for _ in range(2))
    table = events() | {"g": rows // 250 % 2, "u": np.where(rows % 7, rows % 90, None)}
    table["y"] = np.where(rows == 1300, 1e12, table["y"])  # An optimizer sets it aside.
    for run, size in (together, 750), (apart, 250):
        for start in range(0, EVENTS, size):
            run.update({field: column[start : start + size] for field, column in table.items()})
    assert_same(together.results(), apart.results())


@pytest.mark.slow_repeats
@every_example
def test_a_run_restored_after_every_event_ends_the_same(name):
    run = seeded(name)
    for event in range(EVENTS):
        saved = feed(run, event, event + 1).save()
        run = Run.restore(pipeline(name), saved, insecure_seed=3)
    assert_same(run.results(), whole(name))


@pytest.mark.slow_repeats
@every_example
def test_reading_changes_nothing(name):
    run = seeded(name)
    for start in range(0, EVENTS, 100):
        before = feed(run, start, start + 100).save()
        run.results()
        assert run.save() == before


@every_example
def test_learning_changes_no_input(name):
    table = {field: column.astype(np.float64) for field, column in events().items()}
    table["y"][1000] = table["b"][1200] = 1e12  # An optimizer sets these aside.
    for column in table.values():
        column.flags.writeable = False
    (run := seeded(name)).update(table)
    assert all(result.n > 0.9 * EVENTS for result in run.results().results)


@every_example
def test_every_event_is_used_or_skipped(name):
    missing = int(np.isnan(events()["a"]).sum())
    assert whole(name).unusable_by_field == {"a": missing}
    for result in whole(name).results:
        assert (result.n, result.skipped) == (EVENTS - missing, missing)


@pytest.mark.slow_repeats
@every_example
def test_partitions_merge_to_about_the_answer_of_one_stream(name):
    run = seeded(name)
    for partition, (start, stop) in enumerate([(0, 700), (700, 1450), (1450, EVENTS)]):
        feed(run, start, stop, partition=partition)
    for merged, single in zip(run.results().results, whole(name).results, strict=True):
        assert merged.n == single.n
        errors = values(single, "stderr")
        margin = 5 * np.nanmax(errors) if np.isfinite(errors).any() else 0.5
        size = None if single.nonzero is UNSET else 2  # Hashed weights come by their size.
        np.testing.assert_allclose(values(merged)[:size], values(single)[:size], atol=margin)


@every_example
def test_with_no_event_every_estimate_is_null(name):
    for result in Run(pipeline(name)).results().results:
        assert result.n == 0
        assert np.isnan(values(result)).all()


@pytest.mark.slow_repeats
@every_example
def test_state_stays_within_its_stated_bound(name):
    framing = 4096
    bound = sum(most_record_bytes(pipeline(name))) + framing
    run = feed(seeded(name), stop=250)
    for _ in range(20):
        assert len(run.save()) <= bound
        feed(run)
