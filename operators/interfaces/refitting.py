"""An optimizer for rows that come one at a time, with named features that come and go."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import SettingError
from ..findings import Finding
from ..optimizers.problem.losses import LOSSES, SmoothLoss
from ..optimizers.settings import MOST_DENSE_FEATURES
from .online import Constraints, OnlineOptimizer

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
        self.loss = LOSSES[loss]() if isinstance(loss, str) else loss
        self.optimizer: OnlineOptimizer | None = None
        self.positions: dict[str, int] = {}
        self.weights: dict[str, float] = {}
        self.intercept = 0.0
        self._mentioned = mentioned_features(constraints)
        self._pending: list[tuple[Floats, Floats]] = []
        self._seen, self._refit_at = 0, 1
        half_life = keys.get("half_life") or math.inf
        if isinstance(half_life, str):
            raise SettingError("half_life", "must be a number of rows, as rows have no time here")
        self._most_pending = max(1, int(min(MOST_PENDING, half_life / REFITS_PER_HALF_LIFE)))

    def learn_named(self, names: Sequence[Hashable], rows: Floats, targets: Floats) -> None:
        columns = self._register([str(name) for name in names])
        aligned = np.zeros((len(rows), len(self.positions)))
        aligned[:, columns] = rows
        self._seen += len(rows)
        late = None
        while self._refit_at <= self._seen:
            late = self._seen - self._refit_at
            self._refit_at += min(self._most_pending, 1 + int(REFIT_SHARE * self._refit_at))
        if late is not None:
            due = len(rows) - late
            self._pending.append((aligned[:due], targets[:due]))
            self._refit()
            aligned, targets = aligned[due:], targets[due:]
        self._pending.append((aligned, targets.copy()))

    def predict(self, names: Sequence[Hashable], rows: Floats) -> Floats:
        weights = [self.weights.get(str(name), 0.0) for name in names]
        return self.loss.response(rows @ weights + self.intercept)

    def result(self) -> Finding | None:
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
            if self.optimizer:
                self.optimizer.add_features(new)
            else:
                self.optimizer = OnlineOptimizer(new, **self.arguments)
            self.positions |= {name: index for index, name in enumerate(new, len(self.positions))}
        return [self.positions[name] for name in names]

    def _refit(self) -> None:
        pending, self._pending = self._pending, []
        if self.optimizer is None:
            return
        targets = np.concatenate([targets for _, targets in pending])
        rows, start = np.zeros((len(targets), len(self.positions))), 0
        for block, _ in pending:
            rows[start : start + len(block), : block.shape[1]] = block
            start += len(block)
        self.optimizer.update(rows, targets)
        if self.optimizer.n:
            rough = self._most_pending < MOST_PENDING  # So many refits must be quick.
            *weights, intercept = self.optimizer._point(None, rough).tolist()
            self.weights = dict(zip(self.positions, weights, strict=True))
            self.intercept = intercept if self.arguments["intercept"] else 0.0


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
