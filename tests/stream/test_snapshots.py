import struct

import msgspec
import numpy as np
import pytest

from hushstream.stream import Run, SnapshotError, load_pipeline, parse_pipeline
from support import CLINIC, columns, fitted, optimizer, values

PIPELINE = load_pipeline(CLINIC)


def events(n):
    random = np.random.default_rng(0)
    table = {field.name: random.random(n) for field in PIPELINE.fields}
    return table | {"hlthf": random.random(n) < 0.3, "wait_minutes": np.full(n, 31.4159)}


def saved(**options):
    run = Run(PIPELINE, **options)
    run.update(events(100))
    return run.save()


def test_a_restored_run_draws_new_noise():
    snapshot, continuations = saved(), set()
    for _ in range(3):
        run = Run.restore(PIPELINE, snapshot)
        run.update(events(5000))
        continuations.add(run.results().to_json())
        assert run.results().privacy.holds
    assert len(continuations) == 3


def test_partitions_and_privatizers_have_their_own_noise():
    twins = "".join(
        f"""operators.report{i} = {{ type = "privatizer", input = "a", epsilon = 1 }}
            operators.share{i} = {{ type = "proportion", input = "report{i}" }}\n"""
        for i in range(2)
    )
    shares = set()
    for partition in range(2):
        run = Run(parse_pipeline(f'name = "test"\n{twins}'), insecure_seed=0)
        run.update({"a": np.arange(100_000) % 2}, partition=partition)
        shares |= {result.estimates["proportion"].value for result in run.results().results}
    assert len(shares) == 4


def test_seeded_noise_voids_privacy_for_good():
    assert not Run.restore(PIPELINE, saved(insecure_seed=1)).results().privacy.holds


def test_a_snapshot_may_hold_exposed_values_but_no_sensitive_one():
    snapshot = saved()
    assert struct.pack("<d", events(100)["mdvis"][0]) in snapshot
    assert all(struct.pack(order, 31.4159) not in snapshot for order in ("<d", ">d"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda snapshot: snapshot[:-9], "cut off"),
        (lambda snapshot: b"", "cut off"),
        (lambda snapshot: snapshot[:-9] + bytes([snapshot[-9] ^ 1]) + snapshot[-8:], "checksum"),
        (lambda snapshot: msgspec.msgpack.encode({"hushstream_snapshot": 99}), "version 99"),
    ],
)
def test_a_damaged_or_newer_snapshot_is_refused(damage, message):
    with pytest.raises(SnapshotError, match=message):
        Run.restore(PIPELINE, damage(saved()))


def test_changed_settings_upstream_are_refused_by_name():
    changed = parse_pipeline(CLINIC.read_text().replace("epsilon = 1.0", "epsilon = 2.0", 1))
    with pytest.raises(SnapshotError, match=r"state of unwell is for other settings"):
        Run.restore(changed, saved())
    results = Run.restore(changed, saved(), reset=["unwell", "wait"]).results()
    assert (results.of("unwell").n, results.of("unwell").warnings) == (0, ("started_late",))
    assert results.of("wait").n == 100


def test_a_new_operator_starts_empty_and_a_dropped_one_needs_a_reset():
    added = '[operators.share]\ntype = "proportion"\ninput = "unwell_report"'
    wider = parse_pipeline(CLINIC.read_text() + added)
    run = Run.restore(wider, saved())
    run.update(events(10))
    run = Run.restore(wider, run.save())
    share, unwell = run.results().of("share"), run.results().of("unwell")
    assert (share.n, share.skipped, unwell.n) == (10, 100, 110)
    assert "started_late" in share.warnings
    with pytest.raises(SnapshotError, match="--reset share"):
        Run.restore(PIPELINE, run.save())


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "constraint", ['{ type = "simplex" }', '{ type = "l2_ball", radius = 0.9 }', ""]
)
def test_newton_keeps_its_sums_when_only_the_constraints_change(loss, constraint):
    random = np.random.default_rng(0)
    x = random.standard_normal((30_000, 3))
    y = x @ [1, 0.3, -0.2] + random.logistic(size=len(x))
    y = y if loss == "squared" else 1.0 * (y > 0)
    before, after = optimizer(3, '{ type = "nonnegative" }', loss), optimizer(3, constraint, loss)
    run = Run(before)
    run.update(columns(x[:20_000], y[:20_000]))
    run = Run.restore(after, run.save())
    run.update(columns(x[20_000:], y[20_000:]))
    expected = fitted(after, x, y).of("fit")
    for result in run.results().results:
        assert (result.n, result.warnings) == (len(x), ())
        exact = (loss, result.method) == ("squared", "newton")
        np.testing.assert_allclose(values(result), values(expected), atol=1e-9 if exact else 0.03)


def test_events_from_before_new_windows_are_told_from_those_with_no_time():
    def windowed(length):
        return parse_pipeline(f"""
            name = "p"
            input = {{ time = "t", window = "{length}" }}
            operators.share = {{ type = "proportion", input = "y" }}
        """)

    (run := Run(windowed("1h"))).update({"t": ["2024-05-01T10:00"] * 7 + [None] * 2, "y": [1] * 9})
    (found,) = Run.restore(windowed("1d"), run.save(), reset=["share"]).results().results
    assert found.skipped_by_cause == {"no_time": 2, "started_late": 7}
