"""Errors that are the user's to mend. Their messages are shown as they are, and quote no data."""

import shlex


class HushstreamError(Exception):
    exit_status = 1


class PipelineError(HushstreamError):
    """The pipeline file is wrong."""

    exit_status = 2


class InputError(HushstreamError):
    """A file of events cannot be read."""


class SnapshotError(HushstreamError):
    """A saved state is damaged, too new, or from other settings."""


class SettingsChanged(SnapshotError):
    def __init__(self, operators: list[str]) -> None:
        super().__init__(operators)
        self.operators = operators

    def __str__(self) -> str:
        return (
            f"the saved state of {', '.join(self.operators)} is for other settings than this "
            "pipeline has; undo the change, or discard that state with "
            + " ".join(f"--reset {shlex.quote(name)}" for name in self.operators)
        )


def problem_at(path: str, problem: str) -> PipelineError:
    return PipelineError(f"{path}: {problem}")
