"""Errors that are the user's to mend. Their messages are shown as they are, and quote no data."""


class HushstreamError(Exception):
    exit_status = 1


class PipelineError(HushstreamError):
    """The pipeline file is wrong."""

    exit_status = 2


class InputError(HushstreamError):
    """A file of events cannot be read."""


class SnapshotError(HushstreamError):
    """A saved state is damaged, too new, or from other settings."""


def problem_at(path: str, problem: str) -> PipelineError:
    return PipelineError(f"{path}: {problem}")
