"""The sparse optimizer as an operator of the chain."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import UNSET, Struct, field
from msgspec.structs import replace

from ...arrays import Floats, Ints, Words, side_by_side
from ...codes import SkipCause, WarningCode
from ...contract import Column, DriftTest, Outcome, Spec
from ...encoders.hashed import LONGEST_CROSS
from ...estimators.impossible import Ceilings, SumsReports, target_limits
from ...findings import ConstraintStatus, Curve, Estimate, Finding, Served
from ...privacy.privatizer import Privatizer
from ...protocols import Compiles, CountsSkips, Lineage, Predict, ScoresEvents, SharesView, View
from ...tokens import NAME_FLOATS
from ..linear_model import link_mismatch
from ..methods.sparse_dual_averaging import CURVATURE
from ..problem.problem import REMEMBERED_HALF_LIVES
from ..serving.residuals import Part, Residuals, inherited, sampled, why_no_intervals
from ..sources import Sources
from .model import INTERCEPT, SparseModel, Weights, believed
from .share import Share

LARGEST_LISTED = 20
MOST_NAMES = 2**13
DWARFING = 1e3  # Times the mean size of a feature's other values.


class Names(Struct):
    """The names of a sparse fit's heaviest hashed features, for which their slots have no room."""

    holders: Words
    standing: Floats
    terms: Ints
    floats: Floats

    @classmethod
    def empty(cls, size: int) -> Names:
        holders, floats = np.zeros(size, np.uint64), np.zeros((size, LONGEST_CROSS * NAME_FLOATS))
        return cls(holders, np.full((size, 2), -1.0), np.zeros(size, np.int64), floats)


class SparseFit(Struct):
    """A sparse optimizer's state: its share of the model, names, and signs of bad values."""

    share: Share
    names: Names
    magnitudes: Floats
    """For each dense feature, and the target: the largest size, their sum, how many were not 0."""
    negative_counts: int = 0
    residuals: Residuals = field(default_factory=Residuals.empty)

    @property
    def has_outliers(self) -> bool:
        """Whether a wild value came too early to be skipped, and so set its feature's scale."""
        largest, total, count = self.magnitudes
        return bool((largest * (count - 1) > DWARFING * (total - largest)).any())


class SparseOptimizer(
    SharesView[SparseFit], CountsSkips[SparseFit], ScoresEvents, Compiles, SumsReports
):
    """Fits a linear model to very many features, of which each event has a few.

    Its inputs are the features, then any offset, weight and time, and the target.
    """

    state_type, spec = SparseFit, Spec("weights", skip_cause=SkipCause.NEGATIVE_WEIGHT)
    takes_steps = True

    def __init__(self, sources: Sources, loss: str, model: SparseModel, half_life: float) -> None:
        """`half_life` is in seconds."""
        self._half_life = half_life
        self.inputs, self.loss, self.model = sources.inputs, loss, model
        is_private = isinstance(self.inputs[-1], Privatizer)
        self.why_no_intervals = why_no_intervals(model.loss, is_private)
        count, timed = len(sources.features), ["time"] if sources.time else []
        self._extras = {key: at for at, key in enumerate([*sources.extras, *timed], count)}
        self.features = self.inputs[: count + ("offset" in self._extras)]
        self._hashed = next(iter(sources.hashed.values()), None)
        self._dense = [at for at in range(count) if self.inputs[at] is not self._hashed]
        features = sources.dense_features()
        self._names, self._curves = ["intercept", *features.names[:-1]], sources.curves(features)
        self._bits = self._hashed.bits if self._hashed else 0
        self._slots = len(self._names) + (1 << self._bits)
        layout = (
            self._names,
            self._bits,
            self._hashed and self._hashed.terms,
            "offset" in self._extras,
        )
        self._layout = hashlib.sha256(json.dumps(layout).encode()).digest()[:8]
        """A hash of what gives the slots their meaning, lest other features take these weights."""

    @cached_property
    def drift_test(self) -> DriftTest:
        return DriftTest(memory_seconds=REMEMBERED_HALF_LIVES * self._half_life)

    def describe(self) -> str:
        return f"{self.loss} loss on up to {self._slots - 1:,} weights, by dual_averaging"

    def most_state_bytes(self) -> int:
        names = min(MOST_NAMES, 1 << self._bits) * 8 * (4 + LONGEST_CROSS * NAME_FLOATS)
        return 4 * (CURVATURE + 1) * self._slots + names + 136 * len(self._names) + 5120

    def start(self) -> SparseFit:
        return SparseFit(
            Share.empty(self._slots, np.arange(1, len(self._names)), has_scales=False),
            Names.empty(min(MOST_NAMES, 2**self._bits)),
            np.zeros((3, len(self._names))),
        )

    def update(self, state: SparseFit, columns: Sequence[Column]) -> Outcome:
        return self.update_in_view(state, columns, View())

    def update_in_view(
        self, state: SparseFit, columns: Sequence[Column], view: View[SparseFit]
    ) -> Outcome:
        live, stale = ([s.share for s in own if s.share.n] for own in (view.live, view.stale))
        sums = self._learn(state, columns, View(live, stale, view.notes))
        return Outcome((), self.model.loss.finite_response(sums) if self.is_scoring else None)

    def skips(self, states: Sequence[SparseFit]) -> Mapping[SkipCause, int]:
        shares = [state.share for state in states]
        fitted = sum(own.n for own in believed([own for own in shares if own.n], self._half_life))
        return {
            SkipCause.WILD: sum(own.wild for own in shares),
            SkipCause.NEGATIVE_COUNT: sum(state.negative_counts for state in states),
            SkipCause.AHEAD: sum(own.clock.skipped + own.n for own in shares) - fitted,
        }

    def summarise(self, columns: Sequence[Column]) -> Floats:
        total = self._targets(columns).copy()
        for at in [*self._dense, *self._extras.values()]:
            total += 0 * columns[at].values.reshape(len(total), -1).sum(axis=1)
        return np.array([np.count_nonzero(~np.isnan(total)), np.nansum(total.clip(-1e15, 1e15))])

    def limits(self, summary: Floats) -> list[Ceilings]:
        return target_limits(summary[1], int(summary[0]), self.inputs[-1])

    def compile(self) -> None:
        from ..compiled.sparse_kernel import Events, Rows
        from ..compiled.sparse_names import elect

        ones, names = np.ones(1), Names.empty(1)
        rows = Rows(np.arange(2), np.zeros(1, np.int64), ones, np.zeros((1, 0)))
        self.model.learn(Share.empty(1, rows.slots[:0], False), rows, Events(ones, ones, ones))
        elect(names.holders, ones, 1, names.holders, names.standing, names.terms)

    def read(self, states: Sequence[SparseFit]) -> list[Finding]:
        shares, own = [state.share for state in states if state.share.n], len(self._names)
        fits = believed(shares, self._half_life)
        weights = self.model.merged(fits) if fits else Weights(np.zeros(0, np.int64), np.zeros(0))
        named = Weights(weights.slots[:own], weights.values[:own]).dense(own)[:own]
        values = dict(zip(self._names, named.tolist() if fits else [None] * own, strict=True))
        if not self.model.intercept:
            del values["intercept"]
        slots, hashed = (part[np.searchsorted(weights.slots, own) :] for part in weights)
        least = (
            np.partition(abs(hashed), -LARGEST_LISTED)[-LARGEST_LISTED]
            if len(hashed) > LARGEST_LISTED
            else 0
        )
        largest = np.flatnonzero(abs(hashed) >= least)
        for at in largest[np.argsort(-abs(hashed[largest]), kind="stable")[:LARGEST_LISTED]]:
            values.setdefault(self._name(states, int(slots[at]) - own), float(hashed[at]))
        active_set = self.model.bounds.active_set_at(np.append(named[1:], np.nan))
        found = Finding(
            method="dual_averaging",
            n=sum(share.n for share in fits),
            estimates={name: Estimate(value) for name, value in values.items()},
            constraints=tuple(
                ConstraintStatus(name, bool(fits and active_set[slot] == side), None, "undecided")
                for name, slot, side in self.model.bounds.named
                if slot < own - 1
            ),
            convergence=self.model.convergence(fits),
            curves=self._fitted_curves(named) if self._curves and fits else UNSET,
            link=self.model.loss.link,
            nonzero=int(np.count_nonzero(weights.slots != INTERCEPT)),
            packed_weights=self._layout + weights.pack(),
        )
        found = found.warned(WarningCode.WILD_VALUES, any(state.share.wild for state in states))
        return [found.warned(WarningCode.OUTLIER, any(state.has_outliers for state in states))]

    def served(self, findings: Sequence[Finding], lineage: Lineage[SparseFit]) -> list[Finding]:
        errors = inherited(
            lineage, lambda fits: [Part(f.residuals, weight=f.share.n) for f in fits]
        )
        return [replace(found, served=Served(errors=errors)) for found in findings]

    def mismatch(self, finding: Finding) -> str | None:
        if finding.packed_weights is UNSET:
            return "use `replay --json` or /model, as this document lacks the weights"
        packed = finding.packed_weights
        if not packed.startswith(self._layout) or len(packed) % len(self._layout):
            return "the model and the pipeline differ on the features"
        return link_mismatch(finding, self.model.loss.link)

    def predictor(self, finding: Finding) -> Predict:
        packed = (finding.packed_weights or b"").removeprefix(self._layout)
        weights, own = Weights.unpack(packed).dense(self._slots), len(self._names)
        for slot, name in enumerate(self._names):  # A large level needs more than their 32 bits.
            if (estimate := finding.estimates.get(name)) and estimate.value is not None:
                weights[slot] = estimate.value

        def predict(columns: Sequence[Column]) -> Floats:
            slots, values, dense, _ = self._rows(columns)
            sums = np.einsum("ij,ij->i", weights[slots], values) + weights[INTERCEPT]
            sums += np.einsum("ij,j->i", dense, weights[1:own])
            return self.model.loss.finite_response(sums + self._extra(columns, "offset", 0.0))

        return predict

    def _rows(self, columns: Sequence[Column]) -> tuple[Ints, Floats, Floats, Words]:
        """With a row for each event: slots, their values, the dense features, and the hashes."""
        size, own = len(columns[0].values), len(self._names)
        hashes = np.zeros((size, 0), np.uint64)
        if self._hashed:
            hashes = self._hashed.hashes(columns[self.inputs.index(self._hashed)].values)
        slots = own + (hashes >> np.uint64(64 - self._bits)).view(np.int64)
        dense = np.empty((size, own - 1))
        if self._dense:
            dense[:] = side_by_side([columns[at].values for at in self._dense])
        return slots, (hashes != 0).astype(np.float64), dense, hashes

    def _learn(self, state: SparseFit, columns: Sequence[Column], view: View[Share]) -> Floats:
        from ..compiled.sparse_kernel import Events, Rows
        from ..compiled.sparse_names import elect

        (slots, values, dense, hashes), targets = self._rows(columns), self._targets(columns)
        weights, offsets = self._extra(columns, "weight", 1.0), self._extra(columns, "offset", 0.0)
        times = self._extra(columns, "time", 0.0)
        is_usable = ~np.isnan(dense.sum(axis=1) + weights + offsets + times)
        if (negative := targets < self.model.loss.least_target).any():
            state.negative_counts += int(np.count_nonzero(negative & is_usable))
        targets = np.where(negative | (weights < 0) | ~is_usable, np.nan, targets)
        rows = Rows(
            np.arange(len(slots) + 1) * slots.shape[1], slots.ravel(), values.ravel(), dense
        )
        events, fades = Events(targets, weights, offsets), math.isfinite(self._half_life)
        learned = self.model.learn(
            state.share, rows, events, view, times if fades else None, self._half_life
        )
        if not self.why_no_intervals:
            used, loss = np.flatnonzero(learned.used), self.model.loss
            used = used[sampled(state.share.n - len(used), len(used))]
            predictions = loss.finite_response(learned.predictions[used])
            state.residuals.add(predictions, targets[used], loss.link == "log")
        sizes = abs(np.vstack([dense.T, targets]).compress(learned.used, axis=1))
        state.magnitudes[0] = np.maximum(state.magnitudes[0], sizes.max(axis=1, initial=0))
        state.magnitudes[1:] += sizes.sum(axis=1), np.count_nonzero(sizes, axis=1)
        if self._hashed:
            names, won_by = state.names, np.full(len(state.names.holders), -1)
            elect(
                hashes.ravel(),
                learned.sizes,
                64 - self._bits,
                names.holders,
                names.standing,
                won_by,
            )
            winners, terms = np.divmod(won_by[won := won_by >= 0], hashes.shape[1])
            tokens = columns[self.inputs.index(self._hashed)].values
            names.terms[won] = terms
            names.floats[won] = tokens[winners[:, None], self._hashed.name_columns[terms]]
        return learned.predictions

    def _name(self, states: Sequence[SparseFit], slot: int) -> str:
        place, shift = slot % len(states[0].names.holders), 64 - self._bits
        kept = [
            s.names for s in states if (own := int(s.names.holders[place])) and own >> shift == slot
        ]
        if not (kept and self._hashed):
            return f"slot {slot}"
        names = max(kept, key=lambda names: names.standing[place, 1])
        return self._hashed.name(int(names.terms[place]), names.floats[place])

    def _fitted_curves(self, named: Floats) -> dict[str, Curve]:
        assert self._curves
        values = self._curves.functions[:, : len(named) - 1] @ named[1:]
        return self._curves.named(map(Estimate, values.tolist()))

    def _targets(self, columns: Sequence[Column]) -> Floats:
        target, values = self.inputs[-1], columns[-1].values
        return target.unbiased(values) if isinstance(target, Privatizer) else values

    def _extra(self, columns: Sequence[Column], key: str, usual: float) -> Floats:
        if key in self._extras:
            return np.array(columns[self._extras[key]].values)
        return np.full(len(columns[0].values), usual)
