"""A sensitive value, well formed or not, shows in nothing that hushstream writes."""

import gzip
import json
import logging
import os
import re
import struct
import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hushstream.stream import InputError, Run, load_pipeline
from hushstream.stream.files import FileSource
from hushstream.stream.offline.loop import feed_all
from support import TELEMETRY, hushstream

NUMBER, TEXT = 8675309.4159, "CANARY"
SHOWING = re.sub(r"(epsilon = .*\n)(?!default)", r'\1missing = "show"\n', TELEMETRY.read_text())
FIELDS = ["crashed", "platform", "rating", "latency_ms", "hour", "taps"]
ROWS = [[1, TEXT, *[NUMBER] * 4], [NUMBER, NUMBER, *[TEXT] * 4], [TEXT, TEXT, *[-NUMBER] * 4]]
CSV = "\n".join(",".join(map(str, row)) for row in [FIELDS, *ROWS]) + "\n"
JSON = "".join(json.dumps(dict(zip(FIELDS, row, strict=True))) + "\n" for row in ROWS)
BAD_JSON = [
    f'{{"rating": {NUMBER}',
    f'["{TEXT}"]',
    f'{{"rating": [{NUMBER}], "platform": {{"{TEXT}": 1}}, "taps": NaN}}',
    f'{{"rating": {NUMBER}e999}}',
    f'{{"hushstream": 1, "reports": {{"rating_report": "{TEXT}"}}}}',
    "[" * 5000 + TEXT,
]


def parquet(**columns):
    plain = {field: [value] for field, value in zip(FIELDS, ROWS[0], strict=True)}
    pq.write_table(pa.table(plain | columns), sink := pa.BufferOutputStream(), compression="none")
    return sink.getvalue().to_pybytes()


FILES = {
    "rows.csv": f'{CSV}{TEXT},{NUMBER}\n1,"{TEXT}"x,1,1,1,1\n1,"{TEXT}'.encode() + b"\xff",
    "rows.tsv": CSV.replace(",", "\t").encode(),
    "commas.csv": CSV.replace(",", ";").replace(".", ",").encode(),
    "headless.csv": CSV.partition("\n")[2].encode(),
    "wide.csv": CSV.encode("utf-16"),
    "cut.csv.gz": gzip.compress(CSV.encode() * 50)[:-20],
    "rows.jsonl": (JSON + "\n".join(BAD_JSON)).encode() + b"\n\xff" + TEXT.encode(),
    "document.json": f"[{JSON}]".encode(),
    "rows.parquet": parquet(),
    "types.parquet": parquet(rating=[TEXT], hour=[[NUMBER]], platform=[TEXT.encode() + b"\xff"]),
    "cut.parquet": parquet()[:-30],
}
# A check of a file that was never read would pass. So each must give its count, or its own error.
EVENTS_AND_REJECTS = {
    "rows.csv": (6, 3),
    "rows.tsv": (3, 0),
    "commas.csv": (3, 0),
    "rows.jsonl": (10, 5),
    "rows.parquet": (1, 0),
    "types.parquet": (1, 0),
}
ERRORS = {
    "headless.csv": "no column named 'crashed'",
    "wide.csv": "not plain text",
    "cut.csv.gz": "this gzip file is cut off",
    "document.json": "this JSON array is cut off or malformed at line 2",
    "cut.parquet": "this Parquet file is cut off",
}


def assert_unseen(written):
    forms = [TEXT.encode(), TEXT.encode("utf-16-le"), b"8675309", b"8.6753", b"8,675,3"]
    forms += [struct.pack(order, sign * NUMBER) for order in ("<d", ">d") for sign in (1, -1)]
    assert [form for form in forms if form in written] == [], "a canary shows"


def saved(name, folder):
    (path := folder / name).write_bytes(FILES[name])
    return path


def shown_by(command, file, *options, status, pipeline=TELEMETRY):
    done = hushstream(command, pipeline, file, *options, status=status)
    assert_unseen((done.stdout + done.stderr).encode())
    return done


def check_commands(file):
    rejects, (events, rejected) = file.with_name("rejects"), EVENTS_AND_REJECTS[file.name]
    status = int(file.name == "types.parquet")  # Two operators can use none of its events.
    replayed = shown_by("replay", file, "--json", "--rejects", rejects, status=status)
    assert_unseen(rejects.read_bytes())
    assert json.loads(replayed.stdout)["events"] == events
    assert len(rejects.read_bytes().splitlines()) == rejected
    has_gaps = file.name != "rows.parquet"
    assert ("is missing or not" in shown_by("privatize", file, status=has_gaps).stderr) == has_gaps
    (lenient := file.with_name("lenient.toml")).write_text(SHOWING)
    reports = shown_by("privatize", file, status=status, pipeline=lenient).stdout.splitlines()
    assert len(reports) == events - rejected


@pytest.mark.parametrize("name", EVENTS_AND_REJECTS)
def test_commands_show_no_canary(name, tmp_path):
    check_commands(saved(name, tmp_path))


@pytest.mark.parametrize("name", ERRORS)
def test_commands_that_refuse_a_file_show_no_canary(name, tmp_path):
    file, rejects = saved(name, tmp_path), tmp_path / "rejects"
    for command, *options in ["replay", "--json", "--rejects", rejects], ["privatize"]:
        assert f"{file}: {ERRORS[name]}" in shown_by(command, file, *options, status=1).stderr
    assert_unseen(rejects.read_bytes())


def test_raw_events_taken_for_reports_show_no_canary(tmp_path):
    done = shown_by("replay", saved("rows.jsonl", tmp_path), "--privatized", status=1)
    assert "telemetry: 10 events" in done.stdout
    assert "line 1: not_a_report" in done.stderr


LEAKS = {
    "standard output": lambda file: print(file.read_bytes()),
    "a C library's standard error": lambda file: os.write(2, file.read_bytes()),
    "the log": lambda file: logging.getLogger("hushstream").info("%s", file.read_bytes()),
    "a library's log": lambda file: logging.getLogger("other").warning("%s", file.read_bytes()),
    "a warning": lambda file: warnings.warn(str(file.read_bytes()), stacklevel=1),
    "the rejects": lambda file: file.with_name("rejects").write_bytes(file.read_bytes()),
}


@pytest.mark.parametrize("place", LEAKS)
def test_the_check_fails_when_a_canary_leaks(place, tmp_path, monkeypatch):
    def leaking(*arguments, batches=FileSource.batches):
        yield from batches(*arguments)
        LEAKS[place](file)

    file = saved("rows.tsv", tmp_path)
    monkeypatch.setattr(FileSource, "batches", leaking)
    with pytest.raises(AssertionError, match="a canary shows"):
        check_commands(file)


@pytest.mark.parametrize("name", FILES)
def test_snapshots_plans_and_errors_hold_no_canary(name, tmp_path):
    run = Run(pipeline := load_pipeline(TELEMETRY))
    batches = FileSource(pipeline, [saved(name, tmp_path)]).batches(1)
    if name in ERRORS:
        with pytest.raises(InputError, match=ERRORS[name]) as raised:
            feed_all(batches, run)
        said = repr((raised.value, raised.value.__cause__))
    else:
        feed_all(batches, run)
        assert (run.results().events, run.results().rejected) == EVENTS_AND_REJECTS[name]
        said = run.results().to_json()
    assert_unseen(run.save() + (run.plan() + said).encode())
