"""The tests' way of running the command in their own process matches a real process."""

import gc
import logging
import os
import signal
import subprocess
import sys

import pytest

import in_process
from support import COMMAND, hushstream

ROWS = "g,bit\nZürich,1\nZürich,0\nragged\n"


@pytest.fixture
def pipeline(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        'name = "p"\ninput.group_by = ["g"]\n'
        'operators.share = { type = "proportion", input = "bit" }'
    )
    return path


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("options", "stdin", "status"),
    [([], ROWS, 0), (["--csv"], "g,bit\n", 1), (["--unknown"], ROWS * 10_000, 2)],
    ids=["results", "error", "usage"],
)
def test_it_writes_what_a_process_does(pipeline, options, stdin, status):
    command = [COMMAND, "replay", str(pipeline), "-", *options]
    real = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    assert real.returncode == status
    assert vars(in_process.run(command, stdin)) == vars(real)


def test_it_leaves_the_process_as_it_was(pipeline):
    def state():
        logs = logging.getLogger(), logging.getLogger("hushstream")
        return (
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            [([*log.handlers], log.level) for log in logs],
            (gc.get_threshold(), sys.getswitchinterval()),
            (sys.stdin, sys.stdout, sys.stderr, sys.argv),
            [os.fstat(descriptor).st_ino for descriptor in range(3)],
        )

    before, options = state(), ("--checkpoint", pipeline.with_name("saved"))
    hushstream("replay", pipeline, "-", *options, "--listen", "127.0.0.1:0", stdin=ROWS)
    assert state() == before


def test_a_usage_error_fails_a_test_that_did_not_expect_it(pipeline):
    with pytest.raises(AssertionError, match="No such option"):
        hushstream("replay", pipeline, "-", "--unknown")
