"""`backup` and `restore`, and a service whose state topic is lost."""

import gzip
import json
import shutil
import stat
from contextlib import closing, suppress
from functools import partial
from threading import Event

import msgspec
import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CoordinatorNotAvailableError

from collectors import Collector
from experiments.fleet import CLIENTS, wait_for
from hushstream.operators.sealing import version_of
from hushstream.stream import Run, load_pipeline
from hushstream.stream.background import in_background
from hushstream.stream.client import Client
from hushstream.stream.collector.backing_up import collected_snapshots
from hushstream.stream.collector.journal import Journal, journal_of
from hushstream.stream.decoding.envelopes import Envelope, EnvelopeDecoder
from hushstream.stream.engine import wall_clock
from hushstream.stream.errors import HushstreamError
from hushstream.stream.kafka.clients import client as kafka_client
from hushstream.stream.state.backups import events_in
from hushstream.stream.state.snapshots import header_key, read_file
from operator_examples import SAVED
from support import assert_same, hushstream
from workers import NEVER, reach, read_to, step_until

SHARE = """
[operators.report]
type = "privatizer"
input = "bit"
epsilon = 1.0

[operators.share]
type = "proportion"
input = "report"

[operators.fit]
type = "optimizer"
loss = "squared"
target = "y"
features = ["x"]
methods = ["newton"]
"""
one_client = pytest.mark.parametrize("client", CLIENTS[:1])


def rows(start, stop):
    events = (
        {"bit": n % 3 == 0, "x": n % 7, "y": n % 5, "who": f"p{n}"} for n in range(start, stop)
    )
    return [json.dumps(event | {"g": "ab"[event["x"] % 2]}).encode() for event in events]


class Service:
    """A pipeline on a topic, whose workers add real noise."""

    def __init__(self, topic, start, keys=""):
        self.topic, self._start, self.sent = topic, partial(start, seed=None), 0
        self.path, self.file = topic.pipeline(keys, SHARE), topic.folder / "backup"

    def send(self, count, partition=0):
        self.topic.send(rows(self.sent, self.sent + count), partition)
        self.sent += count

    def start(self, **options):
        return self._start(self.path, **options)

    def run(self, events=None, **options):
        with closing(self.start(**options)) as worker:
            return reach(self.sent if events is None else events, worker)

    def backup(self, *options, status=0):
        return hushstream("backup", self.path, self.file, *options, status=status).stderr

    def restore(self, *options, status=0):
        return hushstream("restore", self.path, self.file, *options, status=status).stderr

    def lose_state(self):
        with self.topic.admin() as admin:
            admin.delete_topics([self.topic.state])
            wait_for(lambda: self.topic.state not in admin.list_topics(), "the deletion")

    def trim(self, offset):
        with self.topic.admin() as admin:
            admin.delete_records({TopicPartition(self.topic.name, 0): offset})


@pytest.fixture
def service(topic, start):
    return partial(Service, topic, start)


def fits(results):
    """Without what rests on published scores, which depend on when each partition was read."""
    found = (own for own in results["results"] if own["operator"] == "fit")
    return [{k: v for k, v in own.items() if k not in ("served", "convergence")} for own in found]


def promise(results):
    return results["privacy"]["versions"], results["privacy"]["holds"]


def lost(results):
    return sum(own["lost"] for own in results["partitions"])


@pytest.mark.slow
def test_a_backup_of_a_running_service_outlives_its_state_topic_and_the_start_of_its_input(service):
    outputs = ("reports", "rejects", "predictions")
    own = service("".join(f'{kind}_topic = "{{}}.{kind}"\n' for kind in outputs))
    own.path.write_text(own.path.read_text().replace("{}", name := own.topic.name))
    own.send(200), own.send(100, 1)
    shown = reach(300, worker := own.start())
    assert "300 events" in own.backup()
    assert stat.S_IMODE(own.file.stat().st_mode) == 0o600
    saved = Run.restore(load_pipeline(own.path), own.file.read_bytes()).results()
    assert_same(json.loads(saved.to_json())["results"], shown["results"])
    assert "stop every worker" in own.restore("--replace", status=1)
    own.send(50), own.topic.send([b"{"])
    reach(351, worker), worker.close()
    own.send(25), own.topic.send([b"{"])
    twin = Run.restore(load_pipeline(own.path), own.file.read_bytes())
    later = [json.loads(row) for row in rows(300, 375)]
    twin.update({key: [row[key] for row in later] for key in ("bit", "x", "y")})

    own.lose_state(), own.trim(150)
    with pytest.raises(HushstreamError, match=r"offset 251.* 150 .*restore.*--accept-loss"):
        own.run(1)
    assert "privacy.versions will be at least 2" in own.restore()
    results = own.run(377)
    assert (results["events"], lost(results), promise(results)) == (377, 0, (2, True))
    assert_same(fits(results), fits(json.loads(twin.results().to_json())))
    written = [len(own.topic.read(f"{name}.{kind}")) for kind in outputs]
    assert written == [375, 2, 375]


@pytest.mark.slow
@one_client
def test_versions_count_the_restores_that_privatize_one_event(service):
    own = service()
    own.send(100), own.run(), own.backup()
    own.restore("--replace")
    own.send(50)
    assert promise(own.run()) == (1, True)  # Nothing had come after the backup.
    own.restore("--replace")
    assert promise(own.run()) == (2, True)
    own.backup(), own.send(50), own.run(), own.lose_state(), own.restore()
    assert promise(own.run()) == (2, True)  # Those were other events.
    own.lose_state(), own.restore()
    assert promise(own.run()) == (3, False)


@pytest.mark.slow
@one_client
def test_envelopes_are_restored_without_spending_privacy(service):
    own = service()
    own.path = own.topic.pipeline(text=SHARE.partition("[operators.fit]")[0])
    client = Client(own.path)

    def send(count):
        own.topic.send([client.report({"bit": n % 2}, {}).encode() for n in range(count)])

    send(60), own.run(60, privatized=True), own.backup(), send(40)
    before = own.run(100, privatized=True)
    own.lose_state(), own.restore()
    after = own.run(100, privatized=True)
    assert (after["results"], promise(after)) == (before["results"], (1, True))


@pytest.mark.slow
@one_client
def test_a_window_that_was_written_as_final_is_not_written_again(service, monkeypatch):
    monkeypatch.setattr(wall_clock, "IDLE_SECONDS", 0.2)
    own = service('windows_topic = "{}"\n[input]\ntime = "t"\nwindow = "1h"\ngrace = "1m"\n')
    own.path.write_text(own.path.read_text().replace("{}", out := f"{own.topic.name}.windows"))

    def run_through(*hours):
        times = [3600 * (480_000 + hour) + 30 * n for hour in hours for n in range(100)]
        events = [
            json.loads(row) | {"t": t} for row, t in zip(rows(0, len(times)), times, strict=True)
        ]
        own.topic.send([json.dumps(event).encode() for event in events])

        def has_written():
            position = worker.owned and worker.owned.run.positions.get(0)
            ends = [runs[-1][1] for runs in position.final_windows.values()] if position else []
            return ends == [480_000 + hours[-1] - 1]

        with closing(own.start()) as worker:
            step_until(has_written, worker)
            worker.commit()

    run_through(0, 1), own.backup(), run_through(2, 3)
    before = own.topic.read(out)
    own.lose_state(), own.restore(), run_through(4)
    after = own.topic.read(out)
    finals = [r.key for r in after if json.loads(r.value)["window"]["final"]]
    assert len(finals) == len(set(finals)) == 4 * 2
    settled = {r.key for r in before if json.loads(r.value)["window"]["final"]}
    assert len(settled) == 3 * 2
    assert not settled & {r.key for r in after[len(before) :]}


@pytest.mark.slow
@one_client
def test_a_restore_replaces_a_state_only_when_told_and_then_all_of_it(service):
    own = service('[input]\ngroup_by = ["g"]\n')
    own.send(1), own.run(), own.backup()
    with own.topic.admin() as admin:
        admin.create_partitions({own.topic.name: 3})
        wait_for(lambda: len(admin.describe_topics([own.topic.name])[0]["partitions"]) == 3, "it")
    own.send(99), own.send(40, 2)
    before = own.run()
    assert "holds 140 events, and the backup has 1 events; --replace" in own.restore(status=1)
    assert own.run()["results"] == before["results"]
    own.restore("--replace")
    own.backup()
    assert Run.restore(load_pipeline(own.path), own.file.read_bytes()).results().events == 1
    assert_same(fits(own.run()), fits(before))

    own.backup()
    own.topic.send([b"junk"], topic=own.topic.state, key=header_key(0))
    assert own.topic.state in own.backup(status=1)
    assert "a damaged state" in own.restore(status=1)
    own.restore("--replace")
    assert_same(fits(own.run()), fits(before))


@pytest.mark.slow
@one_client
def test_a_backup_leaves_out_an_open_transaction(service, monkeypatch):
    own = service()
    own.send(100), own.run(), own.send(50)
    own.path = own.topic.pipeline(text=SHARE, commit_seconds=NEVER)
    read_to(150, worker := own.start())
    with monkeypatch.context() as patch:
        patch.setattr(kafka_client(worker.job.kafka).producer, "commit", lambda _: None)
        worker.commit()
    assert "100 events" in own.backup()


@pytest.mark.slow
@one_client
def test_a_backup_from_before_the_inputs_start_needs_accept_loss(service):
    own = service('[privacy]\nperson = "who"\n')
    own.send(100), own.run(), own.backup(), own.send(100), own.run()
    own.lose_state(), own.trim(200)
    assert "offsets 100 to 199 were deleted" in own.restore(status=1)
    own.restore("--accept-loss"), own.send(10)
    results = own.run(110)
    # The people of the lost events may count again.
    assert (results["events"], lost(results), promise(results)) == (110, 100, (2, True))


@pytest.mark.slow
@one_client
def test_a_lost_state_stops_every_worker_until_the_loss_is_accepted(service):
    own = service()
    own.send(100), own.trim(30)
    assert lost(own.run(70)) == 0  # No state ever had the first 30.
    own.backup(), own.lose_state(), own.trim(90)
    with pytest.raises(HushstreamError, match="has no state"), closing(own.start()) as worker:
        reach(1, worker)
    assert "holds no state" in own.backup(status=1)
    results = own.run(10, accept_loss=True)
    assert (results["events"], lost(results)) == (10, 60)
    assert "has 70 events, and the state only 10" in own.backup(status=1)


@pytest.mark.slow
@one_client
def test_deleting_the_state_topic_starts_again_where_the_input_is_as_it_was(service, caplog):
    own = service()
    own.send(100), own.trim(30), own.run(70), own.lose_state()
    results = own.run(70)
    assert (results["events"], lost(results), promise(results)) == (70, 0, (2, True))
    assert "up to offset 100 is gone; starting again from offset 30" in caplog.text


@pytest.mark.slow
@one_client
def test_a_group_with_an_earlier_releases_offsets_or_with_none(service, caplog):
    own = service()
    own.send(100), own.trim(30)
    with own.topic.admin() as admin:
        offsets = {TopicPartition(own.topic.name, 0): OffsetAndMetadata(100, "")}

        def has_offsets():
            with suppress(CoordinatorNotAvailableError):  # A new broker has none at first.
                return admin.alter_group_offsets(own.topic.group, offsets) or True

        wait_for(has_offsets, "the group's coordinator")
        with pytest.raises(HushstreamError, match="has no state"):
            own.run(1)
        admin.delete_groups([own.topic.group])  # As when its offsets expire.
    with caplog.at_level("INFO", "hushstream"):
        assert own.run(70)["events"] == 70
    assert "has no saved state, and begins at offset 30" in caplog.text


class Files:
    """A collector's checkpoint and journal."""

    def __init__(self, folder):
        self.pipeline, self.path = folder / "p.toml", folder / "live" / "state"
        self.pipeline.write_text('name = "p"' + SHARE.partition("[operators.fit]")[0])
        self.path.parent.mkdir()
        self.file, self._client = folder / "backup", Client(self.pipeline)

    def open(self, path=None):
        return Journal(path or self.path, Run(load_pipeline(self.pipeline)), ())

    def events(self, path=None):
        with closing(self.open(path)) as journal:
            return journal.status.results.events

    def post(self, journal, count):
        decoder = EnvelopeDecoder(load_pipeline(self.pipeline))
        lines = (self._client.report({"bit": True}, {}) for _ in range(count))
        envelopes = [msgspec.json.decode(line, type=Envelope) for line in lines]
        journal.write(envelopes, decoder.read(envelopes))

    def command(self, name, *options, status=0, path=None):
        options = "--checkpoint", path or self.path, *options
        return hushstream(name, self.pipeline, self.file, *options, status=status).stderr


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_a_running_collectors_backup_has_its_journal_too(files, tmp_path):
    with closing(files.open()) as journal:
        files.post(journal, 30), journal._save(), files.post(journal, 12)
        assert "42 events" in files.command("backup")
        assert "in use" in files.command("restore", "--replace", status=1)
        files.post(journal, 8)
    files.command("restore", path=(other := tmp_path / "new" / "state"))
    assert files.events(other) == 42
    assert "holds 50 events, and the backup has 42" in files.command("restore", status=1)
    assert files.events() == 50
    files.command("restore", "--replace")
    assert files.events() == 42


def test_backups_amid_saves_have_all_that_was_acknowledged(files):
    pipeline, acknowledged, stop = load_pipeline(files.pipeline), [0], Event()

    def collect():
        while not stop.is_set():
            files.post(journal, 3)
            acknowledged[0] += 3
            if acknowledged[0] % 2:
                journal._save()

    with closing(files.open()) as journal:
        collecting = in_background(collect)
        try:
            while acknowledged[0] < 300 and not collecting.done():
                before = acknowledged[0]
                found = events_in(collected_snapshots(files.path, pipeline))
                assert before <= found <= acknowledged[0] + 3
        finally:
            stop.set()
            collecting.result()


@pytest.mark.parametrize(("saves", "events"), [(False, 35), (True, 30)])
def test_a_journal_that_has_lost_its_checkpoint_is_kept_if_it_follows_on(files, saves, events):
    journal = files.open()
    files.post(journal, 30), files.command("backup"), files.post(journal, 2)
    if saves:
        journal._save()
    files.post(journal, 3)
    journal._file.close(), files.path.unlink()
    if saves:
        assert "3 reports that do not follow on" in files.command("restore", status=1)
    assert f"restored {events} events" in files.command("restore", *["--replace"] * saves)
    assert files.events() == events


@pytest.mark.parametrize("first", ["checkpoint", "journal"])
@pytest.mark.parametrize("between", [0, 5])
def test_files_copied_on_either_side_of_a_save_start_or_name_the_remedy(
    files, tmp_path, first, between
):
    copies = [(files.path, copy := tmp_path / "copy"), (journal_of(files.path), journal_of(copy))]
    copies = copies if first == "checkpoint" else copies[::-1]
    with closing(files.open()) as journal:
        files.post(journal, 10), journal._save(), files.post(journal, between)
        shutil.copy(*copies[0])
        journal._save(), files.post(journal, 2)
        shutil.copy(*copies[1])
    if first == "checkpoint" and between:
        with pytest.raises(HushstreamError, match=r"5 reports are missing.*restore.*delete the j"):
            files.events(copy)
        journal_of(copy).unlink()
        assert files.events(copy) == 10
    else:
        assert files.events(copy) == (12 if first == "checkpoint" else 10 + between)


def test_the_wrong_file_is_neither_restored_nor_overwritten(files, tmp_path):
    with closing(files.open()) as journal:
        files.post(journal, 10)
    files.file.write_text("notes")
    assert "is no backup" in files.command("backup", status=1)
    files.command("backup", "--replace")
    whole, new = files.file.read_bytes(), tmp_path / "new"
    assert (
        "a collector's files; give"
        in hushstream("restore", files.pipeline, files.file, status=1).stderr
    )
    assert "own files" in files.command("backup", path=files.file, status=2)
    files.file.write_bytes(whole[:-20] + bytes(20))
    assert "damaged" in files.command("restore", path=new, status=1)
    files.file.write_bytes(whole)
    files.pipeline.write_text(files.pipeline.read_text().replace("1.0", "2.0"))
    assert "other settings of 'share'" in files.command("restore", path=new, status=1)
    assert not new.exists()


def saved_backup(name, file):
    saved = msgspec.msgpack.decode(gzip.decompress((SAVED / "backup-1" / name).read_bytes()))
    file.write_bytes(saved["backup"])
    return saved["pipeline"], json.loads(saved["results"])


def formats(file):
    snapshots, _ = read_file(file.read_bytes())
    return {key: version_of(value) for own in snapshots.values() for key, value in own.items()}


def estimates(results):
    return [
        [own["n"], [e["value"] for e in own["estimates"].values()]] for own in results["results"]
    ]


def test_a_saved_backup_of_a_collector_is_restored(files):
    text, results = saved_backup("collector.gz", files.file)
    files.pipeline.write_text(f'name = "p"{text}')
    files.command("restore")
    with closing(files.open()) as journal:
        assert_same(estimates(json.loads(journal.status.results.to_json())), estimates(results))


def test_a_saved_checkpoint_and_journal_hold_the_saved_envelopes_and_their_ids(tmp_path):
    """The checkpoint has the first 12, and the journal the other 8. Their noise is negligible."""
    folder = shutil.copytree(SAVED / "collector-3", tmp_path / "saved")
    pipeline = load_pipeline(folder / "pipeline.toml")
    lines = (folder / "envelopes.jsonl").read_text().splitlines()
    (direct := Run(pipeline)).receive(lines)
    with closing(Journal(folder / "state", recovered := Run(pipeline), ())):
        assert recovered.results().events == 20
        recovered.receive(lines)  # They are all repeats.
    yes = [n % 3 == 0 for n, line in enumerate(lines) if "happy_report" in line]
    for results in direct.results(), recovered.results():
        assert results.usage() == {"happiness": (len(yes), 0), "plans": (20 - len(yes), 0)}
        share = results.of("happiness").estimates["proportion"].value
        assert share == pytest.approx(sum(yes) / len(yes), abs=1e-6)
        assert results.privacy.per == "person"
    assert_same(*(estimates(json.loads(run.results().to_json())) for run in (recovered, direct)))


@pytest.mark.slow
@one_client
@pytest.mark.parametrize("name", ["service.gz", "service-of-format-2.gz"])
def test_a_saved_backup_of_a_service_is_restored_in_its_own_format(service, name):
    own = service()
    text, results = saved_backup(name, own.file)
    own.path = own.topic.pipeline(text=text)
    assert "is from the topic" in own.restore(status=1)
    saved = formats(own.file)
    own.restore("--accept-loss"), own.backup()
    assert formats(own.file) == saved
    found = own.run(results["events"])
    assert_same(estimates(found), estimates(results), 1e-6)
    assert promise(found) == promise(results)


@pytest.mark.slow
@one_client
def test_a_running_collector_follows_a_state_topic_that_was_restored(service):
    own = service('[input]\ngroup_by = ["g"]\n')
    own.send(1), own.run(), own.backup(), own.send(9), own.run()
    with closing(Collector(own.topic.folder, own.path)) as collector:
        wait_for(lambda: collector.results()["events"] == 10, "the state")
        own.lose_state(), own.restore()
        wait_for(lambda: collector.results()["events"] == 1, "the restored state", 20)
