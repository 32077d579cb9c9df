"""Decides whether a worker may migrate, discard or redirect state that another pipeline file saved.

A migration, `--reset` and `--accept-loss` apply only to the state that a worker finds at its start,
and only once nobody else writes it. Otherwise workers on different files would undo each other's
work.
"""

from collections.abc import Mapping

from ..errors import HushstreamError
from ..state.records import Records
from ..state.snapshots import effects_on, header_key, outdated_parts, read_header, refusal
from .job import Job


class Takeover:
    """Tracks the saved state that another pipeline file wrote, and refuses it unless allowed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._found: dict[int, bytes | None] | None = None
        self.pending: set[int] = set()
        """The partitions whose state is still that of the other file."""

    def review(self, snapshots: Mapping[int, Records]) -> None:
        """Check the snapshots that have changed. The first call must have them all."""
        headers = {number: own.get(header_key(number)) for number, own in snapshots.items()}
        is_first, self._found = self._found is None, headers if self._found is None else self._found
        for number, records in snapshots.items():
            if not self._is_foreign(records, number, is_first):
                self.pending.discard(number)
            elif headers[number] == self._found.get(number):
                self.pending.add(number)
            else:
                raise self._rivalry()

    def _is_foreign(self, records: Records, number: int, is_first: bool) -> bool:
        job, position = self._job, read_header(records, number).position
        is_moved = bool(position and position.topic != job.kafka.topic)
        if position and is_moved and not job.accept_loss:
            raise HushstreamError(
                f"{job.kafka.state_topic} holds the state of a pipeline that reads "
                f"{position.topic!r}, not {job.kafka.topic!r}; give each pipeline its own `name`"
            )
        effects = effects_on(records, number, job.pipeline)
        outdated = outdated_parts(records, number, job.pipeline, effects)
        if refused := sorted(set(outdated) - set(job.reset)):
            raise refusal(refused) if is_first else self._rivalry()
        return is_moved or bool(outdated) or any(own.action != "keeps" for own in effects.values())

    def _rivalry(self) -> HushstreamError:
        return HushstreamError(
            f"another worker of {self._job.pipeline.name!r} is running with a different pipeline "
            "file; stop every worker, and start them all with the same one"
        )
