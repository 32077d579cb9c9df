"""An optimizer for rows that come one at a time, with named features that come and go."""

from __future__ import annotations

import math
from array import array
from collections.abc import Hashable, Mapping, Sequence
from operator import mul
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import SettingError
from ..findings import Finding
from ..optimizers.problem.losses import LOSS_KEYS, LOSSES, SmoothLoss
from ..optimizers.serving.candidates import AUTO, NEVER
from ..optimizers.serving.race import LADDERS
from ..optimizers.settings import MOST_DENSE_FEATURES
from ..variants import build_variant
from .numbers import NUMPY_TIMES, numbers_in
from .online import Constraints, OnlineOptimizer, checked_weights

Penalty = float | str | Sequence[float]
HalfLife = float | str | Sequence[float | str] | None

REFIT_SHARE = 0.02
MOST_PENDING = 1024
REFITS_PER_HALF_LIFE = 100


class RefittedModel:
    """A dense fit on named features, which refits each time that its rows have grown by 2%.

    Solving after every row would cost a hundred times as much, for 1% less excess risk. The refits
    fall at fixed counts, so `learn_many` gives the same model as `learn_one`. Under a half-life the
    latest rows matter most, so refits come at least a hundred times in each.
    """

    def __init__(self, loss: str | SmoothLoss, constraints: Constraints, **keys: Any) -> None:
        self.arguments: dict[str, Any] = {"loss": loss, "constraints": constraints, **keys}
        own_keys = {key: keys.get(key) for key in LOSS_KEYS}
        self.loss = build_variant("loss", loss, LOSSES, own_keys) if isinstance(loss, str) else loss
        self.optimizer: OnlineOptimizer | None = None
        self.positions: dict[str, int] = {}
        self._weights: dict[str, float] = {}
        self._intercept, self._is_stale = 0.0, False
        self._mentioned = mentioned_features(constraints)
        self._pending: list[tuple[list[int], array[float]]] = []
        self._due: list[tuple[list[int], array[float]]] = []
        # Rows mostly have the names of the one before, so their columns and weights are kept.
        self._learned_names: tuple[Hashable, ...] | None = None
        self._predicted_names: tuple[Hashable, ...] | None = None
        self._columns: list[int] = []
        self._aligned: list[float] = []
        self._seen, self._given, self._refit_at = 0, 0, 1
        half_life = shortest_half_life(keys.get("half_life"))
        self._most_pending = max(1, int(min(MOST_PENDING, half_life / REFITS_PER_HALF_LIFE)))

    @property
    def weights(self) -> dict[str, float]:
        self._refit()
        return self._weights

    @property
    def intercept(self) -> float:
        self._refit()
        return self._intercept

    def learn_one(self, x: Mapping[Any, float], target: float, weight: float) -> None:
        """It uses no NumPy between refits, as that would cost more than all the rest."""
        if not 0 <= weight < math.inf:
            checked_weights(weight, 1)
        row = _row((*x.values(), target, weight))
        self._pending_for(tuple(x)).extend(row)
        self._seen += 1
        if self._seen == self._refit_at:
            self._refit_at += self._refit_gap()
            self._fall_due()

    def learn_named(
        self, names: Sequence[Hashable], rows: Floats, targets: Floats, weights: Floats | None
    ) -> None:
        table = np.column_stack([rows, targets, checked_weights(weights, len(rows))])
        self._pending_for(names := tuple(names))  # It may refuse them, before any is counted.
        due, self._seen = 0, self._seen + len(rows)
        while self._refit_at <= self._seen:
            due = len(rows) - (self._seen - self._refit_at)
            self._refit_at += self._refit_gap()
        if due:
            self._pending_for(names).frombytes(table[:due].tobytes())
            self._fall_due()
        self._pending_for(names).frombytes(table[due:].tobytes())

    def predict_one(self, x: Mapping[Any, float]) -> float:
        self._refit()
        if (names := tuple(x)) != self._predicted_names:
            self._predicted_names = names
            self._aligned = [self._weights.get(str(name), 0.0) for name in names]
        total: float = sum(map(mul, self._aligned, _row([*x.values()])), self._intercept)
        if math.isnan(total):  # A value is missing.
            return total
        if self.loss.link == "logit":
            return 1 / (1 + math.exp(min(-total, 300.0)))
        return math.exp(min(total, 700.0)) if self.loss.link == "log" else total

    def predict(self, names: Sequence[Hashable], rows: Floats) -> Floats:
        weights = [self.weights.get(str(name), 0.0) for name in names]
        return self.loss.response(rows @ weights + self.intercept)

    def result(self) -> Finding | None:
        self._give_due_rows()
        return self.optimizer.result() if self.optimizer else None

    def _register(self, names: list[str]) -> list[int]:
        # Sorting makes the model independent of the order in which a row lists its features.
        if new := sorted(self._mentioned.union(names) - self.positions.keys()):
            if (
                self.arguments["methods"] == ["newton"]
                and len(self.positions) + len(new) > MOST_DENSE_FEATURES
            ):
                problem = f"newton's limit is {MOST_DENSE_FEATURES:,}; for more, set sparse=True"
                raise SettingError("features", problem)
            self._refit()  # So that the model does not depend on when it was asked.
            if self.optimizer:
                self.optimizer.add_features(new)
            else:
                self.optimizer = OnlineOptimizer(new, **self.arguments)
            self.positions |= {name: index for index, name in enumerate(new, len(self.positions))}
        return [self.positions[name] for name in names]

    def _pending_for(self, names: tuple[Hashable, ...]) -> array[float]:
        """Where the next rows with these features go, each followed by its target and weight."""
        if names != self._learned_names:
            self._columns, self._learned_names = self._register([*map(str, names)]), names
        if not self._pending or self._pending[-1][0] is not self._columns:
            self._pending.append((self._columns, array("d")))
        return self._pending[-1][1]

    def _refit_gap(self) -> int:
        return min(self._most_pending, 1 + int(REFIT_SHARE * self._refit_at))

    def _fall_due(self) -> None:
        """The rows so far belong in the next refit, which waits until the weights are wanted."""
        self._due, self._pending, self._is_stale = self._due + self._pending, [], True
        if self._seen - self._given >= MOST_PENDING:
            self._give_due_rows()

    def _give_due_rows(self) -> None:
        due, self._due = self._due, []
        if not due or self.optimizer is None:
            return
        blocks = [np.frombuffer(own).reshape(-1, len(columns) + 2) for columns, own in due]
        targets, weights = np.concatenate([block[:, -2:] for block in blocks]).T
        rows, start = np.zeros((len(targets), len(self.positions))), 0
        for (columns, _), block in zip(due, blocks, strict=True):
            rows[start : start + len(block), columns] = block[:, :-2]
            start += len(block)
        self.optimizer.update(rows, targets, weights=None if (weights == 1).all() else weights)
        self._given += len(rows)

    def _refit(self) -> None:
        if not self._is_stale:
            return
        self._give_due_rows()
        self._is_stale, self._predicted_names = False, None
        if self.optimizer:
            rough = self._most_pending < MOST_PENDING  # So many refits must be quick.
            *values, intercept = self.optimizer._point(None, rough).tolist()
            if not math.isnan(intercept):
                self._weights = dict(zip(self.positions, values, strict=False))
                self._intercept = intercept if self.arguments["intercept"] else 0.0


def shortest_half_life(given: HalfLife) -> float:
    """In rows, among the candidates that it stands for."""
    listed = LADDERS["half_life"] if isinstance(given, str) and given == AUTO else given
    lengths = [own for own in np.array(listed, object).flat if own not in (None, NEVER)]
    if any(isinstance(own, str) for own in lengths):
        raise SettingError("half_life", "must be a number of rows, as rows have no time here")
    return float(min(lengths, default=math.inf))


def mentioned_features(constraints: Constraints) -> set[str]:
    """Constraints may name features that no row has had yet."""
    return {
        name
        for constraint in constraints
        for key in ("features", "coefficients")
        for name in (
            constraint.get(key)
            if isinstance(constraint, Mapping)
            else getattr(constraint, key, None)
        )
        or ()
    }


def _row(values: Sequence[Any]) -> array[float]:
    """Plain numbers are read without NumPy."""
    try:
        if NUMPY_TIMES.isdisjoint(map(type, values)):
            return array("d", values)
    except TypeError:  # Such as None, which is missing.
        pass
    return array("d", numbers_in(np.array(values, object)))
