"""[privacy] person, where one process adds the noise: `Run`, `replay`, `solve` and `privatize`."""

import json
import time
import zlib
from collections import Counter

import fastavro
import msgspec
import numpy as np
import pandas as pd
import pytest
from kafka.partitioner.default import murmur2

from hushstream.operators.contract import Field
from hushstream.operators.sealing import unseal
from hushstream.stream import (
    HushstreamError,
    InputError,
    PipelineError,
    Results,
    Run,
    SnapshotError,
    parse_pipeline,
    replay,
)
from hushstream.stream.client import Client
from hushstream.stream.decoding.values import read_values
from hushstream.stream.engine.people import Counted
from hushstream.stream.engine.pseudonyms import SECRET_VARIABLE
from hushstream.stream.engine.recent_ids import CHUNK
from hushstream.stream.files.recording import Entry, write_recording
from hushstream.stream.state.snapshots import save_partition
from support import assert_adds_up, assert_same, hushstream

DAY = 86_400
START = 20_000 * DAY
OPERATORS = """
    [operators]
    report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    smokers = { type = "proportion", input = "report" }
    buyers = { type = "proportion", input = "bought" }
"""
DAILY = 'period = "1d"'


def text_of(privacy="", keys='time = "at"', person="user", operators=OPERATORS):
    return f'name = "p"\n[privacy]\nperson = "{person}"\n{privacy}\n[input]\n{keys}\n{operators}'


def limited(*arguments, **options):
    return parse_pipeline(text_of(*arguments, **options))


def visits(count, people, days=1, seed=0):
    """A few people make most of them."""
    random = np.random.default_rng(seed)
    users = (people * random.random(count) ** 3).astype(int)
    table = {"user": [f"CANARY-{user}@example.com" for user in users]}
    table["at"] = START + np.sort(random.random(count)) * days * DAY
    return pd.DataFrame(table | {name: random.random(count) < 0.3 for name in ("smokes", "bought")})


def send(run, users, day=0, partition=0):
    """Returns how many of the events counted."""
    before, users = run.results().usage()["buyers"][0], list(users)
    at, yes = START + DAY * (np.zeros(len(users)) + day), np.ones(len(users))
    run.update({"user": users, "at": at, "smokes": yes, "bought": yes}, partition=partition)
    return run.results().usage()["buyers"][0] - before


def hashes_in(run):
    return [unseal(sealed, Counted) for sealed in run.people.chunks.values()]


def test_one_visitor_who_answers_again_and_again_counts_once():
    run = Run(limited())
    users = [*range(100), *["eager"] * 500]
    answers = [1] * 22 + [0] * 578
    run.update({"user": users, "at": [0] * 600, "smokes": answers, "bought": answers})
    results = run.results()
    assert results.of("buyers").estimates["proportion"].value == pytest.approx(22 / 101)
    assert results.of("smokers").n == 101
    assert (results.over_limit, results.filtered, results.usage()["buyers"]) == (499, 499, (101, 0))
    assert (results.privacy.per, results.privacy.epsilon_per_person) == ("person", 1)
    assert results.privacy.estimand == "each person's first event"
    assert "user" not in results.privacy.exposed


@pytest.mark.parametrize("reports", [1, 3])
@pytest.mark.parametrize("keys", ['time = "at"', 'time = "at"\nwindow = "6h"\nkeep_windows = 99'])
def test_the_first_events_of_each_period_count_in_any_batches_and_over_restores(reports, keys):
    events, pipeline = visits(6000, 3000, days=5), limited(f"{DAILY}\nreports = {reports}", keys)
    firsts = events.groupby(["user", events["at"] // DAY]).head(reports)
    found = []
    for size in 6000, 701:
        run = Run(pipeline, insecure_seed=1)
        for start in range(0, len(events), size):
            run.update(events[start : start + size])
            run = Run.restore(pipeline, run.save(), insecure_seed=1)
        found.append(run.results())
    assert_same(*found)
    assert_adds_up(results := found[0])
    assert results.usage()["smokers"] == (len(firsts), 0)
    assert results.over_limit == len(events) - len(firsts)
    own = [r for r in results.results if r.operator == "buyers" and r.n]
    bought = sum(r.n * r.estimates["proportion"].value for r in own)
    assert bought == pytest.approx(firsts["bought"].sum())


def test_the_limit_holds_across_the_partitions_of_a_run_and_its_snapshot():
    run = Run(limited(DAILY))
    assert send(run, range(100), partition=2) == 100
    assert send(run, range(150), partition=5) == 50
    run = Run.restore(run.pipeline, run.save())
    assert send(run, range(175), partition=0) == 25
    run = Run.restore(run.pipeline, run.save())
    assert send(run, range(175), partition=5) == 0
    assert send(run, range(175), day=1, partition=2) == 175


def test_an_id_is_one_person_in_each_of_its_spellings():
    run = Run(limited())
    assert send(run, [7, "7", 7.0, " 7 ", "7.0", "é", "e\u0301", "007", 2**63 + 1, 2**63 + 2]) == 5
    run.update({"user": np.array([7, 8]), "at": [0, 0], "smokes": [1, 1], "bought": [1, 1]})
    assert run.results().of("buyers").n == 6


def test_an_ids_hashes_are_those_of_kafkas_producers():
    ids = ["x" * length + str(n) for length in range(45) for n in range(20)] + ["é", "名前", "a b"]
    found = read_values(Field("user", "id"), ids)
    assert found[:, 1].tolist() == [murmur2(own.encode()) & 0x7FFFFFFF for own in ids]
    assert found[:, 2].tolist() == [zlib.crc32(own.encode()) for own in ids]


@pytest.mark.parametrize("keys", ["", 'window = "1d"', 'group_by = ["bought"]\ntotal = true'])
def test_each_event_that_is_left_out_has_its_cause_and_a_missing_answer_spends_the_report(keys):
    run = Run(limited(DAILY, f'time = "at"\nwhere = {{ kind = "a" }}\n{keys}'))
    rows = [
        ("ann", START, "b", 1),
        ("ann", None, "a", 1),
        ("ann", START, "a", 1),
        (None, START, "a", 1),
        ("", START, "a", 1),
        ("bob", START, "a", None),
        ("bob", START, "a", 1),
    ]
    columns = zip(["user", "at", "kind", "smokes"], zip(*rows, strict=True), strict=True)
    run.update(dict(columns) | {"bought": [1] * len(rows)})
    assert_adds_up(results := run.results())
    causes = {"no_person": 2, "no_time": 1, "missing": 1}
    assert (results.filtered, results.over_limit, results.skip_causes("smokers")) == (2, 1, causes)


def test_periods_that_are_over_are_forgotten_and_then_take_no_event():
    pipeline = limited(DAILY, f'time = "at"\nremembered_ids = {CHUNK}')
    days, found = np.repeat(np.arange(100), 500), []
    for size in len(days), 3333:
        run = Run(pipeline, insecure_seed=1)
        for start in range(0, len(days), size):
            rows = np.arange(start, min(start + size, len(days)))
            send(run, rows % 500, days[rows])
        found.append(run.save())
    assert found[0] == found[1]
    run = Run.restore(pipeline, found[0])
    assert 25 * 500 <= sum(len(own.hashes) for own in hashes_in(run)) <= 25 * 500 + 2 * CHUNK
    assert send(run, [0] * 100, np.arange(100)) == 0
    assert send(run, ["new"] * 25, np.arange(75, 100)) == 25
    assert 65 < run.results().skip_causes("buyers")["old_period"] <= 75


def test_wrong_times_free_no_report_and_close_no_period_that_is_in_use_or_to_come():
    run = Run(limited(DAILY, f'time = "at"\nremembered_ids = {CHUNK}'))
    random, count = np.random.default_rng(0), 10 * CHUNK
    days = np.where(random.random(count) < 0.3, random.integers(-5000, 5000, count), 0)
    assert send(run, range(count), days) > (days >= 0).sum()
    assert send(run, range(count), days) == 0
    assert send(run, ["new"] * 5000, np.arange(5000)) == 5000


def test_a_shuffled_year_loses_no_one():
    run = Run(limited(DAILY, f'time = "at"\nremembered_ids = {4 * CHUNK}'))
    rows = np.random.default_rng(0).permutation(365 * 100)
    assert send(run, rows % 100, rows // 100) == len(rows)


def test_a_commit_does_not_grow_with_the_people():
    run = Run(limited())
    send(run, range(100_000))
    before = save_partition(run, 0)
    send(run, range(100_000, 100_010))
    after = save_partition(run, 0)
    assert 8 * 100_000 < sum(map(len, after.values())) < 9 * 100_000
    assert sum(len(own) for key, own in after.items() if own != before.get(key)) < 25_000


def test_hashes_differ_between_periods_between_states_and_under_a_secret(monkeypatch):
    def hashes(day, seed):
        send(run := Run(limited(DAILY), insecure_seed=seed), range(100), day)
        return {*hashes_in(run)[0].hashes.tolist()}

    assert hashes(0, 1) == hashes(0, 1)
    apart = [hashes(0, 1), hashes(1, 1), hashes(0, None), hashes(0, None)]
    monkeypatch.setenv(SECRET_VARIABLE, "s" * 32)
    assert len(set().union(*apart, hashes(0, 1))) == 500


def test_a_restart_needs_the_same_secret_which_is_not_saved(monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, secret := "CANARY" * 6)
    send(run := Run(pipeline := limited()), ["CANARY"])
    saved = run.save()
    assert b"CANARY" not in saved
    for other in "", secret.lower():
        monkeypatch.setenv(SECRET_VARIABLE, other)
        with pytest.raises(SnapshotError, match=SECRET_VARIABLE):
            Run.restore(pipeline, saved)
    monkeypatch.setenv(SECRET_VARIABLE, secret)
    assert send(Run.restore(pipeline, saved), ["CANARY"]) == 0
    monkeypatch.setenv(SECRET_VARIABLE, "short")
    with pytest.raises(HushstreamError, match="at least 32"):
        Run(pipeline)


@pytest.mark.parametrize(
    "edit",
    [
        ('"1d"', '"1w"'),
        ('"user"', '"device"'),
        ('person = "user"', ""),
        ('time = "at"', 'time = "at"\ntimezone = "Asia/Tokyo"'),
        ('time = "at"', 'time = "sent_at"'),
    ],
)
def test_an_edit_of_who_or_when_needs_a_reset_and_ends_the_promise_for_good(edit):
    run = Run(pipeline := limited(DAILY))
    for partition in 0, 1:
        send(run, [partition], partition=partition)
    edited = parse_pipeline(text_of(DAILY).replace(*edit))
    with pytest.raises(SnapshotError, match=r"--reset privacy\.person"):
        Run.restore(edited, run.save())
    same = Run.restore(pipeline, run.save(), reset=["privacy.person"])
    assert (send(same, [0, 1]), same.results().privacy.per) == (0, "person")
    run = Run.restore(edited, run.save(), reset=["privacy.person"])
    assert (run.results().privacy.per, run.results().of("buyers").n) == ("event", 2)
    undone = Run.restore(pipeline, run.save())
    assert send(undone, [0, 1]) == 2
    assert (undone.results().privacy.per, undone.results().privacy.outside_limit) == ("event", 2)


def test_an_edit_of_reports_keeps_what_each_person_has_spent():
    send(run := Run(limited()), ["ann"] * 5)
    run = Run.restore(limited("reports = 3"), run.save())
    assert (send(run, ["ann"] * 5), run.results().privacy.per) == (2, "event")


def test_events_from_before_the_key_was_set_are_not_claimed_for_a_person():
    send(run := Run(parse_pipeline(f'name = "p"\n{OPERATORS}')), ["ann"] * 5)
    run = Run.restore(limited(), run.save())
    assert (send(run, ["ann"] * 5), run.results().privacy.per) == (1, "event")


def test_intervals_allow_for_people_who_come_back():
    run, users = Run(limited(DAILY, 'time = "at"\nindependent = true')), np.tile(np.arange(500), 20)
    answers = (np.random.default_rng(0).random(500) < 0.5)[users]
    at = START + np.repeat(np.arange(20), 500) * DAY
    run.update({"user": users, "at": at, "smokes": answers, "bought": answers})
    # 20 but for the noise of 64 cohorts, which leaves this range once in a million times.
    assert 7 < run.results().of("buyers").design_effect < 45


@pytest.mark.parametrize(
    ("keys", "person", "problem"),
    [
        ('group_by = ["user"]', "user", "no operator and no key"),
        ('where = { user = "ann" }', "user", "no operator and no key"),
        ("", "smokes", "no operator and no key"),
        ("", "bought", "no operator and no key"),
        ('unit = "user"', "user", "input.unit: delete it"),
        ("", "report", "not an operator"),
    ],
)
def test_nothing_else_may_read_the_person(keys, person, problem):
    with pytest.raises(PipelineError, match=problem):
        limited("", keys, person)


def test_a_period_needs_times_and_at_end_needs_reports():
    with pytest.raises(InputError, match=r"set \[input\] time"):
        send(Run(limited(DAILY, "")), ["ann"])
    run = Run(limited(f'{DAILY}\nsend = "at_end"'))
    with pytest.raises(InputError, match="`privatize`, and add --privatized"):
        send(run, ["ann"])
    assert run.results().events == 0


@pytest.fixture
def files(tmp_path):
    def write(text, events):
        (tmp_path / "p.toml").write_text(text)
        events.to_csv(tmp_path / "events.csv", index=False)
        return tmp_path / "p.toml", tmp_path / "events.csv"

    return write


def test_every_format_names_the_same_people(tmp_path):
    events = visits(300, 200)
    paths = [tmp_path / f"e.{end}" for end in ("csv", "jsonl", "parquet", "avro")]
    events.loc[::50, "user"] = None
    events.to_csv(paths[0], index=False)
    events.to_json(paths[1], orient="records", lines=True)
    events.to_parquet(paths[2])
    kinds = {"user": ["null", "string"], "at": "double", "smokes": "boolean", "bought": "boolean"}
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    with paths[3].open("wb") as file:
        rows = map(json.loads, paths[1].read_text().splitlines())
        fastavro.writer(file, {"type": "record", "name": "visit", "fields": fields}, rows)
    for order in paths, paths[::-1]:
        results = replay(limited(), *order)
        assert results.of("buyers").n == events["user"].nunique()
        assert results.skip_causes("buyers")["no_person"] == 4 * 6


@pytest.mark.slow
def test_a_recording_that_is_not_keyed_counts_the_same_events_in_any_batches(tmp_path):
    events = visits(600, 200)
    lines = events.to_json(orient="records", lines=True).encode().splitlines()
    with (path := tmp_path / "topic.jsonl").open("wb") as file:
        write_recording(file, "t", (Entry.of(n % 3, n, 0, line) for n, line in enumerate(lines)))
    for size in 7, 1000:
        found = replay(limited(), path, batch_size=size).of("buyers").estimates["proportion"]
        assert found.value == pytest.approx(events.groupby("user")["bought"].first().mean())


def test_a_checkpoint_resumes_with_its_people_and_nothing_shows_an_id(files, tmp_path):
    events, saved, page = visits(2000, 900), tmp_path / "saved", tmp_path / "page.html"
    pipeline, first = files(text_of(), events[:1000])
    events[1000:].to_csv(second := tmp_path / "more.csv", index=False)
    hushstream("replay", pipeline, first, "--checkpoint", saved)
    done = hushstream(
        "replay", pipeline, first, second, "--checkpoint", saved, "--json", "--html", page
    )
    assert "resuming after 1,000" in done.stderr
    assert "the person had reached [privacy] reports" in page.read_text()
    assert Results.from_json(done.stdout).of("smokers").n == events["user"].nunique()
    assert "CANARY" not in done.stdout + done.stderr + page.read_text()
    assert b"CANARY" not in saved.read_bytes()
    assert b"user/" not in saved.read_bytes()  # The name of a column's checksum.
    assert b"bought/" in saved.read_bytes()


def test_solve_fits_the_same_events_as_replay(files):
    fit = 'operators.fit = { type = "optimizer", loss = "squared", target = "y", features = ["x"] }'
    events = visits(500, 200)
    events["x"], events["y"] = np.random.default_rng(0).standard_normal((2, 500))
    firsts = events.groupby("user").head(1)
    paths = files(f'name = "p"\nprivacy.person = "user"\n{fit}', events)
    for command in "solve", "replay":
        results = Results.from_json(hushstream(command, *paths, "--json").stdout)
        found = results.of("fit", "newton")
        assert (results.over_limit, found.skipped) == (500 - len(firsts), 0)
        assert found.estimates["x"].value == pytest.approx(np.polyfit(firsts.x, firsts.y, 1)[0])


def test_check_counts_the_people_in_the_states_size(files):
    pipeline, _ = files(text_of(f"{DAILY}\nreports = 2"), visits(1, 1))
    said = " ".join(hushstream("check", pipeline).stdout.split())
    assert "adds up to 16.0 MB for each million people in each day" in said


def test_privatize_applies_the_limit_and_its_reports_need_no_person(files):
    events = visits(1000, 300, days=3)
    paths = files(text_of(DAILY), events)
    done = hushstream("privatize", *paths, "--expose", "bought")
    firsts = events.groupby(["user", events["at"] // DAY]).head(1)
    envelopes = [*map(json.loads, done.stdout.splitlines())]
    assert [own["exposed"]["bought"] for own in envelopes] == firsts["bought"].tolist()
    cohorts = {*zip(firsts["user"], (own["cohort"] for own in envelopes), strict=True)}
    assert len(cohorts) == events["user"].nunique()
    assert f"{1000 - len(firsts)} were past their person's limit" in done.stderr
    assert "CANARY" not in done.stdout + done.stderr
    read = hushstream("replay", paths[0], "-", "--privatized", "--json", stdin=done.stdout)
    results = Results.from_json(read.stdout)
    assert (results.of("smokers").n, results.privacy.per) == (len(firsts), "person")
    hushstream("privatize", *paths, "--expose", "user", status=2)


@pytest.mark.parametrize("summary", ["max", "min", "sum", "mean", "last"])
def test_privatize_at_the_end_sends_what_each_persons_client_would(files, summary, monkeypatch):
    operators = f"""{OPERATORS}
        fit = {{ type = "optimizer", loss = "squared", target = "taps", features = ["row"] }}"""
    privacy = f'{DAILY}\nsend = "at_end"\nsummarise = {{ taps = "{summary}" }}'
    text, events = text_of(privacy, operators=operators), visits(200, 30, days=2)
    random = np.random.default_rng(1)
    events["row"], events["taps"] = range(200), random.integers(0, 99, 200).astype(float)
    events.loc[random.random(200) < 0.3, "taps"] = np.nan
    done = hushstream("privatize", *files(text, events), "--expose", "taps", "--expose", "row")
    sent = [json.loads(line)["exposed"] for line in done.stdout.splitlines()]
    client, ledgers, expected = Client(parse_pipeline(text), expose=["taps", "row"]), {}, []
    for event in events.to_dict("records"):
        client.report(event, ledgers.setdefault(event["user"], {}))
    later = time.time() + 2 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    for ledger in ledgers.values():
        while envelope := client.due(ledger):
            expected.append(json.loads(envelope)["exposed"])

    def by_period(exposed):
        rows = [(events.iloc[int(own["row"])], own.get("taps", -1)) for own in exposed]
        return {(row["user"], row["at"] // DAY): taps for row, taps in rows}

    assert len(sent) == len(expected) == len(events.groupby(["user", events["at"] // DAY]))
    assert by_period(sent) == pytest.approx(by_period(expected))


def test_privatize_at_the_end_draws_each_of_a_persons_events_equally_often(files):
    events = pd.DataFrame({"user": np.repeat(range(2000), 4), "at": START, "smokes": 1})
    events["bought"] = np.tile([1, 0, 0, 0], 2000)
    paths = files(text_of(f'{DAILY}\nsend = "at_end"'), events)
    sent = hushstream("privatize", *paths, "--expose", "bought", "--insecure-seed", 1).stdout
    drawn = Counter(msgspec.json.decode(line)["exposed"]["bought"] for line in sent.splitlines())
    assert drawn.total() == 2000
    assert abs(drawn[True] - 500) < 3.3 * (2000 * 3 / 16) ** 0.5
