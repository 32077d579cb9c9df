"""The sparse optimizer on compressed rows, for the scikit-learn and River estimators."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..arrays import Floats, Ints, as_yes_no
from ..findings import Estimate, Finding
from ..optimizers.compiled.sparse_kernel import Rows
from ..optimizers.problem.constraints import Features
from ..optimizers.settings import OptimizerSettings
from ..optimizers.sparse.model import INTERCEPT
from ..schema import convert, plain
from .online import Constraints, checked
from .refitting import mentioned_features


class SparseLearner:
    """A sparse fit and its state, which learns from rows of slots and values.

    The intercept has slot 0, and the `named` features the next. Any later slot is held only by the
    constraints that list no features.
    """

    def __init__(self, named: Sequence[str], constraints: Constraints, **keys: Any) -> None:
        settings = convert(plain(keys), OptimizerSettings)
        features = Features(dict.fromkeys([*named, ""], ()))
        self.model = settings.sparse_model(settings.named_loss(), features, checked(constraints))
        self.state = self.model.start(len(named) + 2)

    def reserve(self, slots: int) -> None:
        if (lacking := slots - len(table := self.state.table)) > 0:
            self.state.table = np.pad(table, [(0, max(lacking, len(table))), (0, 0)])

    def learn(self, starts: Ints, slots: Ints, values: Floats, targets: Floats) -> None:
        """Each row must begin with the intercept."""
        loss = self.model.loss
        targets = as_yes_no(targets) if loss.target == "yes_no" else targets
        targets, ones = (
            np.where(targets < loss.least_target, np.nan, targets),
            np.ones(len(targets)),
        )
        self.model.learn(self.state, Rows(starts, slots, values), targets, ones, 0 * ones)

    def weights_at(self, slots: Ints) -> Floats:
        return self.model.weights_at(self.state, slots)


class SparseDictionaries(SparseLearner):
    """A sparse fit on named features, in which each new name gets the next slot."""

    def __init__(self, constraints: Constraints, **keys: Any) -> None:
        super().__init__(named := sorted(mentioned_features(constraints)), constraints, **keys)
        self._slots = {name: slot for slot, name in enumerate(named, 1)}
        self._next = len(named) + 2

    @property
    def weights(self) -> dict[str, float]:
        values = self.weights_at(np.fromiter(self._slots.values(), np.int64))
        return dict(zip(self._slots, values.tolist(), strict=True))

    @property
    def intercept(self) -> float:
        return float(self.weights_at(np.array([INTERCEPT]))[0])

    def learn_named(self, names: Sequence[Hashable], rows: Floats, targets: Floats) -> None:
        texts = list(map(str, names))
        for name in sorted({text for text in texts if text not in self._slots}):
            self._slots[name], self._next = self._next, self._next + 1
        self.reserve(self._next)
        slots = np.array([INTERCEPT, *map(self._slots.__getitem__, texts)])
        values = np.ones((len(rows), len(slots)))
        values[:, 1:] = rows
        starts = np.arange(0, values.size + 1, len(slots))
        self.learn(starts, np.tile(slots, len(rows)), values.ravel(), targets)

    def predict(self, names: Sequence[Hashable], rows: Floats) -> Floats:
        unseen = len(self.model.bounds.lower)  # A slot that no name has.
        slots = [INTERCEPT, *(self._slots.get(str(name), unseen) for name in names)]
        weights = self.weights_at(np.array(slots))
        return self.model.loss.response(rows @ weights[1:] + weights[0])

    def result(self) -> Finding:
        weights = {name: Estimate(value) for name, value in self.weights.items() if value}
        return Finding(
            method="dual_averaging",
            n=self.state.n,
            estimates=weights | {"intercept": Estimate(self.intercept)},
            convergence=self.model.convergence([self.state]),
            nonzero=len(weights),
        )
