"""Checks the envelopes of requests, and hands those of many to the store at once."""

from __future__ import annotations

import asyncio
import logging
import time
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Annotated, NamedTuple, Protocol

import msgspec
import numpy as np
from msgspec import Meta

from ..background import in_background
from ..decoding.batch import Batch, Fault
from ..decoding.envelopes import REPORT_VERSION, Envelope, EnvelopeDecoder, Report
from ..errors import HushstreamError, fault_text
from ..monitoring.status import LiveStatus
from ..pipeline import Pipeline

log = logging.getLogger("hushstream")

LONGEST_ENVELOPE = 2**17
MOST_WAITING_BYTES = 2**23
QUEUE_SECONDS = 8 * 86_400  # An envelope may fall due a day after its period, and then wait a week.
FURTHEST_SECONDS = 3600  # Ahead of this machine's clock.

Name = Annotated[str, Meta(max_length=200)]


class Submitted(Envelope, omit_defaults=True):
    """An envelope of reports as the collector accepts it from the public.

    Its types are stricter than `Envelope`'s, so a malformed report is refused and not just counted.
    """

    reports: Annotated[dict[Name, Report | None], Meta(max_length=256)]


class Refusal(Exception):
    """A refused request: its HTTP status, the reason, the line to blame and when to retry."""

    def __init__(self, status: int, reason: str, line: int | None = None, wait: float = 5) -> None:
        self.status, self.reason, self.line, self.wait = status, reason, line, wait


class Store(Protocol):
    """Where the collector makes envelopes durable: a Kafka topic, or a journal on disk."""

    status: LiveStatus
    trouble: str | None
    """Why it can take nothing now."""

    def write(self, envelopes: Sequence[Envelope], batch: Batch) -> None:
        """Returns once they are durable. The `batch` is the same envelopes, as columns."""

    def tend(self) -> None:
        """Do what is due, such as trying to end trouble. It is called often."""

    def close(self) -> None: ...


class Waiting(NamedTuple):
    """One request's envelopes and their line numbers, queued for the next write to the store."""

    lines: list[int]
    envelopes: list[Envelope]
    answer: asyncio.Future[Refusal | None]


class Intake:
    """The collector's queue, which checks requests' envelopes and stores many in one write.

    A request is stored whole or not at all.
    """

    def __init__(self, pipeline: Pipeline, store: Store, takes_seeded: bool = False) -> None:
        self._pipeline, self._store, self._decoder = pipeline, store, EnvelopeDecoder(pipeline)
        self._decode, self._takes_seeded = msgspec.json.Decoder(Submitted).decode, takes_seeded
        # A time is rounded down to its window, and an envelope may wait for its period's end.
        steps = pipeline.slicing.windows or pipeline.time_steps
        spans = steps, pipeline.limit.at_end and pipeline.limit.periods
        self._oldest = QUEUE_SECONDS + sum(span.seconds for span in spans if span)
        self._waiting, self._bytes = list[Waiting](), 0
        self._writing: asyncio.Task[None] | None = None

    def check_room(self) -> None:
        if self._store.trouble or self._bytes > MOST_WAITING_BYTES:
            raise Refusal(503, "reports cannot be stored just now")

    async def take(self, body: bytes) -> int:
        self.check_room()
        now = time.time()
        lines = {n: line for n, line in enumerate(body.split(b"\n"), 1) if line.strip()}
        if not lines:
            raise Refusal(400, "the body must have an envelope on each line")
        envelopes = [self._envelope(line, number, now) for number, line in lines.items()]
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(Waiting([*lines], envelopes, answer))
        self._bytes += len(body)
        if not self._writing or self._writing.done():
            self._writing = asyncio.create_task(self._write_all())
        if refusal := await answer:
            raise refusal
        return len(envelopes)

    def _envelope(self, line: bytes, number: int, now: float) -> Envelope:
        if len(line) > LONGEST_ENVELOPE:
            raise Refusal(413, f"an envelope may have {LONGEST_ENVELOPE} bytes", number)
        try:
            envelope = self._decode(line)
        except (ValueError, RecursionError):
            raise Refusal(400, "this is no envelope of reports", number) from None
        if not envelope.sampled and None in envelope.reports.values():
            raise Refusal(400, "this is no envelope of reports", number)
        if envelope.hushstream != REPORT_VERSION:
            raise Refusal(400, "this envelope is of another version", number)
        # Anyone could otherwise void the stated privacy.
        if envelope.seeded and not self._takes_seeded:
            raise Refusal(400, "seeded reports are not private, and need --allow-seeded", number)
        if self._decoder.is_over_epsilon(envelope):
            raise Refusal(400, "it answers more than fits in [privacy] epsilon", number)
        if envelope.timestamp is None:
            envelope.timestamp = 1000 * int(now)
        elif not -self._oldest <= envelope.timestamp / 1000 - now <= FURTHEST_SECONDS:
            raise Refusal(400, "its time is too far from the present", number)
        if envelope.exposed:
            self._decoder.strip(envelope)
        return envelope

    async def _write_all(self) -> None:
        while self._waiting:
            await asyncio.sleep(0)  # So that requests that have arrived join this write.
            waiting, self._waiting, self._bytes = self._waiting, [], 0
            try:
                refusals = await asyncio.wrap_future(in_background(partial(self._write, waiting)))
            except Exception as error:
                if not isinstance(error, HushstreamError):
                    log.error("%s", fault_text(error))
                refusals = [Refusal(503, "reports cannot be stored just now") for _ in waiting]
            for request, refusal in zip(waiting, refusals, strict=True):
                if not request.answer.done():
                    request.answer.set_result(refusal)

    def _write(self, waiting: list[Waiting]) -> list[Refusal | None]:
        envelopes = [envelope for request in waiting for envelope in request.envelopes]
        batch, refusals = self._decoder.read(envelopes), list[Refusal | None]([None] * len(waiting))
        ends = list(accumulate(len(request.lines) for request in waiting))
        for row, reason in sorted(self._faults(batch).items(), reverse=True):
            index = bisect_right(ends, row)
            refusals[index] = Refusal(400, reason, waiting[index].lines[row - ends[index]])
        if any(refusals):
            rows = np.flatnonzero(np.repeat([not own for own in refusals], np.diff([0, *ends])))
            batch = self._decoder.read(envelopes := [envelopes[row] for row in rows.tolist()])
        if envelopes:
            self._store.write(envelopes, batch)
        return refusals

    def _faults(self, batch: Batch) -> dict[int, str]:
        """By row. A report under other settings is kept, as the service may know them."""
        faults: dict[int, str] = {}
        for name, sent in (batch.reports or {}).items():
            rows = np.flatnonzero(sent.faults == Fault.INVALID).tolist()
            faults |= dict.fromkeys(rows, f"{name!r} cannot have made this report")
        if (steps := self._pipeline.time_steps) and steps.field in batch.columns:
            ahead = batch.columns[steps.field] - time.time()
            rows = np.flatnonzero((ahead < -self._oldest) | (ahead > FURTHEST_SECONDS)).tolist()
            faults |= dict.fromkeys(rows, "its time is too far from the present")
        return faults
