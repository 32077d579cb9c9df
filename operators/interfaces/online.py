"""The optimizers on NumPy arrays, with no pipeline file."""

from __future__ import annotations

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import count
from typing import Any, Self, overload

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import ArrayLike

from ..arrays import Floats, as_yes_no
from ..clusters import BUCKETS, bucket_of
from ..codes import SkipCause
from ..contract import Column, Field
from ..errors import SettingError, SnapshotError, not_one_of, refuse_repeats
from ..estimators.drift import BlockSums, changes
from ..findings import Finding
from ..migrations import upgrade_optimizer
from ..optimizers.problem.constraints import AnyConstraint, Constraint, SmoothConstraint
from ..optimizers.problem.losses import SmoothLoss
from ..optimizers.problem.losses.loss import LARGEST_VALUE
from ..optimizers.serving.prediction_intervals import PredictionInterval, around, check_level
from ..optimizers.settings import USUAL_METHODS, Method, OptimizerSettings
from ..optimizers.sources import Sources
from ..optimizers.streaming.state import Fit
from ..optimizers.streaming.widening import widen, widened_summaries
from ..protocols import Lineage
from ..schema import convert, plain
from ..sealing import seal, unseal
from .numbers import numbers_in, seconds_in

Constraints = Sequence[Constraint | Mapping[str, Any]]

NO_UNIT = {"", "None", "nan", "<NA>"}
OWN_FUNCTION = "smooth"  # Stands in a snapshot for a loss or a constraint that is the user's code.


class Stream(Struct):
    """The state of one run of rows: an optimizer's own, or one that was merged into it."""

    fit: Fit
    id: str = ""
    """Drawn with its first rows, so that a merge can tell which streams share some."""
    rows: int = 0
    block_sums: BlockSums = field(default_factory=BlockSums.empty)


class SavedOptimizer(Struct):
    """The body of what `OnlineOptimizer.save` returns."""

    optimizer: dict[str, Any]
    """The arguments that made it."""
    streams: list[Stream]


class OnlineOptimizer:
    """Fits a constrained linear model to batches of rows, without keeping them.

    `features` is their number, which names them x0, x1, ..., or their names. A constraint is an
    object such as `Simplex()`, or a dictionary as in the pipeline file. The keywords are the
    optimizer's keys in that file, which docs/optimizers.md explains, with the loss's own, such as
    `delta` or `q`. With `independent`, intervals are not widened for dependence between rows.

    >>> optimizer = OnlineOptimizer(2, constraints=[{"type": "nonnegative"}], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, -2])
    >>> optimizer.coefficients().round(6).tolist()
    [3.0, 0.0]
    >>> optimizer.predict([[2, 5]]).round(6).tolist()
    [6.0]
    >>> optimizer.result("rda").constraints[1].name
    'x1 >= 0'
    """

    def __init__(
        self,
        features: int | Sequence[str],
        loss: str | SmoothLoss = "squared",
        constraints: Constraints = (),
        *,
        methods: Sequence[Method] = USUAL_METHODS,
        intercept: bool | None = None,
        ridge: float | str | Sequence[float] = 0.0,
        half_life: float | str | Sequence[float | str] | None = None,
        equal_weights: bool = False,
        independent: bool = False,
        l1: float | str | Sequence[float] = 0.0,
        **loss_keys: float | None,
    ) -> None:
        counted = isinstance(features, int | np.integer)
        table: dict[str, object] = {
            "features": [f"x{i}" for i in range(features)] if counted else list(features),  # type: ignore[arg-type]
            "loss": loss if isinstance(loss, str) else "squared",
            "intercept": intercept,
            "ridge": ridge,
            "half_life": half_life,
            "equal_weights": equal_weights,
        }
        table |= {} if np.array_equal(l1, 0) else {"l1": l1}  # Snapshots leave it out at 0.
        table |= {} if methods is USUAL_METHODS else {"methods": methods}
        # The pipeline file's own checks name what is wrong, and suggest a spelling.
        settings = convert(plain(table | loss_keys), OptimizerSettings)
        self._settings = replace(settings, methods=settings.dense_methods)
        named_loss = self._settings.named_loss()
        self._loss = named_loss if isinstance(loss, str) else loss
        self._constraints = checked(constraints)
        self._independent = bool(independent)
        self._build(self._settings.features)
        self._streams = [Stream(self._operator.start())]
        """Its own, and then those that were merged into it."""

    @property
    def n(self) -> int:
        """Rows learned from."""
        return sum(stream.rows for stream in self._streams) - self.skipped

    @property
    def skipped(self) -> int:
        """Rows left out."""
        return sum(self.skipped_by_cause.values())

    @property
    def skipped_by_cause(self) -> dict[str, int]:
        """`missing` for a value that was not finite, `wild`, `negative_count` or `ahead`."""
        causes = Counter[str]()
        causes.update(self._operator.skips([stream.fit for stream in self._streams]))
        for stream in self._streams:
            fit, ahead = stream.fit, stream.fit.clock.skipped if stream.fit.clock else 0
            causes[SkipCause.MISSING] += (
                stream.rows - fit.n - sum(fit.screen.skips.values()) - ahead
            )
        return dict(+causes)

    def update(
        self,
        features: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        units: Iterable[object] | None = None,
        times: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        """Learn from a row of `features` for each of the `targets`. Portfolio losses have none.

        Rows with the same id in `units`, such as one person's, may depend on each other. A
        `half_life` such as "7d" needs the rows' `times`: dates, or seconds since 1970. A row's loss
        is multiplied by its entry in `weights`, or by 1 where none are given.
        """
        matrix = self._matrix(features)
        if (targets is None) != (self._loss.target is None):
            raise ValueError(f"this loss {'needs' if targets is None else 'takes no'} targets")
        column = np.zeros(len(matrix)) if targets is None else numbers_in(targets)
        if column.shape != (len(matrix),):
            raise ValueError(
                f"expected {len(matrix)} targets, one for each row, not {column.shape}"
            )
        column = as_yes_no(column) if self._loss.target == "yes_no" else column
        buckets = np.broadcast_to(np.nan, len(matrix))
        if units is not None:
            buckets = np.array([*map(_bucket, units, count(self._streams[0].rows))], np.float64)
            if len(buckets) != len(matrix):
                raise ValueError(f"expected {len(matrix)} units, one for each row")
        if (times is not None) != self._operator.problem.is_timed:
            raise ValueError('`times` go with a half_life such as "7d", and it needs them')
        clock = [] if times is None else [seconds_in(times)]
        if clock and clock[0].shape != column.shape:
            raise ValueError(f"expected {len(matrix)} times, one for each row")
        column = np.where(np.isfinite(clock[0]), column, np.nan) if clock else column
        if weights is not None or self._settings.weight:
            matrix = self._with_weights(matrix, checked_weights(weights, len(matrix)))
        own, step = self._streams[0], self._operator.fitter.events_at_once
        own.id = own.id or uuid.uuid4().hex
        for start in range(0, len(matrix), step):
            parts = (part[start : start + step] for part in (matrix, column, *clock, buckets))
            x, y, *moments, of_units = parts
            numbers = np.arange(own.rows + 1.0, own.rows + 1 + len(y))
            columns = [*map(Column, (x, y, *moments, numbers, of_units))]
            outcome = self._operator.update(own.fit, columns)
            own.block_sums.add(self._operator, outcome.believed(columns[:2]), *moments)
            own.rows += len(y)

    def add_features(self, names: Sequence[str]) -> None:
        """Append features, which count as having been 0 in every row so far.

        >>> optimizer = OnlineOptimizer(["a"], intercept=False)
        >>> optimizer.update([[1]], [2])
        >>> optimizer.add_features(["b"])
        >>> optimizer.update([[1, 1]], [5])
        >>> optimizer.coefficients().round(6).tolist()
        [2.0, 3.0]
        """
        size = len(self.features)
        self._build((*self.features, *names))
        self._widen(size)

    def result(self, method: str | None = None) -> Finding:
        """Estimates with intervals, constraints and convergence: of the first method by default."""
        position = self._operator.methods.index(self._method(method))
        streams = [(own.block_sums, own.rows) for own in self._streams]
        return self._operator.read(self._fits())[position].changed(changes(self._operator, streams))

    def coefficients(self, method: str | None = None) -> Floats:
        """One for each feature, then the intercept if there is one. NaN before the first row."""
        return self._point(method)[self._operator.findings.places]

    @overload
    def predict(self, features: ArrayLike, method: str | None = None) -> Floats: ...

    @overload
    def predict(
        self, features: ArrayLike, method: str | None = None, *, interval: float
    ) -> PredictionInterval: ...

    def predict(
        self, features: ArrayLike, method: str | None = None, *, interval: float | None = None
    ) -> Floats | PredictionInterval:
        """On the target's scale: a probability for `logistic`, and a mean count for `poisson`.

        An `interval` adds the range for that share of targets, which is NaN while rows are few.

        >>> optimizer = OnlineOptimizer(1)
        >>> optimizer.update([[0], [0], [1], [1]] * 200, [-1, 1, 9, 11] * 200)
        >>> value, lower, upper = optimizer.predict([[1]], interval=0.9)
        >>> print(lower.round(), value.round(), upper.round())
        [9.] [10.] [11.]
        """
        point = self._point(method)
        point[-1] *= "intercept" in self._operator.findings.names
        values = self._operator.problem.responses(point, self._matrix(features))
        if interval is None:
            return values
        check_level(interval)
        if reason := self._operator.why_no_intervals:
            raise SettingError("interval", f"this fit has none, as {reason}")
        return around(values, self._operator.server.errors(Lineage(self._fits())), interval)

    def merge(self, *others: OnlineOptimizer) -> Self:
        """Take in what optimizers with the same settings have learned from other rows.

        They are combined as a topic's partitions are, and this one keeps a copy of each one's
        state. It is changed and returned, and the others are left as they were.

        >>> north, south = OnlineOptimizer(1), OnlineOptimizer(1)
        >>> north.update([[0]], [1])
        >>> south.update([[1]], [3])
        >>> north.merge(south).coefficients().round(6).tolist()
        [2.0, 1.0]
        """
        if self._settings.weight or any(own._settings.weight for own in others):
            others = tuple(own if own._settings.weight else deepcopy(own) for own in others)
            self._take_weights()
            for own in others:
                own._take_weights()
        for other in others:
            if key := _difference(self._arguments(), other._arguments()):
                raise SettingError(key, "differs between the optimizers to merge")
        added = [stream for other in others for stream in other._streams if stream.id]
        ids = [stream.id for stream in self._streams + added]
        if len(set(ids)) < len(ids):
            raise ValueError(
                "these optimizers share rows, which would count twice; "
                "merge each one once, into a new optimizer"
            )
        self._streams += deepcopy(added)
        return self

    def save(self) -> bytes:
        """Its settings and its state, as a snapshot that every later release can `restore`.

        >>> optimizer = OnlineOptimizer(["price"], "poisson", ridge=0.1)
        >>> optimizer.update([[1], [2], [3]], [9, 4, 2])
        >>> OnlineOptimizer.restore(optimizer.save()).result() == optimizer.result()
        True
        """
        return seal(SavedOptimizer(self._arguments(), self._streams))

    @classmethod
    def restore(
        cls,
        snapshot: bytes,
        *,
        loss: SmoothLoss | None = None,
        constraints: Constraints | None = None,
    ) -> Self:
        """From what `save` gave. A snapshot holds no code: so give a `SmoothLoss` again, and
        all the `constraints` if one was a `SmoothConstraint`."""
        saved = unseal(snapshot, SavedOptimizer)
        arguments: dict[str, Any] = saved.optimizer | ({"loss": loss} if loss else {})
        if constraints is not None:
            arguments["constraints"] = constraints
        elif any(given["type"] == OWN_FUNCTION for given in arguments["constraints"]):
            raise SnapshotError("it was saved with a SmoothConstraint; give `constraints` again")
        if arguments["loss"] == OWN_FUNCTION:
            raise SnapshotError("it was saved with a SmoothLoss; give `loss` again")
        restored = cls(**arguments)
        if key := _difference(saved.optimizer, restored._arguments()):
            raise SnapshotError(f"it was saved with other settings of `{key}`")
        restored._streams = saved.streams
        upgrade_optimizer(restored._operator, saved.streams, snapshot)
        return restored

    def _fits(self) -> list[Fit]:
        return [stream.fit for stream in self._streams]

    def _widen(self, place: int, value: float = 0.0) -> None:
        problem = self._operator.problem
        for stream in self._streams:
            widen(stream.fit, place, problem, value)
            sums = stream.block_sums
            sums.blocks = widened_summaries(sums.blocks, problem.size, place)

    def _with_weights(self, matrix: Floats, weights: Floats) -> Floats:
        place = len(self.features)
        if not self._settings.weight:
            self._take_weights()
            return np.insert(matrix, place, weights, axis=1)
        matrix[:, place] = weights
        return matrix

    def _take_weights(self) -> None:
        """Their column slows every solve, so a fit gains it only with its first weights."""
        if not self._loss.target:
            raise ValueError("this loss takes no weights")
        if not self._settings.weight:
            self._settings = replace(self._settings, weight="weight")
            self._build(self.features)
            self._widen(len(self.features), 1.0)

    def _arguments(self) -> dict[str, Any]:
        """As plain data. Keywords at their defaults are left out, so that new ones may be added."""
        arguments: dict[str, Any] = plain(replace(self._settings, features=self.features))
        arguments = {key: value for key, value in arguments.items() if key != "type"}
        arguments |= {"independent": True} if self._independent else {}
        if isinstance(self._loss, SmoothLoss):
            arguments["loss"] = OWN_FUNCTION
        arguments["constraints"] = [
            {"type": OWN_FUNCTION, "name": c.name, "features": c.features, "upper": c.upper}
            if isinstance(c, SmoothConstraint)
            else c
            for c in self._constraints
        ]
        return dict(json.loads(json.dumps(plain(arguments | {"methods": self._settings.methods}))))

    def _build(self, names: tuple[str, ...]) -> None:
        refuse_repeats("features", names)
        target = "target" + "*" * max(map(len, names)) * ("target" in names)
        fields = {name: Field(name, "number") for name in names}
        time = Field("time", "time") if np.isfinite(self._settings.half_life_seconds) else None
        weight = "weight" + "*" * max(map(len, names))  # No feature has this name.
        extras = {"weight": (weight, Field(weight, "number"))} if self._settings.weight else {}
        sources = Sources(
            fields, extras, Field(target, "number") if self._loss.target else None, target, time
        )
        problem = self._settings.problem(self._loss, sources, self._constraints)
        valid = {weight: (0.0, LARGEST_VALUE)}  # So that no weight is taken for wild.
        self._operator = self._settings.optimizer(problem, sources, valid, self._independent, True)
        self.features = names

    def _point(self, method: str | None, rough: bool = False) -> Floats:
        point = self._operator.server.point(self._fits(), self._method(method), rough)
        return np.full(self._operator.problem.size + 1, np.nan) if point is None else point

    def _method(self, method: str | None) -> str:
        if method is not None and method not in self._operator.methods:
            raise not_one_of("method", method, self._operator.methods)
        return method or self._operator.methods[0]

    def _matrix(self, features: ArrayLike) -> Floats:
        # A data frame is matched by name where it has the names, and otherwise by position.
        if set(self.features) <= set(columns := getattr(features, "columns", ())):
            features = features[list(self.features)]  # type: ignore[index, call-overload]
        elif len(columns) == len(self.features):
            _refuse_misplaced(columns, self.features)
        if hasattr(features, "tocsr"):
            raise ValueError("for a sparse matrix, use hushstream.operators.sklearn")
        matrix = numbers_in(features)
        if matrix.ndim != 2 or matrix.shape[1] != len(self.features):
            raise ValueError(f"expected rows of {len(self.features)} features, not {matrix.shape}")
        return self._operator.matrix([Column(matrix)])


def checked_weights(given: ArrayLike | None, rows: int) -> Floats:
    """One for each row, from one number for all or from as many as there are rows."""
    weights = numbers_in(1.0 if given is None else given)
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"expected {rows} weights, one for each row, not {weights.shape}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("weights must be finite, and not negative")
    return np.full(rows, weights)


def _bucket(unit: object, row: int) -> int:
    """Rows that name no unit count as independent, and take turns."""
    return row % BUCKETS if (text := str(unit)) in NO_UNIT else bucket_of(text)


def _refuse_misplaced(columns: Iterable[object], features: Sequence[str]) -> None:
    # Features that were only counted have no names of the user's.
    names = {name.casefold() for i, name in enumerate(features) if name != f"x{i}"}
    for column, feature in zip(map(str, columns), features, strict=True):
        if (name := column.strip().casefold()) in names and name != feature.casefold():
            raise ValueError(
                f"the column {column!r} is in the place of {feature!r}; "
                "name every column as its feature, or put them in the features' order"
            )


def checked(constraints: Constraints) -> list[Constraint]:
    """Objects pass through the same checks as the tables of a pipeline file."""
    return [
        given
        if isinstance(given, SmoothConstraint)
        else convert(plain(given), AnyConstraint, f"constraints[{position}]")
        for position, given in enumerate(constraints)
    ]


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    return next((key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)), None)
