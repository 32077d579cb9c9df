"""The mechanisms on arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field
from hushstream.operators.errors import SettingError
from hushstream.operators.schema import plain

from ..decoding.batch import Batch, Fault, Reports
from ..decoding.values import read_columns
from ..engine.plans import Plans
from ..engine.randomizer import Randomizer
from ..errors import InputError, PipelineError
from ..pipeline.file import pipeline_from_tables

Range = Sequence[float]
"""The lowest and the highest value."""

VALUE, ENCODER, PRIVATIZER, ESTIMATOR = "value", "encoder", "privatizer", "estimator"


class Chain:
    """A pipeline over one array: an optional encoder, a privatizer and an estimator.

    Its reports are an array with a row for each value: the mechanism's integers, and last the
    centre if the encoder has one. The row of an unusable value is NaN.
    """

    def __init__(
        self,
        encoder: Mapping[str, Any] | None,
        privatizer: Mapping[str, Any],
        estimator: Mapping[str, Any],
        seed: int | None,
        size: int | None = None,
    ) -> None:
        steps = {ENCODER: encoder, PRIVATIZER: {"type": PRIVATIZER, **privatizer}}
        operators, source = {}, VALUE
        for name, keys in (steps | {ESTIMATOR: estimator}).items():
            if keys:
                given = {key: value for key, value in keys.items() if value is not None}
                operators[name], source = given | {"input": source}, name
        arrays = {} if size is None else {VALUE: size}
        tables = {"name": "arrays", "input": {"arrays": arrays}, "operators": operators}
        try:
            self.pipeline = pipeline_from_tables(plain(tables))
        except PipelineError as error:  # The user gave keywords, and knows of no operators.
            path, _, problem = str(error).partition(": ")
            key = "size" if path.startswith("input.") else path.split(".", 2)[-1]
            raise SettingError(key, problem) from None
        self.privatizer, self.seed = self.pipeline.privatizers[PRIVATIZER], seed
        self._randomizer, self._ordinal = Randomizer(self.pipeline, "arrays", seed), 0

    def read_values(self, values: ArrayLike) -> dict[Field, Floats]:
        (field,) = self.pipeline.fields
        if not isinstance(values, list | tuple) and np.shape(values)[1:] != (
            (field.length,) if field.length else ()
        ):
            each = f"a row of {field.length} numbers" if field.length else "one value"
            raise InputError(f"expected {each} for each person, not the shape {np.shape(values)}")
        if isinstance(values, str) or not (isinstance(values, list | tuple) or np.ndim(values)):
            raise InputError("expected a list or an array, with a value for each person")
        return read_columns([field], {VALUE: values})

    def privatize(self, values: ArrayLike, plans: Plans) -> Floats:
        ((field, column),) = self.read_values(values).items()
        parts, step = [np.zeros((0, self._width))], self.pipeline.events_at_once
        for start in range(0, len(column), step):
            piece = column[start : start + step]
            events = Batch.of({field: piece})
            sent = self._randomizer.follow({(): plans}, events, self._ordinal)[PRIVATIZER]
            self._ordinal += len(piece)
            parts.append(np.column_stack([part for part in sent if part is not None]))
        reports = np.vstack(parts)
        reports[np.isnan(reports[:, 0])] = np.nan
        return reports

    def read_reports(self, reports: ArrayLike) -> Reports:
        """Check an array of reports, in which nothing is trusted."""
        try:
            table, follows = np.asarray(reports, np.float64), self.privatizer.follows
        except (TypeError, ValueError):  # NumPy would quote what may be a raw value.
            raise InputError("reports are rows of numbers; raw values go to `update`") from None
        if table.ndim != 2 or table.shape[1] != self._width:
            raise InputError(f"expected a report of {self._width} numbers in each row")
        whole = ((table == np.floor(table)) & (abs(table) <= 2**53)).all(axis=1)
        integers = np.where(whole[:, None], table, 0).astype(np.int64)
        values = integers[:, : len(self.privatizer.mechanism.alphabet)]
        centres = integers[:, -1] * bool(follows)
        valid = whole & self.privatizer.mechanism.could_send(values)
        if follows and follows.centres:
            valid &= (follows.centres.start <= centres) & (centres < follows.centres.stop)
        faults = np.select([np.isnan(table).all(axis=1), ~valid], [Fault.MISSING, Fault.INVALID])
        return Reports(np.where(valid[:, None], values, np.nan), centres * valid, faults)

    @property
    def _width(self) -> int:
        return len(self.privatizer.mechanism.alphabet) + bool(self.privatizer.follows)


class Privatizer:
    """Turns each value into a random report, which is `epsilon`-locally private.

    A value is a yes/no, unless it is one of `categories`, a number clipped to `range`, or a vector
    of `size` numbers in that `range` or shortened to `norm`. The `mechanism` is by default the one
    of least variance. `insecure_seed` makes the noise repeatable, and so voids privacy.

    >>> privatizer = Privatizer(epsilon=2, range=(0, 100))
    >>> privatizer.mechanism
    'square_wave'
    >>> reports = privatizer.privatize([30] * 100_000)
    >>> bool(29 < privatizer.debias(reports).mean() < 31)
    True
    """

    def __init__(
        self,
        *,
        epsilon: float,
        categories: Sequence[str | int] | None = None,
        range: Range | None = None,  # noqa: A002
        norm: float | None = None,
        size: int | None = None,
        mechanism: str | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        keys = {"categories": categories, "range": range, "norm": norm}
        numeric = range is not None or norm is not None
        estimator = "mean" if numeric else "proportion" if categories is None else "histogram"
        keys |= {"epsilon": epsilon, "mechanism": mechanism}
        self._chain = Chain(None, keys, {"type": estimator}, insecure_seed, size)
        self.mechanism = self._chain.privatizer.mechanism.name

    def privatize(self, values: ArrayLike) -> Floats:
        """A row of whole numbers for each value, or of NaN where the value is unusable."""
        return self._chain.privatize(values, {})

    def debias(self, reports: ArrayLike) -> Floats:
        """For each report, numbers whose expectation is the value: NaN for an invalid one.

        A category gives a column for each of `categories`, and last one for all others.
        """
        return self._chain.privatizer.unbiased(self._chain.read_reports(reports).values)
