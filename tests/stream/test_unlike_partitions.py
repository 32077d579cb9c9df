"""Partitions that hold different kinds of events, as in a topic that is keyed by a field."""

import json
import re

import numpy as np
import pytest
from scipy import signal

from experiments import keyed_plans as keyed
from hushstream.operators import OnlineOptimizer
from hushstream.operators.protocols import View
from hushstream.stream import Run, parse_pipeline, replay
from hushstream.stream.client import Client
from hushstream.stream.engine.cell import Cell
from hushstream.stream.files.recording import Entry, write_recording
from support import assert_same
from workers import reach, step_until

APART, EVENTS = keyed.TOPICS["2, 3 apart"], 12_000
# Half an interval, in least standard errors. It is about 9 for `quantile` on one partition.
NARROW = 20


def steered(kind, family):
    return parse_pipeline(f"""
        name = "test"
        operators.bit = {{ type = "score_binarizer", input = "v", {family} }}
        operators.report = {{ type = "privatizer", input = "bit", epsilon = 2 }}
        operators.centre = {{ type = "{kind}", input = "report" }}
    """)


def centre_of(pipeline, partitions, order=keyed.abreast):
    order(run := Run(pipeline, insecure_seed=0), partitions)
    return run.results().of("centre")


def apart(events=EVENTS):
    random = np.random.default_rng(0)
    return [random.normal(mean, 1, int(share * events)) for share, mean in zip(*APART, strict=True)]


def assert_whole(found, widest=NARROW, events=EVENTS):
    (estimate,), least = found.estimates.values(), APART.least_error(events)
    assert (found.n, found.warnings) == (events, ())
    assert estimate.lower < APART.median() < estimate.upper
    assert estimate.width / 2 < widest * least
    # Four deviations, where the error is an eighth of half the interval.
    assert abs(estimate.value - APART.median()) < widest / 2 * least


@pytest.mark.slow_repeats
@pytest.mark.parametrize("kind", keyed.FAMILIES)
@pytest.mark.parametrize(
    ("order", "widest"),
    [
        ("abreast", NARROW),
        ("at one speed", NARROW),
        ("in turn", 2 * NARROW),
        ("unannounced", np.inf),
    ],
)
def test_keyed_partitions_give_the_whole_streams_answer_in_any_order(kind, order, widest):
    assert_whole(centre_of(keyed.pipeline(kind), apart(), keyed.ORDERS[order]), widest)


@pytest.mark.parametrize("kind", keyed.FAMILIES)
def test_states_that_each_steered_alone_are_read_as_a_mixture(kind, monkeypatch):
    """As an earlier release saved them. Later events then narrow the interval."""
    with monkeypatch.context() as patch:
        patch.setattr(Cell, "view", lambda *_: View())
        keyed.unannounced(run := Run(keyed.pipeline(kind), insecure_seed=0), apart(4000))
    run = Run.restore(run.pipeline, run.save(), insecure_seed=0)
    (estimate,) = run.results().of("centre").estimates.values()
    assert estimate.lower < APART.median() < estimate.upper
    keyed.abreast(run, apart(EVENTS - 4000))
    assert_whole(run.results().of("centre"), 2 * NARROW)


def test_many_small_partitions_are_not_overlooked():
    random = np.random.default_rng(0)
    partitions = [random.normal(0, 1, 1050), *random.normal(3, 1, (11, 35))]
    found = centre_of(keyed.pipeline("private_mle"), partitions, keyed.unannounced)
    estimate = found.estimates["location"]
    assert estimate.lower < np.median(np.concatenate(partitions)) < estimate.upper


def test_a_tied_median_of_unlike_partitions_is_found():
    random = np.random.default_rng(0)
    # F jumps from 0.44 to 0.58 at -1, which is 15 standard errors or more on each side.
    young, old = random.integers(-6, 1, 16_500), random.integers(-1, 6, 10_500)
    estimate = centre_of(keyed.pipeline("quantile"), [young, old]).estimates["quantile"]
    assert -2 < estimate.lower <= np.median(np.append(young, old)) == -1 <= estimate.upper < 0


def test_counts_that_are_keyed_by_their_value_give_the_familys_rate():
    counts = np.random.default_rng(0).poisson(4.5, EVENTS)
    pipeline = steered("private_mle", 'family = "poisson", parameter_range = [0.01, 1000]')
    estimate = centre_of(pipeline, [counts[counts % 2 == 0], counts[counts % 2 == 1]]).estimates[
        "rate"
    ]
    assert 4 < estimate.lower < 4.5 < estimate.upper < 5


def test_dependence_still_widens_the_interval_of_a_mixture():
    random = np.random.default_rng(0)
    series = signal.lfilter([0.1], [1, -0.995], random.standard_normal(EVENTS))
    found = centre_of(keyed.pipeline("quantile"), [series[::2], series[1::2] + 2])
    assert "dependent" in found.warnings
    assert found.estimates["quantile"].lower < 1 < found.estimates["quantile"].upper


@pytest.mark.parametrize("kind", keyed.FAMILIES)
def test_like_partitions_are_as_narrow_as_one(kind):
    values = np.random.default_rng(0).standard_normal((4, 3000))
    four, one = (centre_of(keyed.pipeline(kind), [*own]) for own in (values, values.reshape(1, -1)))
    assert four.warnings == ()
    (ours,), (theirs,) = four.estimates.values(), one.estimates.values()
    assert ours.stderr == pytest.approx(theirs.stderr, rel=0.5)
    assert ours.width < 1.5 * theirs.width


def test_unlike_partitions_that_follow_one_plan_add_up():
    run, random = Run(pipeline := keyed.pipeline("quantile")), np.random.default_rng(0)
    client = Client(pipeline, insecure_seed=0)
    for size in np.geomspace(20, 600, 20).astype(int):
        client.follow(run.plan())
        for partition, mean in enumerate([0, 2]):
            reports = [client.report({"v": v}, {}) for v in random.normal(mean, 1, size).tolist()]
            run.receive(reports, partition=partition)
    assert run.results().of("centre").estimates["quantile"].value == pytest.approx(1, abs=0.15)


def messages(values):
    return [json.dumps({"v": value}).encode() for value in values.tolist()]


def test_a_recording_that_has_one_partition_after_another_is_read_abreast(tmp_path):
    with (path := tmp_path / "topic.jsonl").open("wb") as file:
        parts = enumerate(map(messages, apart()))
        entries = (Entry.of(n, at, 0, own) for n, part in parts for at, own in enumerate(part))
        write_recording(file, "topic", entries)
    first, second = (
        replay(keyed.pipeline("quantile"), path, insecure_seed=0, batch_size=size)
        for size in (None, 100)
    )
    assert_whole(first.of("centre"))
    assert_same(json.loads(first.to_json()), json.loads(second.to_json()))


@pytest.mark.slow
def test_two_workers_on_a_keyed_backlog_give_the_whole_streams_answer(topic, start):
    operators = "".join(
        f"""[operators.bit{n}]\ntype = "score_binarizer"\ninput = "v"\n{keys}
        [operators.report{n}]\ntype = "privatizer"\ninput = "bit{n}"\nepsilon = {keyed.EPSILON}
        [operators.{kind}]\ntype = "{kind}"\ninput = "report{n}"
        """
        for n, (kind, family) in enumerate(keyed.FAMILIES.items())
        for keys in [re.sub(", (?=[a-z])", "\n", family)]
    )
    workers = [start(topic.pipeline(text=operators)) for _ in range(2)]
    step_until(lambda: all(w.owned and len(w.owned.offsets) == 1 for w in workers), *workers)
    for number, values in enumerate(apart(events := 2 * EVENTS)):
        topic.send(messages(values), partition=number)
    reach(events, *workers)
    for kind in keyed.FAMILIES:
        assert_whole(workers[0].status.results.of(kind), 2 * NARROW, events)


def merged(slopes, means=(0, 0), **keys):
    random, optimizers = np.random.default_rng(0), []
    for size, slope, mean in zip([18_000, 2000], slopes, means, strict=True):
        x = random.normal(mean, 1, (size, 1))
        optimizers.append(OnlineOptimizer(["x"], methods=["newton"], **keys))
        optimizers[-1].update(x, slope * x[:, 0] + random.standard_normal(size))
    optimizers[0].merge(optimizers[1])
    return optimizers[0].result()


@pytest.mark.slow
@pytest.mark.parametrize("half_life", [30, 300])
def test_a_half_life_over_unlike_partitions_is_in_doubt(half_life):
    found = merged([1, 3], half_life=half_life)
    assert (found.status, "heterogeneous" in found.warnings) == ("doubtful", True)


def test_partitions_may_differ_in_their_features_or_if_nothing_is_forgotten():
    assert merged([1, 1], means=[0, 3], half_life=300).status == "tracking"
    found = merged([1, 2])
    assert "heterogeneous" not in found.warnings
    assert found.estimates["x"].value == pytest.approx(1.1, abs=0.03)
