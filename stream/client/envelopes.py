"""Writes reports, and the exposed fields that the caller allows, as envelopes."""

import math
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from hushstream.operators.contract import Column, Field
from hushstream.operators.errors import suggestion
from hushstream.operators.tokens import CUT, Items, token_name

from ..decoding.batch import Batch
from ..decoding.envelopes import REPORT_VERSION, Envelope, Report
from ..decoding.values import BUCKET
from ..errors import PipelineError
from ..pipeline import Pipeline
from ..pipeline.columns import Columns, missing
from ..pipeline.slicing.windows import TIMESTAMP


class EnvelopeWriter:
    """Writes each event's reports, and the exposed fields that are allowed, as an envelope.

    The events must have passed `where`.
    """

    def __init__(self, pipeline: Pipeline, expose: Collection[str], seeded: bool) -> None:
        self.pipeline, self.seeded = pipeline, seeded
        sensitive, exposed = pipeline.boundary
        for name in expose:
            if name in sensitive:
                raise PipelineError(f"{name!r} is sensitive, so it cannot be exposed")
            if name not in exposed:
                raise PipelineError(f"no operator reads {name!r}{suggestion(name, exposed)}")
        self.exposed = {
            name: [field for field in pipeline.exposed_fields if field.name == name]
            for name in exposed
            if name in expose
        }
        private = (field for name in pipeline.privatizers for field in pipeline.fields_of(name))
        shown = (field for fields in self.exposed.values() for field in fields)
        self.fields = tuple(dict.fromkeys([*private, *shown]))
        """The fields that it and the privatizers read."""
        if not self.fields:
            raise PipelineError("there is nothing to send: no privatizer, and no field is exposed")

    def write(
        self, reports: Mapping[str, Column], events: Batch, timestamps: Mapping[int, int] = {}
    ) -> Iterator[bytes]:
        """Each event's envelope as JSON. `timestamps` has, by row, those that it must carry."""
        return map(msgspec.json.encode, self.envelopes(reports, events, timestamps))

    def envelopes(
        self, reports: Mapping[str, Column], events: Batch, timestamps: Mapping[int, int] = {}
    ) -> Iterator[Envelope]:
        sent = {name: self._reports(name, column) for name, column in reports.items()}
        shown = {name: _as_read(fields, events.columns) for name, fields in self.exposed.items()}
        where, limit = self.pipeline.slicing.filter, self.pipeline.limit.fingerprint
        cohorts = np.full(events.size, np.nan) if events.cohorts is None else events.cohorts
        asked = {name: own.tolist() for name, own in (events.asked or {}).items()}
        for row, cohort in enumerate(cohorts.tolist()):
            parts = (
                {name: values[row] for name, values in part.items() if values[row] is not None}
                for part in (sent, shown)
            )
            answers, exposed = parts
            questions = [name for name, own in asked.items() if own[row]]
            if is_sampled := len(questions) < len(asked):
                answers = {name: answers.get(name) for name in questions}
            yield Envelope(
                REPORT_VERSION,
                answers,
                exposed,
                self.seeded,
                timestamps.get(row),
                cohort=None if math.isnan(cohort) else int(cohort),
                limit=limit if events.limited is not None and events.limited[row] else None,
                where=where.fingerprint if where.fields else None,
                sampled=is_sampled,
            )

    def _reports(self, name: str, column: Column) -> list[Report | None]:
        settings, values = self.pipeline.fingerprints.reports[name], column.values
        rows = np.nan_to_num(values).astype(np.int64).tolist()
        centres = [None] * len(rows) if column.centres is None else column.centres.tolist()
        follows = self.pipeline.privatizers[name].follows
        earlier = self.pipeline.fingerprints.earlier_lists(name)

        def report(row: list[int], centre: int | None) -> Report:
            if centre and not follows:  # It is the length of an earlier list of categories.
                return Report(earlier[centre].settings, [value for value in row if value >= 0])
            return Report(settings, row, centre if follows and follows.centres else None)

        return [
            None if absent else report(row, centre)
            for absent, row, centre in zip(missing(values).tolist(), rows, centres, strict=True)
        ]


class SourceWriter(EnvelopeWriter):
    """Writes envelopes where the events arise: each has an id, and only a rounded time."""

    def __init__(self, pipeline: Pipeline, expose: Collection[str], seeded: bool) -> None:
        super().__init__(pipeline, expose, seeded)
        for name, key in needed_exposed(pipeline).items():
            if name not in expose:
                raise PipelineError(
                    f"{key} needs {name!r}, which has no noise; to send it, expose it"
                )

    def envelopes(
        self, reports: Mapping[str, Column], events: Batch, timestamps: Mapping[int, int] = {}
    ) -> Iterator[Envelope]:
        if (steps := self.pipeline.time_steps) and steps.field in events.columns:
            starts = steps.rounded(events.columns[steps.field])
            events = replace(events, columns=events.columns | {steps.field: starts})
            if steps.field == TIMESTAMP:
                timestamps = {n: round(1000 * s) for n, s in enumerate(starts.tolist()) if s >= 0}
        for envelope in super().envelopes(reports, events, timestamps):
            envelope.id = secrets.token_urlsafe(12)
            yield envelope


def needed_exposed(pipeline: Pipeline) -> dict[str, str]:
    """The fields without which no report finds its group, window or weight, each with its key."""
    needed = {field.name: "[input] group_by" for field in pipeline.slicing.groups.fields}
    if pipeline.input.time and pipeline.time_steps:
        needed[pipeline.input.time] = "a window or half_life"
    return needed


def _as_read(fields: Sequence[Field], events: Columns) -> list[Any]:
    """A field's values as its operators read them, so that nothing else in it travels."""
    listed = {category for field in fields for category in field.categories}
    unlisted = next(
        text for n in range(len(listed) + 1) if (text := "other" + "*" * n) not in listed
    )
    values: list[Any] = [None] * len(events[fields[0]])
    # Of several readings of one field, a later one here says more.
    order = ["unit", "yes_no", "number", "category", "time", "token", "label"]
    for field in sorted(fields, key=lambda field: order.index(field.kind)):
        for row, read in enumerate(events[field].tolist()):
            if field.length:
                values[row] = read
            elif field.kind == "label":
                values[row] = read or values[row]
            elif field.kind == "token" and isinstance(read[0], Items):
                unusable = [dict[str, str]()] * (read[0] < 0)  # So that the service counts it too.
                values[row] = [*map(_token_text, read[0].tokens.tolist()), *unusable]
            elif field.kind == "token":
                values[row] = values[row] if math.isnan(read[0]) else _token_text(read)
            elif math.isnan(read):
                continue
            elif field.kind == "unit":
                values[row] = BUCKET.format(int(read))
            elif field.kind == "time":
                values[row] = values[row] or datetime.fromtimestamp(read, UTC).isoformat()
            elif field.kind != "category":
                values[row] = read if field.kind == "number" else bool(read)
            elif read < len(field.categories):
                values[row] = field.categories[int(read)]
            elif values[row] is None:
                values[row] = unlisted
    return values


def _token_text(token: list[float]) -> str:
    """A token as text. One that was cut carries the whole's hash, to stay the same feature."""
    name = token_name(np.array(token[1:]))
    return f"{name}\x1f{token[0]:.0f}" if name.endswith("…") and token[-1] >= CUT << 40 else name
