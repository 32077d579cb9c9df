"""The sparse optimizer as an operator of the chain."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ...arrays import Floats, side_by_side
from ...codes import SkipCause, WarningCode
from ...contract import Column, DriftTest, Outcome, Spec
from ...encoders.hashed import Entries
from ...estimators.impossible import Ceilings, SumsReports, target_limits
from ...findings import FEWEST_EVENTS, ConstraintStatus, Curve, Estimate, Finding, Served
from ...privacy.privatizer import Privatizer
from ...protocols import (
    Compiles,
    CountsSkips,
    Lineage,
    Migrates,
    Origins,
    Predict,
    ScoresEvents,
    SharesView,
    View,
)
from ..inference.residuals import Part, Residuals, inherited, pooled, sampled, why_no_intervals
from ..linear_model import link_mismatch
from ..methods.sparse_dual_averaging import CURVATURE
from ..problem.layout import Layout
from ..problem.problem import REMEMBERED_HALF_LIVES
from ..sources import Sources
from ..streaming.editing import EDITABLE_KEYS
from . import names, race, recent
from .blend import Fitted, blended
from .editing import edited
from .model import INTERCEPT, Learned, Weights, believed
from .names import Names
from .race import Entrant, Race
from .recent import Features, Recent
from .share import Share
from .state import SparseFit

LARGEST_LISTED = 20
RENEWED = 0.25  # The growth in events after which a batch's scores come from a new blend.


class SparseOptimizer(
    SharesView[SparseFit],
    Migrates[SparseFit],
    CountsSkips[SparseFit],
    ScoresEvents,
    Compiles,
    SumsReports,
):
    """Fits a linear model to very many features, of which each event has a few.

    Its inputs are the features, then any offset, weight and time, and the target.
    """

    state_type, spec = SparseFit, Spec("weights", skip_cause=SkipCause.NEGATIVE_WEIGHT)
    takes_steps, _is_scoring = True, False

    def __init__(
        self, sources: Sources, loss: str, entrants: Sequence[Entrant], has_parents: bool
    ) -> None:
        self.entrants, self._has_parents = entrants, has_parents
        self.inputs, self.loss, self.model = sources.inputs, loss, entrants[0].model
        is_private = isinstance(self.inputs[-1], Privatizer)
        self.why_no_intervals = why_no_intervals(self.model.loss, is_private)
        count, timed = len(sources.features), ["time"] if sources.time else []
        self._extras = {key: at for at, key in enumerate([*sources.extras, *timed], count)}
        self.features = self.inputs[: count + ("offset" in self._extras)]
        self._hashed = next(iter(sources.hashed.values()), None)
        self._dense = [at for at in range(count) if self.inputs[at] is not self._hashed]
        self.editable_features = [self.inputs[at] for at in self._dense]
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
        shortest = min(entrant.half_life for entrant in self.entrants)
        return DriftTest(memory_seconds=REMEMBERED_HALF_LIVES * shortest)

    def describe(self) -> str:
        return f"{self.loss} loss on up to {self._slots - 1:,} weights, by dual_averaging"

    def most_state_bytes(self) -> int:
        share = 4 * (CURVATURE + 1) * self._slots + 112 * len(self._names) + 640
        width = len(self._names) - 1 + (len(self._hashed.terms) if self._hashed else 0)
        sample = 8 * recent.capacity(width) * (recent.FEATURES + width) * self._has_parents
        table = Names.most_bytes(self._bits)
        return len(self.entrants) * share + table + sample + 24 * len(self._names) + 4608

    def start(self) -> SparseFit:
        dense_slots, settings = np.arange(1, len(self._names)), [e.settings for e in self.entrants]
        first, *rivals = (Share.empty(self._slots, dense_slots, False) for _ in settings)
        return SparseFit(
            first,
            Names.empty(self._bits),
            np.zeros((3, len(self._names))),
            race=Race(settings, rivals, np.zeros(len(settings) + 1)) if settings[0] else None,
            recent=Recent() if self._has_parents else None,
        )

    @property
    def editable_keys(self) -> tuple[str, ...]:
        return EDITABLE_KEYS

    def migrate(self, state: SparseFit, old: Self, origins: Origins) -> SparseFit:
        places = [0, *(place + (place >= 0) for place in origins.places)]  # The intercept is first.
        layout, shares = Layout(np.array(places), origins.old_size + 1), []
        for entrant in self.entrants:
            at = race.predecessor(entrant, old.entrants)
            half_lives = old.entrants[at].half_life, entrant.half_life
            shares.append(edited(state.shares[at], layout, *half_lives))
        new, settings = self.start(), [entrant.settings for entrant in self.entrants]
        if new.race:
            new.race = state.race if state.race and state.race.settings == settings else new.race
            new.race.rivals = shares[1:]
        sizes = Layout.of_features(origins.places, origins.old_size, origins.old_size)
        state = replace(
            state, share=shares[0], race=new.race, magnitudes=sizes.of(state.magnitudes)
        )
        if self._hashed and old._hashed:
            # The named features of a term that has gone lose their weights. The rest lie unused.
            gone = len(self._names) + state.names.migrate(old._hashed, self._hashed)
            for share in state.shares:
                share.table[gone] = 0.0
        is_alike = self._layout == old._layout and self._extras == old._extras
        return replace(state, recent=state.recent if is_alike and new.recent else new.recent)

    def start_scoring(self) -> None:
        self._is_scoring = True

    def update(self, state: SparseFit, columns: Sequence[Column]) -> Outcome:
        return self.update_in_view(state, columns, View())

    def update_in_view(
        self, state: SparseFit, columns: Sequence[Column], view: View[SparseFit]
    ) -> Outcome:
        if not self._is_scoring:
            self._learn(state, columns, view)
            return Outcome()
        parent, scores, start = view.parent(), np.full(len(columns[0].values), np.nan), 0
        lineage = Lineage([state, *view.states], parent)
        earlier, unseen = blended(lineage, self._fitted).n, 0
        while start < len(scores):
            blend = blended(lineage, self._fitted, unseen)
            stop = start + max(int(RENEWED * blend.fits[0].n), 1) if parent else len(scores)
            part = [column.rows(slice(start, stop)) for column in columns]
            theirs = blend.inherited(self._rows(part)[0]) if parent else 0.0
            learned, share = self._learn(state, part, view), blend.own_share
            sums = share * learned.predictions + (1 - share) * self._extra(part, "offset", 0.0)
            behind = earlier + unseen + np.cumsum(learned.used) - learned.used
            scores[start:stop] = np.where(behind >= FEWEST_EVENTS, sums + theirs, np.nan)
            start, unseen = stop, unseen + int(learned.used.sum())
            lineage.notes.clear()
        return Outcome((), self.model.loss.scores(scores))

    def skips(self, states: Sequence[SparseFit]) -> Mapping[SkipCause, int]:
        leader, fitted = _leader(states), self._fitted(Lineage(states)).n
        shares = [state.shares[leader] for state in states]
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

        ones = np.ones(1)
        rows = Rows(np.arange(2), np.zeros(1, np.int64), ones, np.zeros((1, 0)))
        self.model.learn(Share.empty(1, rows.slots[:0], False), rows, Events(ones, ones, ones))
        if self.entrants[0].settings:
            race.compile_kernel()
        Residuals.compile()
        names.compile_kernel()

    def read(self, states: Sequence[SparseFit]) -> list[Finding]:
        (model, _, fits, *_), own = self._fitted(Lineage(states)), len(self._names)
        weights = model.merged(fits) if fits else Weights(np.zeros(0, np.int64), np.zeros(0))
        named = self._named(weights)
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
            convergence=model.convergence(fits),
            curves=self._fitted_curves(named) if self._curves and fits else UNSET,
            link=self.model.loss.link,
            nonzero=int(np.count_nonzero(weights.slots != INTERCEPT)),
            packed_weights=self._layout + weights.pack(),
        )
        if self.entrants[0].settings:
            listed = race.listed(self.entrants, [state.race for state in states if state.race])
            found = replace(found, chosen=self.entrants[_leader(states)].settings, race=listed)
        found = found.warned(WarningCode.WILD_VALUES, any(state.share.wild for state in states))
        return [found.warned(WarningCode.OUTLIER, any(state.has_outliers for state in states))]

    def served(self, findings: Sequence[Finding], lineage: Lineage[SparseFit]) -> list[Finding]:
        blend, (found,) = blended(lineage, self._fitted), findings
        served = Served(blend.n >= FEWEST_EVENTS, errors=inherited(lineage, _residuals))
        if not (lineage.parent and any(term.generation for term in blend.terms)):
            return [replace(found, served=served)]
        if not self.why_no_intervals and blend.fits[0].samples:
            errors = pooled([Part(blend.residuals())], inherited(lineage.parent, _residuals))
            served = replace(served, errors=errors)
        named = self._named(weights := blend.weights()).tolist()
        served = replace(served, coefficients=dict(zip(self._names, named, strict=True)))
        return [replace(found, served=served, packed_weights=self._layout + weights.pack())]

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
        exact = {name: estimate.value for name, estimate in finding.estimates.items()}
        exact |= (finding.served and finding.served.coefficients) or {}
        for slot, name in enumerate(self._names):  # A large level needs more than their 32 bits.
            if (value := exact.get(name)) is not None:
                weights[slot] = value

        def predict(columns: Sequence[Column]) -> Floats:
            slots, values, dense = self._rows(columns)[0]
            sums = np.einsum("ij,ij->i", weights[slots], values) + weights[INTERCEPT]
            sums += np.einsum("ij,j->i", dense, weights[1:own])
            return self.model.loss.finite_response(sums + self._extra(columns, "offset", 0.0))

        return predict

    def _fitted(self, lineage: Lineage[SparseFit]) -> Fitted:
        _, model, half_life = self.entrants[leader := _leader(lineage.states)]
        pairs = [(state.shares[leader], state.recent) for state in lineage.states]
        shares = believed([share for share, _ in pairs if share.n], half_life)
        kept = (sample for share, sample in pairs if any(share is own for own in shares))
        samples = [sample for sample in kept if sample and sample.n]
        return Fitted(model, half_life, shares, samples, lineage.notes, lineage.includes_child)

    def _named(self, weights: Weights) -> Floats:
        own = len(self._names)
        return Weights(weights.slots[:own], weights.values[:own]).dense(own)[:own]

    def _rows(self, columns: Sequence[Column]) -> tuple[Features, Entries | None]:
        """With the hashes behind the slots."""
        size, own = len(columns[0].values), len(self._names)
        entries, hashes = None, np.zeros((size, 0), np.uint64)
        if self._hashed:
            entries = self._hashed.entries(columns[self.inputs.index(self._hashed)].values)
            hashes = entries.hashes
        slots = own + (hashes >> np.uint64(64 - self._bits)).view(np.int64)
        dense = np.empty((size, own - 1))
        if self._dense:
            dense[:] = side_by_side([columns[at].values for at in self._dense])
        return Features(slots, (hashes != 0).astype(np.float64), dense), entries

    def _learn(self, state: SparseFit, columns: Sequence[Column], view: View[SparseFit]) -> Learned:
        from ..compiled.sparse_kernel import Events, Rows

        (features, entries), targets = self._rows(columns), self._targets(columns)
        slots, values, dense = features
        weights, offsets = self._extra(columns, "weight", 1.0), self._extra(columns, "offset", 0.0)
        times = self._extra(columns, "time", 0.0)
        is_usable = ~np.isnan(dense.sum(axis=1) + weights + offsets + times)
        if (negative := targets < self.model.loss.least_target).any():
            state.negative_counts += int(np.count_nonzero(negative & is_usable))
        targets = np.where(negative | (weights < 0) | ~is_usable, np.nan, targets)
        rows = Rows(
            np.arange(len(slots) + 1) * slots.shape[1], slots.ravel(), values.ravel(), dense
        )
        events, each = Events(targets, weights, offsets), []
        for at, (entrant, share) in enumerate(zip(self.entrants, state.shares, strict=True)):
            each.append(learned := entrant.learn(share, rows, events, times, _view_of(view, at)))
        if state.race:
            others = [other.race for other in view.states if other.race]
            learned = race.score(state.race, others, self.model, each, weights)
        if state.recent:
            known = learned.targets, weights, offsets, times, learned.predictions
            state.recent.add(
                learned.used, known, features, len(self._hashed.terms) if self._hashed else 0
            )
        if not self.why_no_intervals:
            used, loss = np.flatnonzero(learned.used), self.model.loss
            used = used[sampled(state.share.n - len(used), len(used))]
            used = used[weights[used] > 0]
            predictions = loss.finite_response(learned.predictions[used])
            state.residuals.add(predictions, targets[used], loss.link == "log")
        sizes = abs(np.vstack([dense.T, targets]).compress(learned.used, axis=1))
        state.magnitudes[0] = np.maximum(state.magnitudes[0], sizes.max(axis=1, initial=0))
        state.magnitudes[1:] += sizes.sum(axis=1), np.count_nonzero(sizes, axis=1)
        if entries:
            state.names.update(entries, learned.sizes, self._bits)
        return learned

    def _name(self, states: Sequence[SparseFit], slot: int) -> str:
        if not self._hashed:
            return f"slot {slot}"
        return names.name_of(slot, [state.names for state in states], self._hashed)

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


def _leader(states: Sequence[SparseFit]) -> int:
    return race.leader([state.race for state in states if state.race])


def _residuals(lineage: Lineage[SparseFit]) -> list[Part]:
    return [Part(state.residuals, weight=state.share.n) for state in lineage.states]


def _view_of(view: View[SparseFit], candidate: int) -> View[Share]:
    shares = ([state.shares[candidate] for state in own] for own in (view.live, view.stale))
    live, stale = ([share for share in own if share.n] for own in shares)
    return View(live, stale, view.notes.setdefault(f"candidate {candidate}", {}))
