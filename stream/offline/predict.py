"""Predictions from an optimizer's results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.arrays import Floats
from hushstream.operators.codes import WarningCode
from hushstream.operators.contract import Field, fields_behind
from hushstream.operators.errors import not_one_of
from hushstream.operators.findings import FEWEST_EVENTS, known
from hushstream.operators.protocols import Predict, Predicts

from ..decoding.batch import Batch
from ..decoding.values import read_columns
from ..engine.results import Result, Results
from ..errors import InputError, PipelineError
from ..pipeline import Pipeline
from ..pipeline.columns import evaluate
from ..pipeline.slicing.groups import Group, Groups


def predict(
    pipeline: Pipeline,
    model: Results,
    columns: Mapping[str, Any],
    *,
    operator: str | None = None,
    method: str | None = None,
) -> dict[str, Floats]:
    """For each optimizer, a prediction for each event: NaN where a feature is unusable.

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
    predictor = Predictor(pipeline, model, operator, method)
    return predictor.predict(read_columns(predictor.fields, columns))


class NotFitted(InputError):
    """A model cannot predict yet, as too few events have come."""


class Fit(NamedTuple):
    """One group's fitted model: its function that predicts, and its warnings."""

    predict: Predict
    warnings: tuple[str, ...]


class Predictor:
    """Predicts events from a pipeline's results, each by the fit of its own group.

    It uses every optimizer and its first method, unless others are named.
    """

    def __init__(
        self, pipeline: Pipeline, model: Results, operator: str | None, method: str | None
    ) -> None:
        optimizers = {n: o for n, o in pipeline.estimators.items() if isinstance(o, Predicts)}
        if not optimizers:
            raise PipelineError("the pipeline has no optimizer to predict with")
        if operator is not None and operator not in optimizers:
            raise PipelineError(str(not_one_of("operator", operator, optimizers)))
        self.optimizers = {n: o for n, o in optimizers.items() if operator in (None, n)}
        self.groups = pipeline.slicing.groups
        self._fits = {
            name: {
                group: Fit(optimizer.predictor(entry), entry.warnings)
                for group, entry in _fitted(model, name, optimizer, method, self.groups).items()
            }
            for name, optimizer in self.optimizers.items()
        }
        self.warnings: dict[str, set[str]] = {name: set() for name in self.optimizers}
        """Of the fits that have predicted so far."""
        features = [f for optimizer in self.optimizers.values() for f in optimizer.features]
        self.fields = [*fields_behind(features), *self.groups.fields]

    def rows(self, batch: Batch) -> list[list[float | None]]:
        """A rejected event gets a row of blanks too, so that they line up with the input."""
        predicted = np.column_stack(list(self.predict(batch.columns).values()))
        predicted = np.insert(predicted, np.array(batch.gaps, np.int64), np.nan, axis=0)
        return [list(map(known, row)) for row in predicted.tolist()]

    def predict(self, decoded: Mapping[Field, Floats]) -> dict[str, Floats]:
        size, predictions = len(decoded[self.fields[0]]), {}
        parts = (
            list(self.groups.split(decoded))
            if self.groups.fields and size
            else [((), np.arange(size))]
        )
        for name, optimizer in self.optimizers.items():
            features, fits = [evaluate(f, decoded) for f in optimizer.features], self._fits[name]
            predictions[name] = np.full(size, np.nan)
            for group, rows in parts:
                if fit := fits.get(group) or fits.get(()):
                    predictions[name][rows] = fit.predict([f.rows(rows) for f in features])
                    self.warnings[name].update(fit.warnings)
        return predictions


def _fitted(
    model: Results, name: str, optimizer: Predicts, method: str | None, groups: Groups
) -> dict[Group, Result]:
    """Each group's fit. Under the key () is that for a group that has none."""
    try:
        result = model.of(name, method)
    except KeyError:
        by = f" by the method {method!r}" if method else ""
        raise InputError(f"the model has no result for {name!r}{by}") from None
    if mismatch := optimizer.mismatch(result):
        raise InputError(f"{mismatch} in {name!r}")
    fields = [field.name for field in groups.fields]
    entries = [r for r in model.results if (r.operator, r.method) == (name, result.method)]
    if not fields and not all(entry.group for entry in entries):
        entries = [entry for entry in entries if not entry.group]
    if any(entry.group and entry.group.keys() != set(fields) for entry in entries):
        raise InputError("the model and the pipeline differ on group_by")
    windows: dict[Group, list[tuple[int, Result]]] = {}
    for place, entry in enumerate(entries):
        if entry.n and all(estimate.value is not None for estimate in entry.estimates.values()):
            group = tuple(entry.group[field] for field in fields if entry.group)
            windows.setdefault(group, []).append((place, entry))
    if not windows:
        raise NotFitted(f"the model has no estimate for {name!r} yet")
    fits = {group: max(own[-2:], key=_rank) for group, own in windows.items()}
    if general := [fits[group] for group in ((), groups.overflow) if group in fits]:
        fits[()] = fits[groups.overflow] = max(general, key=_rank)
    return {group: entry for group, (_, entry) in fits.items()}


def _rank(placed: tuple[int, Result]) -> tuple[bool, int, int]:
    """The later in the results, unless it has too few events, as in a window just begun."""
    place, fit = placed
    return WarningCode.UNDETERMINED not in fit.warnings, min(fit.n, FEWEST_EVENTS), place
