"""Decoding in other processes changes no result, error or line number."""

import json
import operator
import os
import time

import pytest

from hushstream.stream import InputError, parse_pipeline, replay
from hushstream.stream.client import Client
from hushstream.stream.decoding.messages import MessageDecoder
from hushstream.stream.files import FileSource, json_lines, processes, source
from hushstream.stream.files.processes import map_in_processes
from support import assert_same

PIPELINE = """
    name = "test"
    input = { time = "day", window = "7d", group_by = ["site"] }
    operators.average = { type = "proportion", input = "a" }
"""


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(source, "LEAST_PARALLEL_BYTES", 1)
    monkeypatch.setattr(source, "LEAST_PARALLEL_REPORT_BYTES", 1)
    monkeypatch.setattr(json_lines, "SHORTEST_SPAN", 1)


def written(tmp_path, lines):
    (path := tmp_path / "events.jsonl").write_text("\n".join(lines))
    return path


def event(number, **changes):
    day = f"{1 + number // 100:02}/03/2024"  # Only the late ones show that the day comes first.
    return json.dumps({"a": number % 7 == 0, "site": "xy"[number % 2], "day": day} | changes)


def test_results_and_rejections_are_those_of_one_process(tmp_path):
    lines = [event(number) for number in range(2000)]
    lines[500:504] = ["", '{"a":', "1}", event(0) * 2]
    lines[1500:1502] = [" ", event(1500, pad="x" * 10**6)]
    pipeline, path = parse_pipeline(PIPELINE), written(tmp_path, lines)
    one, two = (replay(pipeline, path, batch_size=90, jobs=jobs) for jobs in (1, 2))
    assert (two.events, two.rejected) == (1998, 4)
    assert_same(json.loads(two.to_json()), json.loads(one.to_json()))
    batches = FileSource(pipeline, [path], jobs=2).batches(90)
    assert [r.position for batch in batches for r in batch.rejections] == [502, 503, 504, 1502]


@pytest.mark.slow
def test_a_field_is_missing_only_if_no_process_has_seen_it(tmp_path):
    pipeline = parse_pipeline(PIPELINE)
    lines = ['{"site": "x", "day": "2024-03-01"}'] * 300
    with pytest.raises(InputError, match="no column named 'a'"):
        replay(pipeline, written(tmp_path, lines), batch_size=10, jobs=2)
    lines[200] = event(1, day="2024-03-01")
    assert replay(pipeline, written(tmp_path, lines), batch_size=10, jobs=2).events == 300


def test_reports_are_decoded_alike(tmp_path):
    pipeline = parse_pipeline("""
        name = "test"
        operators.flip = { type = "privatizer", input = "a", epsilon = 1 }
        operators.share = { type = "proportion", input = "flip" }
    """)
    client = Client(pipeline)
    path = written(tmp_path, [client.report({"a": n % 3 == 0}, {}) for n in range(500)])
    one, two = (replay(pipeline, path, batch_size=50, privatized=True, jobs=j) for j in (1, 2))
    assert two.of("share").n == 500
    assert_same(json.loads(two.to_json()), json.loads(one.to_json()))


def test_the_processes_end_with_the_work_or_at_a_failure():
    ids = set(map_in_processes(operator.call, [os.getpid] * 20, 2))
    assert len(ids - {os.getpid()}) == len(ids) == 2
    for ended in ids:
        with pytest.raises(ProcessLookupError):
            os.kill(ended, 0)
    assert list(map_in_processes(int, ["1", "2", "x", "4"], 2)) == [1, 2]


@pytest.mark.slow
def test_most_lines_are_decoded_elsewhere_and_the_rest_here_after_a_failure(tmp_path, monkeypatch):
    path = written(tmp_path, [event(number, day="2024-03-01") for number in range(2000)])
    decode, sizes = MessageDecoder.decode, []
    monkeypatch.setattr(MessageDecoder, "decode", lambda *a: sizes.append(len(a[1])) or decode(*a))
    assert replay(parse_pipeline(PIPELINE), path, batch_size=100, jobs=2).events == 2000
    assert sum(sizes) < 200
    sizes.clear()
    failing = processes.PROGRAM.replace("serve()", "import signal; signal.alarm(1); serve()")
    monkeypatch.setattr(processes, "PROGRAM", failing)
    events = 0
    for batch in FileSource(parse_pipeline(PIPELINE), [path], jobs=2).batches(100):
        time.sleep(1.5 * (events == 100))
        events += batch.size
    assert events == 2000
    assert sum(sizes) > 1000
