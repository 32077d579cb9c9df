"""What an estimator sees of the other partitions, and how its state is saved when it does."""

from pathlib import Path

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field, Settings
from hushstream.operators.findings import Estimate, Finding
from hushstream.operators.protocols import SharesView
from hushstream.stream import Pipeline, Run, parse_pipeline
from hushstream.stream.state import snapshots
from hushstream.stream.state.records import Allowance, read_key


class Seen(Struct):
    table: Floats
    n: int = 0
    live: tuple[int, ...] = ()
    stale: tuple[int, ...] = ()


class Watcher(SharesView[Seen]):
    """Notes the others' counts, and so has a state that its inputs do not determine."""

    state_type, inputs = Seen, (Field("x", "number"),)

    def describe(self):
        return "watcher"

    def most_state_bytes(self):
        return 2**16

    def start(self):
        return Seen(np.zeros(4096))

    def update(self, state, columns):
        state.n += len(columns[0].values)

    def update_in_view(self, state, columns, view):
        state.live, state.stale = (tuple(s.n for s in own) for own in (view.live, view.stale))
        state.table[columns[0].values.astype(int)] += 1 + sum(s.n for s in view.states)
        self.update(state, columns)

    def summarise(self, columns):
        return np.array([len(columns[0].values), columns[0].values.sum()])

    def read(self, states):
        return [Finding(n=sum(s.n for s in states), estimates={"x": Estimate()})]


class WatcherSettings(Settings, frozen=True, tag="watcher"):
    def build(self, wiring):
        return Watcher()


def plain(keys=""):
    return parse_pipeline(f"""
        name = "test"
        input = {{ {keys} }}
        operators.fit = {{ type = "optimizer", loss = "squared", target = "y", features = ["x"] }}
    """)


def watching(keys=""):
    return Pipeline("test", {"watcher": WatcherSettings()}, plain(keys).input, None, Path())


def states(run, partition):
    return {c.place: c.learners["watcher"].state for c in run.partitions[partition].cells()}


def test_it_sees_its_own_group_and_window_live_in_its_run_and_stale_in_others():
    pipeline = watching('group_by = ["g"], time = "t", window = "1d"')
    ours, theirs = Run(pipeline), Run(pipeline)

    def send(run, partition, count, group="a", day=0):
        events = {"x": [1] * count, "g": [group] * count, "t": [1.7e9 + 86400 * day] * count}
        run.update(events, partition=partition)

    for run, partition, count in (ours, 1, 10), (theirs, 2, 20):
        send(run, partition, count)
        send(run, partition, count + 1, group="b")
        send(run, partition, count + 2, day=1)
    snapshots.share_committed(ours, {2: snapshots.save_partition(theirs, 2)})
    send(theirs, 2, 5)
    for slicing in {}, {"group": "b"}, {"group": "c"}, {"day": 1}:
        send(ours, 0, 1, **slicing)
    seen = [(s.live, s.stale) for place, s in states(ours, 0).items() if place.group]
    assert seen == [((10,), (20,)), ((11,), (21,)), ((), ()), ((12,), (22,))]
    assert ours.results().events == 33 + 4


def test_a_state_that_depends_on_the_view_loads_as_it_was_committed():
    run, random, kinds = Run(pipeline := watching()), np.random.default_rng(0), []
    for _ in range(40):
        for number in range(2):
            run.update({"x": random.integers(4096, size=100)}, partition=number)
        records = snapshots.save_partition(run, 0, Allowance())
        kinds.append([read_key(key).kind for key in records].count("changes"))
        snapshots.load_partitions(loaded := Run(pipeline), {0: records})
        (ours,), (theirs,) = states(run, 0).values(), states(loaded, 0).values()
        np.testing.assert_array_equal(ours.table, theirs.table)
        assert (ours.n, ours.live) == (theirs.n, theirs.live)
    assert max(kinds) > 5
    assert kinds.count(0) > 1  # It is saved whole again once its changes outweigh it.


def test_other_workers_states_are_left_alone_where_no_estimator_looks():
    snapshots.share_committed(run := Run(plain()), {1: {b"not": b"a snapshot"}})
    run.update({"x": [1, 2], "y": [3, 4]})
    assert not run.shared.committed
