"""A collector whose journal, checkpoint or folder is deleted or replaced while it runs."""

import json
import os
import shutil
from contextlib import ExitStack, closing

import pytest

from collectors import SURVEY, Collector, envelope
from experiments.fleet import wait_for
from hushstream.stream import Run, load_pipeline
from hushstream.stream.collector.journal import Journal
from hushstream.stream.decoding.envelopes import Envelope, EnvelopeDecoder
from hushstream.stream.errors import HushstreamError

PIPELINE = load_pipeline(SURVEY)
MISHAPS = {
    "journal deleted": lambda live, old: (live / "saved.journal").unlink(),
    "checkpoint deleted": lambda live, old: (live / "saved").unlink(),
    "folder deleted": lambda live, old: shutil.rmtree(live),
    "folder moved": lambda live, old: live.rename(live.with_name("moved")),
    "folder replaced": lambda live, old: (shutil.rmtree(live), old.rename(live)),
    "journal emptied": lambda live, old: (live / "saved.journal").write_bytes(b""),
    "journal replaced": lambda live, old: (old / "saved.journal").replace(live / "saved.journal"),
    "checkpoint replaced": lambda live, old: (old / "saved").replace(live / "saved"),
    "both overwritten": lambda live, old: shutil.copytree(old, live, dirs_exist_ok=True),
}


@pytest.fixture
def opened(tmp_path):
    with ExitStack() as stack:

        def journal(folder="live"):
            (tmp_path / folder).mkdir(exist_ok=True)
            own = Journal(tmp_path / folder / "saved", Run(PIPELINE), ())
            stack.callback(lambda: own._file.close())
            return own

        yield journal


@pytest.fixture
def after_a_kill(opened, tmp_path):
    """The events that a collector would find in the files as they are now."""

    def count():
        shutil.copytree(tmp_path / "live", tmp_path / "killed", dirs_exist_ok=True)
        with closing(opened("killed")) as journal:
            return journal.status.results.events

    return count


def write(journal, count):
    envelopes = [Envelope(**envelope()) for _ in range(count)]
    journal.write(envelopes, EnvelopeDecoder(PIPELINE).read(envelopes))


@pytest.mark.parametrize("next_step", ["write", "tend", "close"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_what_was_acknowledged_is_saved_again(opened, after_a_kill, tmp_path, mishap, next_step):
    with closing(opened()) as journal:
        write(journal, 1)
        shutil.copytree(tmp_path / "live", tmp_path / "old")
    write(journal := opened(), 10)
    MISHAPS[mishap](tmp_path / "live", tmp_path / "old")
    write(journal, 100) if next_step == "write" else getattr(journal, next_step)()
    assert after_a_kill() == (111 if next_step == "write" else 11)


def test_a_write_during_which_the_journal_goes_is_refused(
    opened, after_a_kill, tmp_path, monkeypatch
):
    write(journal := opened(), 10)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (tmp_path / "live" / "saved.journal").unlink())
        with pytest.raises(HushstreamError, match="deleted"):
            write(journal, 100)
    journal.tend()
    write(journal, 1)
    assert after_a_kill() == 11


def test_reports_are_refused_while_the_folder_cannot_be_made(
    opened, after_a_kill, tmp_path, monkeypatch
):
    monkeypatch.setattr("hushstream.stream.collector.journal.RETRY_SECONDS", 0)
    write(journal := opened(), 10)
    shutil.rmtree(live := tmp_path / "live")
    live.touch()
    with pytest.raises(HushstreamError):
        write(journal, 100)
    assert journal.trouble
    live.unlink()
    journal.tend()
    assert (journal.trouble, after_a_kill()) == (None, 10)


def test_two_collectors_destroy_nothing_of_each_others(opened, after_a_kill, tmp_path):
    def events_in(name):
        return Run.restore(PIPELINE, (live / name).read_bytes()).results().events

    write(first := opened(), 10)
    shutil.rmtree(live := tmp_path / "live")
    write(second := opened(), 3)
    with pytest.raises(HushstreamError, match="in use"):
        write(first, 100)
    with pytest.raises(HushstreamError, match=r"saved\.rescued"):
        first.close()
    assert (after_a_kill(), events_in("saved.rescued")) == (3, 10)

    shutil.rmtree(live)
    with closing(opened()) as third:
        write(third, 5)
    second.tend()
    assert (after_a_kill(), events_in("saved.replaced")) == (3, 5)


def test_a_start_without_the_journal_says_so(opened, tmp_path, caplog):
    opened().close()
    opened().close()
    assert not caplog.messages
    (tmp_path / "live" / "saved.journal").unlink()
    opened()
    assert "saved.journal is missing" in caplog.text


@pytest.mark.slow
def test_every_report_that_got_200_outlasts_a_deleted_folder_and_a_kill(tmp_path):
    (live := tmp_path / "live").mkdir()
    with closing(Collector(tmp_path, SURVEY, "--checkpoint", live / "saved")) as door:
        assert door.post(*(envelope() for _ in range(100)))[0] == 200
        live.rename(tmp_path / "gone")
        wait_for((live / "saved").exists, "a new checkpoint")
        (live / "saved.journal").unlink()
        lines = [json.dumps(envelope()) for _ in range(1000)]
        wait_for(lambda: door.post(*lines)[0] == 200, "an answer of 200")
        door.close()
        door.start()
        assert door.results()["events"] == 1100
