"""Predictions from an optimizer's results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.arrays import Floats
from hushstream.operators.codes import WarningCode
from hushstream.operators.contract import Field, fields_behind
from hushstream.operators.errors import SettingError, not_one_of, refuse_repeats
from hushstream.operators.findings import FEWEST_EVENTS, known
from hushstream.operators.optimizers.serving.prediction_intervals import (
    around,
    check_level,
    errors_needed,
)
from hushstream.operators.protocols import Predict, Predicts

from ..decoding.batch import Batch
from ..decoding.values import read_columns
from ..engine.lineages import MOST_SIBLINGS
from ..engine.nulls import Null, Why, unusable_fields
from ..engine.results import Result, Results
from ..errors import InputError, PipelineError
from ..pipeline import Pipeline
from ..pipeline.columns import evaluate
from ..pipeline.slicing.groups import Group

NO_ERRORS = "this document lacks the fit's errors; use `replay --json` or /model"


def predict(
    pipeline: Pipeline,
    model: Results,
    columns: Mapping[str, Any],
    *,
    operator: str | None = None,
    method: str | None = None,
    interval: float | None = None,
) -> dict[str, Floats]:
    """For each optimizer, a prediction for each event: NaN where a feature is unusable, or no fit
    is ready. An `interval` such as 0.9 adds `NAME_lower` and `NAME_upper`.

    >>> from hushstream.stream import parse_pipeline, replay
    >>> from hushstream.stream.demo import RAND_ROWS
    >>> pipeline = parse_pipeline('''
    ...     name = "visits"
    ...     [operators.fit]
    ...     type = "optimizer"
    ...     loss = "squared"
    ...     target = "mdvis"
    ...     features = ["disea"]
    ... ''')
    >>> predict(pipeline, replay(pipeline, RAND_ROWS), {"disea": [0, 10, None]})["fit"].round(1)
    array([1.3, 2.7, nan])
    """
    predictor = Predictor(pipeline, model, operator, method, interval)
    return predictor.predict(read_columns(predictor.fields, columns)).columns


class NotFitted(InputError):
    """A model cannot predict yet, as too few events have come."""


class Predicted(NamedTuple):
    """Some events' predictions and any intervals, as columns, and the reasons for their NaNs."""

    columns: dict[str, Floats]
    why: Why


class Predictor:
    """Predicts events from a pipeline's results, each by the newest ready fit of its own group.

    It uses every optimizer and its first method, unless others are named.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        model: Results,
        operator: str | None,
        method: str | None,
        interval: float | None = None,
    ) -> None:
        optimizers = {n: o for n, o in pipeline.estimators.items() if isinstance(o, Predicts)}
        if not optimizers:
            raise PipelineError("the pipeline has no optimizer to predict with")
        if operator is not None and operator not in optimizers:
            raise PipelineError(str(not_one_of("operator", operator, optimizers)))
        self.optimizers = {n: o for n, o in optimizers.items() if operator in (None, n)}
        self.groups, self.interval = pipeline.slicing.groups, interval
        suffixes = [""] if interval is None else ["", "_lower", "_upper"]
        self.columns = {name: [name + suffix for suffix in suffixes] for name in self.optimizers}
        """Each optimizer's."""
        if interval is not None:
            self._check(interval)
        self._fits = {
            name: {
                group: (optimizer.predictor(entry), entry)
                for group, entry in _fitted(model, name, optimizer, method, pipeline).items()
            }
            for name, optimizer in self.optimizers.items()
        }
        self.warnings: dict[str, set[str]] = {name: set() for name in self.optimizers}
        """Of the fits that have predicted so far."""
        features = [f for optimizer in self.optimizers.values() for f in optimizer.features]
        self.fields = [*fields_behind(features), *self.groups.fields]

    def rows(self, batch: Batch) -> tuple[list[list[float | None]], Why]:
        """A rejected event gets a row of blanks too, so that they line up with the input."""
        (columns, reasons), places = self.predict(batch.columns), batch.places()
        table = np.column_stack([*columns.values()])
        table = np.insert(table, np.array(batch.gaps, np.int64), np.nan, axis=0)
        why = {int(places[row]): own for row, own in reasons.items()}
        for earlier, (gap, rejection) in enumerate(zip(batch.gaps, batch.rejections, strict=True)):
            reason = Null.REJECTED.reason(rejection.reason.words)
            why[gap + earlier] = dict.fromkeys(self.optimizers, reason)
        return [list(map(known, row)) for row in table.tolist()], dict(sorted(why.items()))

    def predict(self, decoded: Mapping[Field, Floats]) -> Predicted:
        size, predicted = len(decoded[self.fields[0]]), Predicted({}, {})
        parts = (
            list(self.groups.split(decoded))
            if self.groups.fields and size
            else [((), np.arange(size))]
        )
        for name, optimizer in self.optimizers.items():
            features, fits = [evaluate(f, decoded) for f in optimizer.features], self._fits[name]
            table, why = np.full((len(self.columns[name]), size), np.nan), dict[int, str]()
            for group, rows in parts:
                if not (chosen := _fits_for(group, fits)):
                    why |= dict.fromkeys(rows.tolist(), Null.NOT_READY.reason())
                    continue
                own, entries = [f.rows(rows) for f in features], [entry for _, entry in chosen]
                each = np.array([function(own) for function, _ in chosen])
                sizes = np.array([entry.n or 1 for entry in entries])
                table[0, rows] = values = sizes / sizes.sum() @ each
                self.warnings[name].update(code for entry in entries for code in entry.warnings)
                if self.interval:
                    table[1:, rows] = _spanned(each, entries, self.interval)
                    if reason := _lack(optimizer, entries[0], self.interval):
                        why |= dict.fromkeys(rows[np.isfinite(values)].tolist(), reason)
            if nulls := np.flatnonzero(~np.isfinite(table).all(axis=0)).tolist():
                why = dict.fromkeys(nulls, Null.WILD.reason()) | why
                why |= unusable_fields(optimizer.features, decoded)
            predicted.columns.update(zip(self.columns[name], table, strict=True))
            for row in nulls:
                predicted.why.setdefault(row, {})[name] = why[row]
        return predicted

    def _check(self, interval: float) -> None:
        try:
            check_level(interval)
            refuse_repeats("interval", [name for own in self.columns.values() for name in own])
        except SettingError as error:
            raise PipelineError(str(error)) from None
        if all(optimizer.why_no_intervals for optimizer in self.optimizers.values()):
            name, first = next(iter(self.optimizers.items()))
            raise PipelineError(f"{name!r} has no intervals, as {first.why_no_intervals}")


def _fits_for(
    group: Group, fits: Mapping[Group, tuple[Predict, Result]]
) -> list[tuple[Predict, Result]]:
    """Its own, or else the overflow's or the total's, or else those of the largest groups."""
    if fit := fits.get(group) or fits.get(()):
        return [fit]
    return nlargest(MOST_SIBLINGS, fits.values(), key=lambda fit: fit[1].n)


def _spanned(predictions: Floats, entries: Sequence[Result], level: float) -> Floats:
    """The lowest and the highest end of these fits' intervals. Each has a row of `predictions`."""
    errors = (entry.served.errors if entry.served else None for entry in entries)
    _, lower, upper = zip(*map(around, predictions, errors, repeat(level)), strict=True)
    return np.array([np.fmin.reduce(lower), np.fmax.reduce(upper)])


def _lack(optimizer: Predicts, entry: Result, level: float) -> str | None:
    """Why this fit has no interval of this level, if it has none."""
    if optimizer.why_no_intervals or not entry.served:
        return Null.NO_INTERVALS.reason(optimizer.why_no_intervals or NO_ERRORS)
    needed, errors = errors_needed(level), entry.served.errors
    return None if errors and errors.n >= needed else Null.FEW_ERRORS.reason(needed)


def _fitted(
    model: Results, name: str, optimizer: Predicts, method: str | None, pipeline: Pipeline
) -> dict[Group, Result]:
    """Each group's fit. Under the key () is that for a group that has none."""
    try:
        result = model.of(name, method)
    except KeyError:
        by = f" by the method {method!r}" if method else ""
        raise InputError(f"the model has no result for {name!r}{by}") from None
    if mismatch := optimizer.mismatch(result):
        raise InputError(f"{mismatch} in {name!r}")
    encoders, groups = pipeline.fingerprints.encoders.get(name), pipeline.slicing.groups
    if result.served and result.served.encoders not in (None, encoders):
        raise InputError(f"the model and the pipeline differ on the encoders of {name!r}")
    fields = [field.name for field in groups.fields]
    entries = [r for r in model.results if (r.operator, r.method) == (name, result.method)]
    if not fields and not all(entry.group for entry in entries):
        entries = [entry for entry in entries if not entry.group]
    if any(entry.group and entry.group.keys() != set(fields) for entry in entries):
        raise InputError("the model and the pipeline differ on group_by")
    if not (entries := [entry for entry in entries if _has_model(entry)]):
        raise NotFitted(f"the model has no estimate for {name!r} yet")

    def last_of_each_group(entries: Iterable[Result]) -> dict[Group, Result]:
        fits = {}
        for entry in entries:
            group = tuple(entry.group[field] for field in fields if entry.group)
            fits[() if group == groups.overflow else group] = entry
        return fits

    if any(entry.served for entry in entries):
        return last_of_each_group(own for own in entries if own.served and own.served.is_ready)
    # /results, `solve`, private gradients and earlier releases do not say which fits are ready.
    large = last_of_each_group(
        own
        for own in entries
        if own.n >= FEWEST_EVENTS and WarningCode.UNDETERMINED not in own.warnings
    )
    largest = last_of_each_group(sorted(entries, key=lambda entry: entry.n))
    return large if () in large else largest | large


def _has_model(entry: Result) -> bool:
    if entry.served and entry.served.coefficients:
        return True
    return bool(entry.n) and all(own.value is not None for own in entry.estimates.values())
