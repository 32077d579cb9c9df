"""Decodes what clients send: envelopes of reports. Nothing in them is trusted."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from hushstream.operators.clusters import BUCKETS

from ..pipeline import Pipeline
from ..pipeline.slicing.windows import TIMESTAMP
from .batch import LONGEST_MESSAGE, NOT_ASKED, Batch, Fault, Reason, Rejection, Reports
from .json_format import parse_leniently
from .messages import Messages, Positions
from .values import BUCKET, read_unit, read_values

REPORT_VERSION = 1

Whole = Annotated[int, Meta(ge=0, le=2**53)]
Fingerprint = Annotated[str, Meta(max_length=8)]


class Report(Struct, omit_defaults=True):
    """One privatizer's report, as a client sends it."""

    settings: str
    value: list[Whole]
    centre: Whole | None = None


class Envelope(Struct, omit_defaults=True):
    """What a client sends for one event: its reports by privatizer, and any exposed fields.

    Each report is checked on its own, so that a bad one costs no other.
    """

    hushstream: int
    reports: dict[str, Any]
    exposed: dict[str, Any] = {}
    seeded: bool = False
    timestamp: Annotated[int, Meta(ge=-1, le=2**53)] | None = None
    id: Annotated[str, Meta(min_length=1, max_length=64)] | int | None = None
    cohort: Annotated[int, Meta(ge=0, lt=BUCKETS)] | None = None
    limit: Fingerprint | None = None
    where: Fingerprint | None = None
    sampled: bool = False
    """Whether it was asked only the questions in `reports`, where None is then no answer."""

    @property
    def id_hash(self) -> int:
        if self.id is None:
            return 0
        text = str(self.id).encode(errors="surrogatepass")
        return int.from_bytes(blake2b(text, digest_size=8).digest()) or 1


class EnvelopeDecoder:
    """Decodes clients' envelopes into a batch, and checks each report against the pipeline."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.width = 1 + sum(field.length or 1 for field in pipeline.exposed_fields)
        self.width += sum(len(p.mechanism.alphabet) for p in pipeline.privatizers.values())
        self.absent = set[str]()
        """Stays empty: a report that is missing is counted as such."""
        self._decode = msgspec.json.Decoder(Envelope).decode

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvelopeDecoder, (self.pipeline,)

    def decode(
        self,
        messages: Messages,
        positions: Positions,
        source: str,
        unit: str,
        partition: int = 0,
    ) -> Batch:
        envelopes, rejections, gaps = list[Envelope](), [], []
        for position, message in zip(positions, messages, strict=True):
            envelope = message if isinstance(message, Reason) else self._envelope(message)
            if isinstance(envelope, Reason):
                rejections.append(Rejection(source, unit, int(position), envelope))
                gaps.append(len(envelopes))
            else:
                envelopes.append(envelope)
        return replace(self.read(envelopes), rejections=rejections, partition=partition, gaps=gaps)

    def read(self, envelopes: Sequence[Envelope]) -> Batch:
        if self.pipeline.slicing.filter.fields:
            envelopes = [*map(self._under_where, envelopes)]
        columns = {
            field: read_values(field, [envelope.exposed.get(field.name) for envelope in envelopes])
            for field in self.pipeline.exposed_fields
        }
        known, slicing = self.pipeline.privatizers.keys(), self.pipeline.slicing
        limit, where = self.pipeline.limit.fingerprint or False, slicing.filter.fingerprint
        reports = {name: self._reports(name, envelopes) for name in known}
        asked = {name: sent.faults != NOT_ASKED for name, sent in reports.items()}
        batch = Batch(
            len(envelopes),
            columns,
            seeded=any(envelope.seeded for envelope in envelopes),
            reports=reports,
            asked=None if all(own.all() for own in asked.values()) else asked,
            report_ids=np.array([envelope.id_hash for envelope in envelopes], np.uint64),
            unknown_reports=np.array([len(e.reports.keys() - known) for e in envelopes], np.int64),
            cohorts=np.array([envelope.cohort for envelope in envelopes], np.float64),
            limited=np.array([envelope.limit == limit for envelope in envelopes], np.bool_),
            matched=np.array([envelope.where == where for envelope in envelopes], np.bool_),
            stated_timestamps=np.array([envelope.timestamp for envelope in envelopes], np.float64),
        )
        # A source that has timestamps of its own stamps it again.
        is_by_timestamp = (steps := self.pipeline.time_steps) and steps.field == TIMESTAMP
        return batch.stamped([-1] * batch.size) if is_by_timestamp else batch

    def stripped(self, message: bytes) -> bytes | Reason:
        """An envelope, with no more in it than this pipeline may expose."""
        if isinstance(envelope := self._envelope(message), Reason):
            return envelope
        self.strip(envelope)
        envelope.reports = {n: _well_formed(sent) for n, sent in envelope.reports.items()}
        return json.dumps(msgspec.to_builtins(envelope), separators=(",", ":")).encode()

    def strip(self, envelope: Envelope) -> None:
        allowed = self.pipeline.boundary.exposed
        envelope.exposed = {name: v for name, v in envelope.exposed.items() if name in allowed}
        unit = self.pipeline.slicing.unit
        if unit and [f for f in self.pipeline.exposed_fields if f.name == unit.name] == [unit]:
            bucket = read_unit(envelope.exposed.pop(unit.name, None))
            if not math.isnan(bucket):
                envelope.exposed[unit.name] = BUCKET.format(int(bucket))

    def is_over_epsilon(self, envelope: Envelope) -> bool:
        """Whether it answers more than fits. What was made under other settings has no known cost,
        and is never used."""
        sampling, fingerprints = self.pipeline.sampling, self.pipeline.fingerprints
        if not sampling.is_active:
            return False
        names = envelope.reports.keys() & sampling.shares.keys()
        if sampling.allows(names):
            return False

        def is_of_other_settings(name: str) -> bool:
            known = [then.settings for then in fingerprints.earlier_lists(name).values()]
            known.append(fingerprints.reports[name])
            sent = _well_formed(envelope.reports[name])
            return type(sent) is Report and sent.settings not in known

        return not sampling.allows(name for name in names if not is_of_other_settings(name))

    def _under_where(self, envelope: Envelope) -> Envelope:
        """One that passed another `where`, and lacks the fields for ours, is of other settings.

        Filtering it out would lose it in silence.
        """
        slicing = self.pipeline.slicing
        if envelope.where in (None, slicing.filter.fingerprint) or all(
            field.name in envelope.exposed for field in slicing.filter.fields
        ):
            return envelope
        placing = {field.name for field in slicing.fields}
        return msgspec.structs.replace(
            envelope,
            reports=dict.fromkeys(envelope.reports, Report("", [])),
            exposed={name: value for name, value in envelope.exposed.items() if name in placing},
            where=slicing.filter.fingerprint,
        )

    def _envelope(self, message: bytes | None) -> Envelope | Reason:
        if message is None:
            return Reason.TOMBSTONE
        if len(message) > LONGEST_MESSAGE:
            return Reason.TOO_LONG
        try:
            envelope: Envelope | Reason = self._decode(message.decode())
        except (ValueError, RecursionError):
            table = parse_leniently(message)
            envelope = table if isinstance(table, Reason) else _from_table(table)
        if isinstance(envelope, Envelope) and envelope.hushstream != REPORT_VERSION:
            return Reason.REPORT_VERSION
        if isinstance(envelope, Envelope) and self.is_over_epsilon(envelope):
            return Reason.OVER_EPSILON
        return envelope

    def _reports(self, name: str, envelopes: Sequence[Envelope]) -> Reports:
        privatizer, fingerprints = self.pipeline.privatizers[name], self.pipeline.fingerprints
        settings = fingerprints.reports[name]
        mechanism, allowed = privatizer.mechanism, privatizer.follows and privatizer.follows.centres
        width, blank = len(mechanism.alphabet), [0] * len(mechanism.alphabet)
        rows, earlier = list[list[int]](), defaultdict[str, list[tuple[int, list[int]]]](list)
        centres, faults = np.zeros((2, len(envelopes)), np.int64)
        for row, envelope in enumerate(envelopes):
            rows.append(blank)
            if envelope.sampled and name not in envelope.reports:
                faults[row] = NOT_ASKED
                continue
            if not isinstance(report := _well_formed(envelope.reports.get(name)), Report):
                faults[row] = Fault.MISSING if report is None else Fault.INVALID
                continue
            centred = not allowed if report.centre is None else report.centre in (allowed or ())
            if report.settings != settings:
                faults[row] = Fault.OTHER_SETTINGS
                earlier[report.settings].append((row, report.value))
            elif not centred or len(report.value) != width:
                faults[row] = Fault.INVALID
            else:
                rows[row] = report.value
                if report.centre:
                    centres[row] = report.centre
        values = np.array(rows, np.int64).reshape(len(rows), width)
        faults[(faults == 0) & ~mechanism.could_send(values)] = Fault.INVALID
        for length, then in fingerprints.earlier_lists(name).items() if earlier else ():
            for row, value in earlier.get(then.settings, ()):
                is_valid = len(value) == then.mechanism.members and value == sorted({*value})
                if is_valid and value[-1] <= length:
                    values[row], centres[row] = value + [-1] * (width - len(value)), length
                faults[row] = 0 if centres[row] else Fault.INVALID
        return Reports(np.where(faults[:, None] == 0, values, np.nan), centres, faults)


def _well_formed(sent: Any) -> Report | bool | None:
    """What was sent, as a report. False stands for what is no report, and is just as invalid."""
    try:
        return sent if sent is None or type(sent) is Report else msgspec.convert(sent, Report)
    except ValueError:
        return False


def _from_table(table: dict[str, Any]) -> Envelope | Reason:
    try:
        return msgspec.convert(table, Envelope)
    except ValueError:
        version = table.get("hushstream")
        newer = type(version) is int and version != REPORT_VERSION
        return Reason.REPORT_VERSION if newer else Reason.NOT_A_REPORT
