"""The sparse optimizer on compressed rows, for the scikit-learn and River estimators."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from ..arrays import Floats, Ints, as_yes_no
from ..errors import SettingError
from ..findings import Estimate, Finding
from ..optimizers.compiled.sparse_kernel import Events, Rows
from ..optimizers.problem.constraints import Features
from ..optimizers.settings import OptimizerSettings
from ..optimizers.sparse.model import INTERCEPT, NO_SLOTS
from ..optimizers.sparse.share import Share
from ..schema import convert, plain
from .numbers import numbers_in
from .online import Constraints, checked, checked_weights
from .refitting import mentioned_features

SHORTEST_RUN, LONGEST_RUN, DENSE_ROWS_SHARE = 32, 256, 0.75
MOST_DENSE = 100  # Each costs time and memory in every row.


class SparseLearner:
    """A sparse fit and its state, which learns from rows of slots and values.

    The intercept has slot 0, and the `named` features the next. Any later slot is held only by the
    constraints that list no features. A feature becomes dense, and is centred, once most of a
    run of rows have it with a value other than 1 or -1. Only such a one can have a large level.
    """

    def __init__(self, named: Sequence[str], constraints: Constraints, **keys: Any) -> None:
        settings = convert(plain(keys), OptimizerSettings)
        for key in settings.raced:
            raise SettingError(key, "takes one value here for a sparse fit; a pipeline can race it")
        features = Features(dict.fromkeys([*named, ""], ()))
        self.model = settings.sparse_model(settings.named_loss(), features, checked(constraints))
        self.state = Share.empty(len(named) + 2, NO_SLOTS, has_scales=True)
        self._run: list[tuple[int, Ints, Floats]] = []

    def reserve(self, slots: int) -> None:
        if (lacking := slots - len(table := self.state.table)) > 0:
            more = 0, max(lacking, len(table))
            self.state.table = np.pad(table, [more, (0, 0)])
            self.state.scales = np.pad(self.state.scales, more)

    def learn(
        self,
        starts: Ints,
        slots: Ints,
        values: Floats,
        targets: Floats,
        weights: Floats | None = None,
    ) -> None:
        loss = self.model.loss
        targets = as_yes_no(targets) if loss.target == "yes_no" else targets
        targets, ones = (
            np.where(targets < loss.least_target, np.nan, targets),
            np.ones(len(targets)),
        )
        end = starts[length := min(len(targets), LONGEST_RUN)]
        self._run.append((length, slots[:end], values[:end]))
        if (count := sum([count for count, _, _ in self._run])) >= SHORTEST_RUN:
            self._choose_dense(count)
        events = Events(targets, ones if weights is None else weights, 0 * ones)
        self.model.learn(self.state, self._rows(starts, slots, values), events)

    def weights_at(self, slots: Ints) -> Floats:
        return self.model.weights_at(self.state, slots)

    @property
    def intercept(self) -> float:
        return float(self.weights_at(np.array([INTERCEPT]))[0])

    def finding(self, named_weights: Mapping[str, float]) -> Finding:
        """It lists those that are not 0."""
        weights = {name: Estimate(value) for name, value in named_weights.items() if value}
        return Finding(
            method="dual_averaging",
            n=self.state.n,
            estimates=weights | {"intercept": Estimate(self.intercept)},
            convergence=self.model.convergence([self.state]),
            nonzero=len(weights),
        ).judged(None)

    def _choose_dense(self, rows: int) -> None:
        _, all_slots, all_values = zip(*self._run, strict=True)
        slots, values, self._run = np.concatenate(all_slots), np.concatenate(all_values), []
        is_counted = np.isfinite(values) & ~np.isin(values, (-1, 0, 1))
        slots, values, dense = slots[is_counted], values[is_counted], self.state.dense_slots
        own, counts = np.unique(slots, return_counts=True)
        own = np.setdiff1d(own[counts > DENSE_ROWS_SHARE * rows], dense)
        if len(own) and len(dense) < MOST_DENSE:
            centres = scipy.ndimage.median(values, slots, own)
            chosen = np.argsort(-abs(centres), kind="stable")[: MOST_DENSE - len(dense)]
            self.model.make_dense(self.state, own[chosen], centres[chosen])

    def _rows(self, starts: Ints, slots: Ints, values: Floats) -> Rows:
        dense_slots = self.state.dense_slots
        dense = np.zeros((len(starts) - 1, len(dense_slots)))
        if not len(dense_slots):
            return Rows(starts, slots, values, dense)
        places = dense_slots[:-1].searchsorted(slots)
        (entries,) = (~(is_sparse := dense_slots[places] != slots)).nonzero()
        dense[starts[1:].searchsorted(entries, "right"), places[entries]] = values[entries]
        starts = starts - entries.searchsorted(starts)
        return Rows(starts, slots[is_sparse], values[is_sparse], dense)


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

    def learn_one(self, x: Mapping[Any, float], target: float, weight: float) -> None:
        weights = None if weight == 1 else checked_weights(weight, 1)
        self.learn_named(list(x), _row(x), np.array([target], np.float64), weights)

    def predict_one(self, x: Mapping[Any, float]) -> float:
        return float(self.predict(list(x), _row(x))[0])

    def learn_named(
        self, names: Sequence[Hashable], rows: Floats, targets: Floats, weights: Floats | None
    ) -> None:
        texts = list(map(str, names))
        for name in sorted({text for text in texts if text not in self._slots}):
            self._slots[name], self._next = self._next, self._next + 1
        self.reserve(self._next)
        self.learn(*_compressed([self._slots[text] for text in texts], rows), targets, weights)

    def predict(self, names: Sequence[Hashable], rows: Floats) -> Floats:
        unseen = len(self.model.bounds.lower)  # A slot that no name has.
        slots = [self._slots.get(str(name), unseen) for name in names]
        sums = self.model.predict(self.state, self._rows(*_compressed(slots, rows)))
        return self.model.loss.response(sums)

    def result(self) -> Finding:
        return self.finding(self.weights)


def _row(x: Mapping[Any, float]) -> Floats:
    return numbers_in([list(x.values())])


def _compressed(slots: list[int], rows: Floats) -> tuple[Ints, Ints, Floats]:
    """The starts, slots and values of rows that all have these slots."""
    every = np.array([slots], np.int64).repeat(len(rows), axis=0).ravel()
    return np.arange(len(rows) + 1) * len(slots), every, np.array(rows, np.float64).ravel()
