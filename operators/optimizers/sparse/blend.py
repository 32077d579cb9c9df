"""The sparse model that is served while a group or window is young: a blend with its parent's.

    served = share own + (1 - share) (parent's served + shift)

The share starts as the fit's part of all the events behind the two, and the shift as 0. Each then
moves to the value with the least loss on the fit's recent events, as far as those bear it out.
Neither model is judged by what it has learned from the very event that it predicts. This is
stacking, of Wolpert (1992) and Breiman (1996).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from ...arrays import Bools, Floats
from ...contract import State
from ...findings import FEWEST_EVENTS
from ...protocols import Lineage
from ..inference.residuals import KEPT, Residuals
from ..methods.sparse_dual_averaging import information
from . import recent
from .model import INTERCEPT, SparseModel, Weights
from .recent import COPIES, NUMBER, OFFSET, PREDICTION, TARGET, TIME, WEIGHT, Features, Recent
from .share import Share

WORTH = 4 * recent.MOST_EVENTS  # The most kept events that a parent is worth before any evidence.
NOISE_WORTH = 50  # In events, of what a parent says of the noise in a number.
ODDS = 20.0  # Against a move, before any evidence.
MOST_ANCESTORS, LEAST_SHARE = 3, 0.01  # Each in a blend costs as much to read as the fit itself.
NEGLIGIBLE = 1e-9  # An event's weight, beside the largest.
LARGEST_SHIFT = 30.0  # Of log odds, or of the logarithm of a count.


class Fitted(NamedTuple):
    """A group's own fit in one window: its leading candidate, in each partition with events."""

    model: SparseModel
    half_life: float
    shares: Sequence[Share]
    samples: Sequence[Recent]
    """They lack the events from before an upgrade, or an edit of the features."""
    notes: dict[str, Any]
    """Those of its lineage."""
    includes_child: bool

    @property
    def n(self) -> int:
        return sum(share.n for share in self.shares)

    def weights(self) -> Weights:
        if "weights" not in self.notes:
            self.notes["weights"] = self.model.merged(self.shares)
        weights: Weights = self.notes["weights"]
        return weights

    def sums(self, features: Features) -> Floats:
        """Its predictions on the link's scale, without any offset."""
        named, hashed = self.model.gathered(self.shares, features.slots.ravel())
        sums = np.einsum("ij,ij->i", hashed.reshape(features.slots.shape), features.values)
        return np.asarray(sums + named[INTERCEPT] + features.dense @ named[1:])

    def unlearned(self, table: Floats, in_full: bool) -> Floats:
        """About how its predictions of some of its own events would move, had it not learned each.

        It takes back their implicit steps, at today's rates, which errs in its favour. `in_full`
        takes the rates from before each event, which magnify later moves and so err against it.
        """
        features = recent.features_of(table, len(self.shares[0].dense_slots))
        u, y, weights = self.sums(features) + table[:, OFFSET], table[:, TARGET], table[:, WEIGHT]
        if math.isfinite(self.half_life):
            times = table[:, TIME].clip(max=max(share.clock.now for share in self.shares))
            weights = weights * np.exp2(times / self.half_life - max(s.origin for s in self.shares))
        slopes, (slots, values, _) = self.model.derivatives(u, y)[0], features
        rises = (weights * in_full * information(self.model.loss, slopes, y)).repeat(slots.shape[1])
        rates = self.model.rates(self.shares, slots.ravel(), rises).reshape(slots.shape)
        return np.asarray(weights * slopes * (rates * values).sum(axis=1))


class Term(NamedTuple):
    """One fit's part in a blend: `share` times its prediction plus `shift`."""

    generation: int
    """0 for the own fit, 1 for its parent's, and so on."""
    share: float
    shift: float
    n: int


class Blend(NamedTuple):
    """A model that is served, as a weighted mean of fits."""

    terms: Sequence[Term]
    fits: Sequence[Fitted]
    """By generation."""

    @property
    def own_share(self) -> float:
        return 1 - sum(term.share for term in self.terms if term.generation)

    @property
    def n(self) -> int:
        """The events of the fit and all its ancestors, each counted once."""
        within = (own.n for own, parent in pairwise(self.fits) if parent.includes_child)
        return sum(fit.n for fit in self.fits) - sum(within)

    def weights(self) -> Weights:
        parts = [self.fits[term.generation].weights() for term in self.terms]
        slots = np.concatenate([[INTERCEPT], *(part.slots for part in parts)])
        values = [t.share * part.values for t, part in zip(self.terms, parts, strict=True)]
        shift = sum(term.share * term.shift for term in self.terms)
        weights = np.bincount(slots, np.concatenate([[shift], *values])).astype(np.float64)
        return Weights(used := np.flatnonzero(weights), weights[used])

    def inherited(self, features: Features) -> Floats | float:
        """What all but the own fit add to its predictions, on the link's scale."""
        terms = (term for term in self.terms if term.generation)
        return sum(t.share * (self.fits[t.generation].sums(features) + t.shift) for t in terms)

    def inherited_at(self, table: Floats, is_seen: Bools, in_full: bool = False) -> Floats:
        """The same for events of the own fit's sample, with their offsets, and as if a total had
        not learned those that it has seen."""
        features = recent.features_of(table, len(self.fits[0].shares[0].dense_slots))
        sums = (1 - self.own_share) * table[:, OFFSET] + self.inherited(features)
        for term in self.terms:
            if term.generation == 1 and self.fits[1].includes_child:
                sums += term.share * is_seen * self.fits[1].unlearned(table, in_full)
        return sums

    def residuals(self) -> Residuals:
        """Those that it would have had on its recent events. The own fit's are often far larger."""
        residuals, loss = Residuals.empty(), self.fits[0].model.loss
        table, recency, is_seen = _sample(self.fits[0], 0)
        sums = self.own_share * table[:, PREDICTION] + self.inherited_at(table, is_seen, True)
        rows = np.argsort(recency, kind="stable")
        rows = rows[(table[rows, NUMBER] > 1) & (table[rows, WEIGHT] > 0)][-KEPT:]
        copies = np.diff(table[rows, COPIES].clip(max=KEPT).cumsum().round(), prepend=0)
        rows = rows.repeat(copies.astype(np.int64))[-KEPT:]
        residuals.add(loss.finite_response(sums[rows]), table[rows, TARGET], loss.link == "log")
        return residuals


def blended(
    lineage: Lineage[State], fitted: Callable[[Lineage[State]], Fitted], unseen: int = 0
) -> Blend:
    """`unseen` counts the latest events of the first state that a total has yet to learn."""
    parent = blended(lineage.parent, fitted) if lineage.parent else Blend([], [])
    fits = [fitted(lineage), *parent.fits]
    if "terms" not in lineage.notes:
        older = [term._replace(generation=term.generation + 1) for term in parent.terms]
        lineage.notes["terms"] = _terms(Blend(older, fits), unseen)
    return Blend(lineage.notes["terms"], fits)


def _terms(parent: Blend, unseen: int) -> Sequence[Term]:
    """Of the blend of the own fit with this one, which has only its ancestors."""
    own = parent.fits[0]
    if not own.n:
        return parent.terms
    if not parent.terms:
        return [Term(0, 1.0, 0.0, own.n)]
    parent = parent._replace(terms=_largest(parent.terms, MOST_ANCESTORS))
    behind = 1 / sum(term.share**2 / term.n for term in parent.terms)
    kept = sum(sample.kept for sample in own.samples)
    share = max(own.n / (own.n + behind), kept / (kept + WORTH))
    if own.n - sum(sample.n for sample in own.samples) >= FEWEST_EVENTS:
        share = 1.0  # It can stand alone, and the events that may set it apart are gone.
    share, shift = _weighed(parent, unseen, share) if own.samples else (share, 0.0)
    older = (
        term._replace(share=(1 - share) * term.share, shift=term.shift + shift)
        for term in parent.terms
    )
    return _largest([Term(0, share, 0.0, own.n), *older], MOST_ANCESTORS + 1)


def _largest(terms: Sequence[Term], count: int) -> list[Term]:
    """With shares that add up to 1 again."""
    ranked = sorted(terms, key=lambda term: -term.share)[:count]
    ranked = [term for term in ranked if term.share >= LEAST_SHARE * bool(term.generation)]
    total = sum(term.share for term in ranked)
    return [term._replace(share=term.share / total) for term in ranked]


def _weighed(parent: Blend, unseen: int, share: float) -> tuple[float, float]:
    """The own fit's share and the parent's shift, from what the share is before any evidence."""
    own, model = parent.fits[0], parent.fits[0].model
    table, recency, is_seen = _sample(own, unseen)
    if not len(table):
        return 0.0, 0.0
    theirs, ours = parent.inherited_at(table, is_seen), table[:, PREDICTION]
    table[:, WEIGHT] *= recency
    # A few events may well look free of noise, as a run of zeros does.
    noise = _usual_noise(largest := parent.fits[parent.terms[0].generation])
    if model.loss.link == "identity":
        noise *= NOISE_WORTH / (NOISE_WORTH + len(table))
        reach, ridge = float(abs(theirs - table[:, TARGET]).max()), 0.0
    else:
        noise = max(noise, min(1.0, largest.shares[0].dispersion))
        reach, ridge = LARGEST_SHIFT, noise * table[:, WEIGHT].mean()
    level = np.full(len(table), float(model.intercept))
    shift = _move(model, table, theirs, level, (-reach, reach), noise, ridge)
    tried = table[:, NUMBER] > 1  # Nothing stood behind the first prediction.
    theirs, gaps = theirs[tried] + shift, ours[tried] - theirs[tried] - shift
    move = _move(model, table[tried], theirs + share * gaps, gaps, (-share, 1 - share), noise)
    return share + move, shift


def _usual_noise(fit: Fitted) -> float:
    """The dispersion of its recent events about its predictions, or 0 if it has kept none."""
    if "noise" not in fit.notes and fit.samples:
        table, recency, _ = _sample(fit, 0)
        weights = recency * table[:, WEIGHT] * table[:, COPIES] * (table[:, NUMBER] > 1)
        slopes, curvatures = fit.model.derivatives(table[:, PREDICTION], table[:, TARGET])
        fit.notes["noise"] = weights @ slopes**2 / (weights @ curvatures or 1)
    return float(fit.notes.get("noise", 0))


def _sample(own: Fitted, unseen: int) -> tuple[Floats, Floats, Bools]:
    """Each partition's latest events, by its part of all; how much each counts, which is less for
    an early one, as the own fit has improved since; and whether a total has learned it."""
    samples, n = own.samples, sum(sample.n for sample in own.samples)
    parts = [sample.latest(math.ceil(recent.MOST_EVENTS * sample.n / n)) for sample in samples]
    width = max(part.shape[1] for part in parts)
    table, sizes = np.vstack([recent.padded(part, width) for part in parts]), [*map(len, parts)]
    recency = table[:, NUMBER] / np.repeat([sample.n for sample in samples], sizes)
    is_seen = (np.arange(len(table)) >= sizes[0]) | (table[:, NUMBER] <= samples[0].n - unseen)
    if math.isfinite(own.half_life):
        now = max(share.clock.now for share in own.shares)
        recency *= np.exp2((table[:, TIME] - now).clip(max=0) / own.half_life)
    counts = recency * table[:, WEIGHT] > NEGLIGIBLE * table[:, WEIGHT].max()
    return table[counts], recency[counts], is_seen[counts]


def _move(
    model: SparseModel,
    table: Floats,
    start: Floats,
    direction: Floats,
    limits: tuple[float, float],
    least_noise: float,
    ridge: float = 0.0,
) -> float:
    """How far to move some predictions in a direction: the distance with the least loss, times the
    chance that the gain is no luck."""
    y, weights = table[:, TARGET], table[:, WEIGHT] * table[:, COPIES]

    def slope(distance: float) -> float:
        slopes = model.derivatives(start + distance * direction, y)[0]
        return float((weights * slopes) @ direction + ridge * distance)

    best = limits[(downhill := slope(0.0)) < 0]
    if downhill * slope(best) < 0:
        best = scipy.optimize.brentq(slope, 0.0, best, xtol=1e-12 * abs(best))
    u = start + best * direction
    gain = weights @ (model.losses(start, y) - model.losses(u, y)) - ridge * best**2 / 2
    if not gain > 0:
        return 0.0
    slopes, curvatures = model.derivatives(u, y)
    # The loss that is one unit of log-likelihood: by the usual residual, or else the sandwich.
    usual_weight = weights @ table[:, WEIGHT] / weights.sum()
    noise = max(
        usual_weight * max(weights @ slopes**2 / (weights @ curvatures + ridge), least_noise),
        np.sum((weights * slopes * direction) ** 2) / (weights * curvatures @ direction**2 + ridge),
        1e-4 * gain / len(y),
    )
    # As in Student's test, a noise that was measured on few events is no sure measure.
    evidence = max(len(y) - 2, 0) / 2 * math.log1p(2 * gain / noise / len(y))
    return float(best * scipy.special.expit(evidence - math.log(ODDS)))
