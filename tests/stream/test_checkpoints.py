import json
import os
import shutil
import signal
from functools import partial

import pytest

from hushstream.operators.sealing import seal, unseal
from hushstream.stream import Run, load_pipeline
from hushstream.stream.state.snapshots import SnapshotFile
from operator_examples import SAVED
from support import CLINIC, assert_same, hushstream, results_after, service_process

SEEDED = ("--insecure-seed", 1)


@pytest.fixture
def events(clinic_csv, tmp_path):
    lines = clinic_csv.read_text().splitlines(keepends=True)[:6001]
    lines[100::500] = ["ragged\n"] * len(lines[100::500])
    (path := tmp_path / "events.csv").write_text("".join(lines))
    return path


def replay(*arguments, status=0):
    return hushstream("replay", CLINIC, *arguments, "--json", status=status)


@pytest.mark.slow
@pytest.mark.parametrize("order", [(), ("--shuffle", "--seed", 3)])
def test_a_replay_that_is_killed_and_interrupted_ends_like_an_undisturbed_one(events, order):
    saved, rejects = events.with_name("saved"), events.with_name("rejects")
    arguments, shown = (events, *SEEDED, *order, "--checkpoint", saved), 0
    for ending in (signal.SIGKILL, signal.SIGINT):
        with service_process("replay", CLINIC, *arguments, "--events-per-second", 500) as (
            process,
            url,
        ):
            shown = results_after(url, shown + 100)["events"]
            process.send_signal(ending)
            assert process.wait(10) == (1 if ending == signal.SIGINT else -ending)
        kept = Run.restore(load_pipeline(CLINIC), saved.read_bytes()).results().events
        assert shown <= kept < 6000
    done = replay(*arguments, "--batch-size", 77, "--rejects", rejects)
    assert f"resuming after {kept:,} events" in done.stderr
    assert_same(json.loads(done.stdout), json.loads(replay(events, *SEEDED, *order).stdout))
    assert len(rejects.read_text().splitlines()) == 12


def test_a_finished_checkpoint_spends_no_more_epsilon_and_takes_more_files(events):
    options = "--checkpoint", events.with_name("saved")
    assert replay(events, *options).stdout == replay(events, *options).stdout
    assert json.loads(replay(events, events, *options).stdout)["events"] == 12_000


def test_a_last_row_that_was_cut_off_and_is_now_whole_is_named_as_the_cause(tmp_path):
    (pipeline := tmp_path / "p.toml").write_text(
        'name = "p"\noperators.share = { type = "proportion", input = "b" }'
    )
    path = tmp_path / "e.csv"
    arguments = "replay", pipeline, path, "--checkpoint", tmp_path / "saved"
    path.write_text("a,b\n1,yes\n2")
    hushstream(*arguments)
    path.write_text("a,b\n1,yes\n2,no\n3,no\n")
    assert "a row that was rejected then" in hushstream(*arguments, status=1).stderr


def edited(events, old, new, same_time):
    before, text = events.stat(), events.read_text()
    assert old in text
    events.write_text(text.replace(old, new, 1))
    os.utime(events, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if same_time else 10**9)))
    return events


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda path: [edited(path, "\n0,", "\n9,", True)], "the values of 'mdvis' differ"),
        (lambda path: [edited(path, "ragged\n", "", True)], "has been mended or removed"),
        (lambda path: [edited(path, path.read_text()[-2000:], "", True)], "this input ends sooner"),
        (lambda path: [edited(path, "\n", "\n", False)], "'events.csv' has been modified since"),
        (lambda path: [shutil.copy2(path, path.with_name("b.csv"))], "is not in its place"),
        (lambda path: [path, "--shuffle", "--seed", 1], "another order"),
        (lambda path: [path, "--shuffle"], "needs --seed"),
        (lambda path: ["-"], "cannot recognise sensitive values from standard input"),
    ],
)
def test_other_input_is_noticed_and_the_checkpoint_left_alone(events, other, message):
    replay(events, "--checkpoint", saved := events.with_name("saved"))
    before = saved.read_bytes()
    done = replay(*other(events), "--checkpoint", saved, status=1 + (message == "needs --seed"))
    assert done.stdout == ""
    assert message in done.stderr
    assert saved.read_bytes() == before


def test_a_checkpoint_depends_on_sensitive_values_only_through_their_reports(events):
    """Both waits lie above every centre, so they give the same report."""
    saved = []
    last = events.read_text().splitlines()[-1]
    for old, wait in [(last, "1e8"), ("1e8", "123456789.5")]:
        edited(events, old, f"{last.rpartition(',')[0]},{wait}" if old == last else wait, True)
        replay(events, *SEEDED, "--checkpoint", path := events.with_name(wait))
        saved.append(path.read_bytes())
    assert saved[0] == saved[1]


def test_a_damaged_checkpoint_is_refused_and_not_overwritten(events):
    (saved := events.with_name("saved")).write_bytes(
        damaged := Run(load_pipeline(CLINIC)).save()[:-3]
    )
    assert "cut off" in replay(events, "--checkpoint", saved, status=1).stderr
    assert saved.read_bytes() == damaged


@pytest.fixture
def released(tmp_path):
    """Replays from a checkpoint of the first release, which read a field of every kind."""
    folder = shutil.copytree(SAVED / "checkpoint-1", tmp_path / "released")
    files = [folder / name for name in ("pipeline.toml", "events.jsonl", "checkpoint")]
    return *files, partial(hushstream, "replay", *files[:2], "--checkpoint", files[2])


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("field", "old", "new"),
    [
        ("price", '"price": 10', '"price": 11'),
        ("bought", "true", "false"),
        ("tier", "free", "paid"),
        ("pair", "[", "[1"),
        ("at", "T10:00", "T09:00"),
        ("site", "north", "south"),
    ],
)
def test_a_released_checkpoint_still_checks_every_kind_of_field(released, field, old, new):
    _, events, _, resume = released
    assert "resuming after 40 events" in resume().stderr
    edited(events, old, new, True)
    assert f"the values of {field!r} differ" in resume(status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "status"), [("north", "south", 0), ("T10:00", "T09:00", 1), (": 10", ": 11", 1)]
)
def test_only_a_field_whose_rules_changed_may_differ_from_a_released_checksum(
    released, old, new, status
):
    _, events, _, resume = released
    edited(events, old, new, True)
    assert ("'site' differs, but" in resume(status=status).stderr) == (status == 0)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", ["group", "category", "list", "union", "zone", "database_zone"])
def test_a_released_checkpoint_opens_though_its_input_is_now_read_otherwise(name, tmp_path):
    folder = shutil.copytree(SAVED / "checkpoint-2" / name, tmp_path / name)
    pipeline, events, saved = (folder / n for n in ("pipeline.toml", "events.jsonl", "checkpoint"))
    resume = partial(
        hushstream, "replay", pipeline, events, events, "--checkpoint", saved, "--json"
    )
    done = resume()
    # `database_timezone = "UTC"` is how one keeps the old reading.
    assert ("by other rules" in done.stderr) == (name != "database_zone")
    assert json.loads(done.stdout)["events"] == 2 * len(events.read_text().splitlines())
    assert "by other rules" not in resume().stderr


def test_a_checkpoint_of_format_3_goes_on_as_an_unbroken_replay_and_knows_its_input(tmp_path):
    folder = shutil.copytree(SAVED / "checkpoint-3", tmp_path / "saved")
    pipeline, events, saved = (folder / n for n in ("pipeline.toml", "events.jsonl", "checkpoint"))
    twice = partial(hushstream, "replay", pipeline, events, events, "--json")
    original = events.read_text()
    events.write_text(original.replace("north", "south", 1))
    assert "the values of 'site' differ" in twice("--checkpoint", saved, status=1).stderr
    events.write_text(original)
    resumed = twice("--checkpoint", saved)
    assert "resuming after 40 events" in resumed.stderr
    assert_same(*(json.loads(done.stdout)["results"] for done in (resumed, twice())), 1e-6)


def test_a_checksum_under_an_unknown_name_is_no_match(released):
    _, _, checkpoint, resume = released
    saved = unseal(checkpoint.read_bytes(), SnapshotFile)
    sums = saved.input["checksums"][0]
    sums["price/00000000"] = sums.pop(next(name for name in sums if name.startswith("price/")))
    checkpoint.write_bytes(seal(saved))
    assert "has no checksum of 'price'" in resume(status=1).stderr


def test_a_new_operator_may_read_a_field_that_has_no_checksum(released):
    pipeline, _, _, resume = released
    added = '[operators.cheap]\ntype = "proportion"\ninput = "price"\n'
    pipeline.write_text(pipeline.read_text() + added)
    assert (
        "'cheap' skipped 40 of 40 events: the operator had not yet been added"
        in resume(status=1).stderr
    )


def test_windows_of_another_time_format_are_not_resumed(tmp_path):
    (rows := tmp_path / "rows.csv").write_text("t,v\n" + "03/04/2026,1\n" * 10)

    def replayed(time_format, status=0):
        (pipeline := tmp_path / "p.toml").write_text(f"""
            name = "p"
            input = {{ time = "t", window = "1d", time_format = "{time_format}" }}
            operators.share = {{ type = "proportion", input = "v" }}
        """)
        return hushstream(
            "replay", pipeline, rows, "--checkpoint", tmp_path / "saved", status=status
        )

    assert "resuming" not in replayed("%m/%d/%Y").stderr
    assert "resuming after 10 events" in replayed("%m/%d/%Y").stderr
    assert "delete it to start again" in replayed("%d/%m/%Y", status=1).stderr
