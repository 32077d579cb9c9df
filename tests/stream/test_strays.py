"""Reports where raw events are read, and raw events where reports are."""

import json

import pytest

from collectors import SURVEY, envelope
from hushstream.operators.contract import Field
from hushstream.stream.decoding.envelopes import Envelope
from hushstream.stream.decoding.messages import MessageDecoder
from hushstream.stream.errors import InputError
from hushstream.stream.service import strays
from support import ANY_PORT, hushstream
from workers import reach, step_until

RAW = b'{"uses_blocker": true}'
REPORT = json.dumps(envelope(id=None)).encode()
EITHER_WAY = pytest.mark.parametrize(
    ("privatized", "own", "other"),
    [(False, RAW, REPORT), (True, REPORT, RAW)],
    ids=["raw", "privatized"],
)


@pytest.fixture(params=["kafka-python"])
def client(request):
    """Both clients read ranges in the tests of `record`."""
    return request.param


def reasons(message, *names):
    batch = MessageDecoder([Field(name, "number") for name in names]).decode(
        [b"{", message, b'{"x": 7}'], range(3), "", ""
    )
    assert batch.size + len(batch.rejections) == 3
    assert "x" not in names or batch.columns[Field("x", "number")][-1] == 7
    return [own.reason for own in batch.rejections[1:]]


def test_only_an_envelope_without_the_pipelines_fields_is_taken_for_a_report():
    full = dict.fromkeys(Envelope.__struct_fields__, 1) | {"exposed": {"arm": 1}}
    labels = full.keys() - {"hushstream", "reports", "exposed"}
    assert reasons(json.dumps(full).encode(), "x", *labels) == ["not_an_event"]
    assert reasons(REPORT.replace(b"null", b"NaN"), "x") == ["not_an_event"]
    assert reasons(json.dumps(full | {"x": 1}).encode(), "x") == []
    assert reasons(json.dumps(full).encode(), "exposed.arm") == []
    assert reasons(b'{"hushstream": 1}', "x") == reasons(b'{"reports": {}}', "x") == []


@EITHER_WAY
def test_replay_counts_a_stray_and_refuses_a_file_of_them(privatized, own, other, tmp_path):
    file, saved, flag = tmp_path / "a.jsonl", tmp_path / "saved", ["--privatized"]
    right, wrong = (flag, []) if privatized else ([], flag)
    file.write_bytes(b"\n".join([other, own, own]))
    results = json.loads(hushstream("replay", SURVEY, file, "--json", *right).stdout)
    assert (results["rejected"], results["results"][0]["n"]) == (1, 2)

    file.write_bytes(b"\n".join([own] * 3))
    command = "replay", SURVEY, file, "--json", "--checkpoint", saved
    remedy = "use --privatized" if privatized else "drop --privatized"
    assert remedy in hushstream(*command, *wrong, status=1).stderr
    assert json.loads(hushstream(*command, *right).stdout)["results"][0]["n"] == 3


@pytest.mark.slow
@EITHER_WAY
def test_serve_with_the_wrong_flag_leaves_all_unread(topic, start, privatized, own, other):
    path = topic.pipeline(text=SURVEY.read_text())
    topic.send([other] + [own] * 300)
    topic.send([own] * 300 + [other], partition=1)
    wrong = [] if privatized else ["--privatized"]
    done = hushstream("serve", path, *ANY_PORT, *wrong, status=1)
    assert f"{'add' if privatized else 'drop'} --privatized" in done.stderr
    results = reach(602, start(path, privatized=privatized))
    assert (results["rejected"], results["results"][0]["n"]) == (2, 600)


@pytest.mark.slow
@EITHER_WAY
def test_strays_stop_no_stream_for_good(topic, start, privatized, own, other, monkeypatch):
    def stopped():
        worker = start(path, privatized=privatized)
        with pytest.raises(InputError, match="--accept-loss"):
            step_until(lambda: False, worker)
        worker.close()

    looks, read_ranges = [], strays.read_ranges
    monkeypatch.setattr(strays, "read_ranges", lambda *a: looks.append(1) or read_ranges(*a))
    path = topic.pipeline(text=SURVEY.read_text())
    topic.send([other] * 300, partition=1)
    stopped()
    topic.send([own] * 100)
    reach(400, worker := start(path, privatized=privatized))
    for count in range(1, 4):
        topic.send([other], partition=1)
        reach(400 + count, worker)
    assert len(looks) == 2

    topic.send([other] * 60)
    with pytest.raises(InputError):
        reach(463, worker)
    worker.close()
    results = reach(463, start(path, privatized=privatized, accept_loss=True))
    assert (results["rejected"], results["results"][0]["n"]) == (363, 100)
