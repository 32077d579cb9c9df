"""Why a prediction, or its interval, is null. A reason may name a field, but never a value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hushstream.operators.arrays import Bools, Floats
from hushstream.operators.codes import Code
from hushstream.operators.contract import Field, Transform, fields_behind
from hushstream.operators.protocols import Predicts

from ..decoding.batch import Batch
from ..pipeline import Pipeline
from ..pipeline.columns import Columns, evaluate, missing

Why = dict[int, dict[str, str]]
"""Reasons by row, and then by optimizer."""


class Null(Code):
    """A cause of a null. A reason is its code, a colon, and words for a person."""

    MISSING = "missing", "{} is missing or unreadable"
    OUT_OF_RANGE = "out_of_range", "{} is outside [input] valid"
    WILD = "wild", "a value is far too large"
    NOT_READY = "not_ready", "too few events stand behind this group's fit so far"
    LEFT_OUT = "left_out", "the event was filtered out, or is in no window that is kept"
    REJECTED = "rejected", "{}"
    NO_INTERVALS = "no_intervals", "{}"
    FEW_ERRORS = "few_errors", "this level needs {} checked predictions, and the fit has fewer"

    def reason(self, detail: object = "") -> str:
        return f"{self}: {self.words.format(detail)}"


def unusable_fields(
    sources: Sequence[Field | Transform], events: Columns, cause: Null = Null.MISSING
) -> dict[int, str]:
    """By row, a reason that names the first field for want of which a source has no value."""
    found: dict[int, str] = {}
    for source in sources:
        is_unusable = missing(evaluate(source, events).values)
        for field in fields_behind([source]) if is_unusable.any() else ():
            rows = np.flatnonzero(is_unusable & missing(field.filled(events[field])))
            found = dict.fromkeys(rows.tolist(), cause.reason(repr(field.name))) | found
    return found


def unscored(pipeline: Pipeline, batch: Batch, scores: Floats, was_learned: Bools) -> Why:
    """Why each score on `predictions_topic` is null, if it is."""
    found: Why = {}
    left_out, not_ready = Null.LEFT_OUT.reason(), Null.NOT_READY.reason()
    for name, column in zip(pipeline.scoring, scores.T, strict=True):
        if not len(rows := np.flatnonzero(~np.isfinite(column))):
            continue
        model, events = pipeline.estimators[name], batch.take(rows).columns
        assert isinstance(model, Predicts)
        why = dict.fromkeys(np.flatnonzero(np.isinf(column[rows])).tolist(), Null.WILD.reason())
        why |= unusable_fields(model.features, pipeline.valid.applied(events), Null.OUT_OF_RANGE)
        why |= unusable_fields(model.features, events)
        for place, row in enumerate(rows.tolist()):
            found.setdefault(row, {})[name] = (
                why.get(place, not_ready) if was_learned[row] else left_out
            )
    return found
