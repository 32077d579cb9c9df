import json
import shutil
from contextlib import closing

import pytest

from hushstream.stream import Run, load_pipeline, parse_pipeline
from hushstream.stream.collector.journal import Journal, journal_of, locked_journal
from operator_examples import SAVED
from support import assert_adds_up, hushstream
from workers import reach

SLICED = '[input]\ngroup_by = ["g"]\ntime = "t"\nwindow = "1h"'
OPERATORS = """
[operators.share]
type = "proportion"
input = "bit"
[operators.again]
type = "proportion"
input = "bit"
"""
ROWS = [
    json.dumps({"g": g, "t": 3600 * hour, "bit": 1}) for hour in (0, 1) for g in "aab" * (hour + 2)
]


def counts(results, operator="share"):
    assert_adds_up(results)
    chosen = (result for result in results.results if result.operator == operator)
    return {f"{r.group_label} {r.window.start[11:13]}": r.n for r in chosen}


@pytest.fixture
def forget(tmp_path):
    (pipeline := tmp_path / "p.toml").write_text(f'name = "p"\n{SLICED}{OPERATORS}')
    (rows := tmp_path / "rows.jsonl").write_text("\n".join(ROWS))
    checkpoint = "--checkpoint", tmp_path / "saved"
    hushstream("replay", pipeline, rows, *checkpoint)

    def run(*options, status=0):
        done = hushstream("forget", pipeline, *options, *checkpoint, status=status)
        # An operator that starts again has no events, which replay reports as an error.
        resumed = hushstream("replay", pipeline, rows, *checkpoint, status="--operator" in options)
        assert "resuming after 15" in resumed.stderr
        return done, Run.restore(load_pipeline(pipeline), checkpoint[1].read_bytes()).results()

    return run


@pytest.mark.parametrize(
    ("options", "forgotten", "left"),
    [
        ("--group g=a", 10, {"b 00": 2, "b 01": 3}),
        ("--window 1970-01-01T01:30", 9, {"a 00": 4, "b 00": 2}),
        ("--window 1970-01-01 --group g=b", 2, {"a 00": 4, "a 01": 6, "b 01": 3}),
    ],
)
def test_only_what_is_named_goes(forget, options, forgotten, left):
    done, results = forget(*options.split())
    assert done.stderr == f"forgot {forgotten} events\n"
    assert (counts(results), results.expired) == (left, forgotten)


def test_an_operator_starts_again_and_the_others_keep_their_state(forget):
    _, results = forget("--operator", "share")
    assert [sum(counts(results, name).values()) for name in ("share", "again")] == [0, 15]
    assert "started_late" in results.results[0].warnings


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("", 2, "give either --operator"),
        ("--group a", 2, "--group g=VALUE"),
        ("--group g=z", 1, "no such events"),
        ("--window yesterday", 2, "must be a time"),
    ],
)
def test_a_mistake_changes_nothing(forget, options, status, message):
    done, results = forget(*options.split(), status=status)
    assert message in done.stderr
    assert sum(counts(results).values()) == 15


def test_a_service_forgets_on_every_partition_once_it_is_stopped(start, topic):
    path = topic.pipeline(SLICED, OPERATORS)
    for partition in (0, 1):
        topic.send([row.encode() for row in ROWS], partition)
    reach(30, worker := start(path))
    assert "stop every worker" in hushstream("forget", path, "--group", "g=a", status=1).stderr
    worker.close()
    assert hushstream("forget", path, "--group", "g=a").stderr.endswith("forgot 20 events\n")
    topic.send([ROWS[0].encode()])
    reach(31, worker := start(path))
    assert counts(worker.status.results) == {"a 00": 1, "b 00": 4, "b 01": 6}


def test_under_ignore_case_a_group_may_be_named_in_any_case(tmp_path):
    (pipeline := tmp_path / "p.toml").write_text(
        f'name = "p"\n{SLICED}\nignore_case = true{OPERATORS}'
    )
    checkpoint = "--checkpoint", tmp_path / "saved"
    hushstream("replay", pipeline, "-", *checkpoint, stdin="\n".join(ROWS))
    done = hushstream("forget", pipeline, "--group", "g=A", *checkpoint)
    assert done.stderr == "forgot 10 events\n"


def test_a_group_may_be_named_as_an_event_would_write_it(tmp_path):
    (pipeline := tmp_path / "p.toml").write_text(f'name = "p"\n{SLICED}{OPERATORS}')
    checkpoint = "--checkpoint", tmp_path / "saved"
    hushstream("replay", pipeline, "-", *checkpoint, stdin='{"g": 7.0, "t": 0, "bit": 1}')
    done = hushstream("forget", pipeline, "--group", "g=7.0", *checkpoint)
    assert done.stderr == "forgot 1 events\n"


def test_a_collectors_journal_is_forgotten_too_but_not_while_it_runs(tmp_path):
    folder = shutil.copytree(SAVED / "collector-3", tmp_path / "collector")
    pipeline, path = load_pipeline(folder / "pipeline.toml"), folder / "state"
    name = next(iter(pipeline.estimators))
    arguments = "forget", folder / "pipeline.toml", "--operator", name, "--checkpoint", path
    with locked_journal(path):
        assert "in use" in hushstream(*arguments, status=1).stderr
    assert journal_of(path).read_bytes().count(b"\n") > 1
    hushstream(*arguments)
    assert not journal_of(path).read_bytes()
    with closing(Journal(path, run := Run(pipeline), ())):
        assert run.results().events == len((folder / "envelopes.jsonl").read_text().splitlines())
        assert run.results().of(name).n == 0


def test_a_window_that_has_begun_says_so_after_a_reset_of_every_estimator():
    text, events = f'name = "p"\n{SLICED}{OPERATORS}', {"g": ["a"], "t": [0], "bit": [1], "x": [1]}
    (run := Run(parse_pipeline(text))).update(events)
    edited = parse_pipeline(text.replace('"bit"', '"x"'))
    (run := Run.restore(edited, run.save(), reset=["share", "again"])).update(events)
    assert counts(results := run.results()) == {"a 00": 1}
    assert results.of("share").skipped_by_cause == {"started_late": 1}
    assert "started_late" in results.of("share").warnings
