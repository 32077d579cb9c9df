"""What the service writes at 100 events a second: short runs of `scripts/experiment writes`."""

import numpy as np
import pytest
from cramjam import zstd

from experiments.fleet import CLIENTS
from experiments.writes import CASES, EVENTS_PER_SECOND, MOST_BYTES, MOST_STATE_BYTES, measure
from forked import Forked
from hushstream.operators.sealing import seal
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.engine import history
from hushstream.stream.state.records import Allowance
from hushstream.stream.state.snapshots import load_partitions, save_partition
from support import assert_same


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backlog", "library"),
    [("windows", 2400, 0), ("envelopes", 9600, 1), ("new groups", 10_000, 0)],
)
def test_all_topics_together_get_at_most_3_megabytes_a_minute(
    broker, tmp_path, name, backlog, library
):
    case = CASES[name]._replace(backlog=backlog)
    written = measure(broker, tmp_path, case, 6, CLIENTS[library], Forked)
    assert 0 < written.topics["state"] <= MOST_STATE_BYTES
    assert sum(written.topics.values()) <= MOST_BYTES


def grouped():
    fit = 'type = "optimizer"\nloss = "squared"\ntarget = "y"\nfeatures = ["x", "z"]'
    text = f'name = "t"\ninput.group_by = ["g"]\n[operators.fit]\n{fit}\nmethods = ["newton"]'
    return Run(parse_pipeline(text))


def feed(run, events, groups, draws):
    columns = {name: draws.random(events) for name in "xyz"}
    run.update(columns | {"g": (np.arange(events) % groups).astype(str)})


@pytest.mark.slow
def test_the_history_of_many_groups_costs_no_more_than_their_events_pay_for(monkeypatch):
    monkeypatch.setattr(history, "FIRST_BYTES", 0)
    run, draws, written = grouped(), np.random.default_rng(0), 0
    for _ in range(100):
        feed(run, 50, 5, draws)
        earlier = run.history.series
        run.history.add(run.results())
        changed = (own for key, own in run.history.series.items() if own is not earlier.get(key))
        written += sum(len(seal(own)) for own in changed)
    assert written <= history.BYTES_PER_EVENT * 5000
    assert all(len(own.n) > 10 and own.n[-1] > 800 for own in run.history.series.values())


def test_a_groups_small_fit_is_not_written_whole_for_each_event():
    run = grouped()
    feed(run, 500, 5, draws := np.random.default_rng(0))
    saved, written = save_partition(run, 0, Allowance()), 0
    for _ in range(100):
        feed(run, 5, 5, draws)
        earlier, saved = saved, save_partition(run, 0, Allowance())
        changes = (key + value for key, value in saved.items() if earlier.get(key) != value)
        written += len(zstd.compress(b"".join(changes)))
    assert written / 500 * 60 * EVENTS_PER_SECOND <= MOST_STATE_BYTES
    load_partitions(loaded := Run(run.pipeline), {0: saved})
    assert_same(loaded.results(), run.results())
