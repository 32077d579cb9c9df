"""Signals, quiet pipes and full disks."""

import json
import resource
import signal
import subprocess
import sys
from functools import partial

import pytest

from hushstream.stream import Run, load_pipeline
from support import COMMAND, results_after, service_process

LINES = {
    "csv": ["bit\n", *["1\n"] * 3],
    "json": [json.dumps({"bit": 1}) + "\n"] * 3,
}


@pytest.fixture
def pipeline(tmp_path):
    path = tmp_path / "p.toml"
    path.write_text('name = "p"\noperators.share = { type = "proportion", input = "bit" }')
    return path


def send(process, lines):
    process.stdin.write("".join(lines))
    process.stdin.flush()


@pytest.mark.slow_repeats
@pytest.mark.parametrize("kind", LINES)
def test_a_slow_pipe_is_counted_as_it_comes(pipeline, kind):
    with service_process("replay", pipeline, "-", stdin=subprocess.PIPE) as (process, url):
        send(process, LINES[kind])
        assert results_after(url, 3)["events"] == 3
        send(process, LINES[kind][-1:])
        assert results_after(url, 4)["events"] == 4


@pytest.mark.slow_repeats
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("sent", "events"), [([], 0), (LINES["csv"], 3), ([*LINES["json"], '{"bi'], 3)]
)
def test_a_signal_ends_a_quiet_pipe_and_saves_what_came(pipeline, ending, sent, events):
    options = "-", "--checkpoint", (saved := pipeline.with_name("saved"))
    with service_process("replay", pipeline, *options, stdin=subprocess.PIPE) as (process, url):
        send(process, sent)
        results_after(url, events)
        process.send_signal(ending)
        assert process.wait(5)
        assert "Traceback" not in process.stdout.read()
    if events:
        assert Run.restore(load_pipeline(pipeline), saved.read_bytes()).results().events == events


def test_ctrl_c_during_the_imports_prints_no_traceback(pipeline):
    command = [sys.executable, "-X", "importtime", COMMAND, "replay", pipeline, "-"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=heed, **pipes) as process:
        next(line for line in process.stderr if b"numpy" in line)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
        assert process.wait(5)


def test_a_full_disk_leaves_the_old_page_and_still_prints_the_results(pipeline):
    (page := pipeline.with_name("page.html")).write_text("the old page")
    done = subprocess.run(
        [COMMAND, "replay", pipeline, "-", "--json", "--html", page],
        input="".join(LINES["csv"]),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert (done.returncode, json.loads(done.stdout)["events"]) == (1, 3)
    assert f"{page}: File too large" in done.stderr
    assert page.read_text() == "the old page"
    assert {path.name for path in page.parent.iterdir()} == {"p.toml", "page.html"}
