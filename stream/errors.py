"""Errors that are the user's to mend. Their messages are shown as they are, and quote no data."""

import shlex
import traceback

from hushstream.operators.errors import HushstreamError as HushstreamError
from hushstream.operators.errors import SnapshotError as SnapshotError


class PipelineError(HushstreamError):
    """The pipeline file is wrong.

    >>> from hushstream.stream import parse_pipeline
    >>> parse_pipeline('name = "empty"')
    Traceback (most recent call last):
    hushstream.stream.errors.PipelineError: operators: is missing
    """

    exit_status = 2


class InputError(HushstreamError):
    """Events, or a file or a document that holds them, cannot be read.

    >>> from hushstream.stream import Results
    >>> Results.from_json("[]")
    Traceback (most recent call last):
    hushstream.stream.errors.InputError: not a results document, ...
    """


def settings_changed(operators: list[str]) -> SnapshotError:
    return SnapshotError(
        f"the saved state of {', '.join(operators)} is for other settings than this "
        "pipeline has; undo the change, or discard that state with "
        + " ".join(f"--reset {shlex.quote(name)}" for name in operators)
    )


def problem_at(path: str, problem: str) -> PipelineError:
    return PipelineError(f"{path}: {problem}")


def fault_text(error: Exception) -> str:
    """For the log. A library's message may quote an event, so only the place and kind are shown."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{frames}{type(error).__name__}: this is a fault in hushstream; please report it"
