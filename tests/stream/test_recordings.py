import json
import time

import pytest

from hushstream.stream import InputError, load_pipeline, replay
from support import CLINIC, ROOT, assert_same, get, hushstream, results_after, service
from topics import events, untimed

SAVED = ROOT / "tests" / "saved" / "recording-1.jsonl"
BAD = [None, b"", b'{"hlthf": "CANARY', b"\xffCANARY", b"\x00CANARY"]


def replayed(*arguments):
    return json.loads(hushstream("replay", *arguments, "--json").stdout)


def test_recordings_of_events_and_of_reports_replay_to_the_services_result(topic, tmp_path):
    topic.send(events(400) + BAD)
    topic.send(events(300, 400), partition=1)
    topic.transact(events(5), commit=False)
    path, out = topic.pipeline(f'reports_topic = "{topic.name}.reports"'), tmp_path / "out.jsonl.gz"
    with service("serve", path, "--insecure-seed", 1) as url:
        while results_after(url, 705)["catching_up"]:  # It has yet to pass the aborted messages.
            time.sleep(0.1)
        live = json.loads(get(f"{url}/model")) | {"partitions": []}

    refused = hushstream("record", path, out, status=2)
    assert not out.exists()
    assert "--raw saves them" in refused.stderr
    assert "recorded 705 messages" in hushstream("record", path, out, "--raw").stderr
    again = replayed(path, out, "--insecure-seed", 1, "--batch-size", 33)
    assert_same(*(own | {"results": untimed(own["results"])} for own in (again, live)))

    forwarded = topic.read(reports := f"{topic.name}.reports")
    assert {(record.key, *record.headers) for record in forwarded} == {(None,)}
    topic.send(BAD + events(1), topic=reports)
    path.write_text(CLINIC.read_text().replace('topic = "visits"', f'topic = "{reports}"'))
    hushstream(
        "record", path, out := tmp_path / "reports", "--privatized", "--brokers", topic.broker
    )
    assert not any(word in out.read_text() for word in ("CANARY", "hlthf", "wait_minutes"))
    from_reports = replayed(path, out, "--privatized")
    assert_same(from_reports["results"], live["results"])
    assert from_reports["rejected_by_reason"] == live["rejected_by_reason"] | {"not_a_report": 1}


@pytest.mark.parametrize(
    ("options", "places"),
    [
        (["--partition", 0, "--from-offset", 1, "--to-offset", 3], [(0, 1), (0, 2)]),
        (["--since", "2001-09-09T01:46:41Z"], [(0, 2), (0, 3)]),
        (["--until", "2001-09-09 01:46:41", "--from-offset", 1], [(0, 1), (1, 1)]),
    ],
)
def test_a_range_is_recorded(topic, tmp_path, options, places):
    for partition, seconds in [(0, 0), (1, 0), (0, 1)]:
        topic.send(events(2), partition, timestamp=10**12 + 1000 * seconds)
    hushstream("record", topic.pipeline(), out := tmp_path / "out", "--raw", *options)
    entries = map(json.loads, out.read_text().splitlines()[1:-1])
    assert sorted((entry["partition"], entry["offset"]) for entry in entries) == places


def test_a_recording_of_version_1_opens_for_good():
    results = replay(load_pipeline(CLINIC), SAVED)
    assert (results.events, results.rejected_by_reason) == (4, {"bad_utf8": 1, "tombstone": 1})
    assert results.of("visits").n == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:-1], "cut off or damaged"),
        (lambda lines: [*lines[:2], lines[2][:30]], "cut off or damaged"),
        (lambda lines: lines[:1] + lines[2:], "added to this recording, or taken from it"),
        (lambda lines: lines + lines, "added to this recording"),
        (lambda lines: ['{"hushstream_recording":3}'], "newer hushstream"),
    ],
)
def test_a_damaged_recording_is_refused(tmp_path, damage, message):
    (path := tmp_path / "recording").write_text("\n".join(damage(SAVED.read_text().splitlines())))
    with pytest.raises(InputError, match=message):
        replay(load_pipeline(CLINIC), path)
