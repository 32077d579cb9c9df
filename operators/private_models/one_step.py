"""A linear function of a logistic model's coefficients, at its own best rate.

Every report measures mu = E (2y - 1) x: the pilot's in all directions, and a bit in one. Weighted
least squares pools them, and the model that matches mu over the public covariates gives the
estimate. Its influence u = slope^-1 v is the direction in which the next bits are asked for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import (
    MOST_SIGNALS,
    Column,
    DriftTest,
    Plan,
    Precision,
    PublicFile,
    Settings,
    Spec,
    Wiring,
    first_signals,
    folded,
)
from ..draws import WORD_VALUES
from ..errors import SettingError
from ..estimators.dependence import Widening, widening
from ..estimators.impossible import Ceilings, ReportEstimator, count_limits
from ..estimators.intervals import watched_width
from ..findings import NARROW_EFFECT, Estimate, Finding
from ..privacy.privatizer import Privatizer, privatized_encoder, usable_reports
from ..protocols import ReadsFile, Steers, View
from .covariates import are_unlike
from .influence import (
    BIT,
    GRID_STEP,
    LONGEST_ENTRY,
    MOMENT,
    MOMENT_THRESHOLD,
    PILOT,
    ZERO,
    Influence,
    PilotOrBit,
)
from .logistic_moments import Match, at, match

FIRST_EPOCH, EPOCH_GROWTH = 256, 0.5
FEATURES_VARIANCE = 5.0  # In the prior, of all the features' part in the log odds.
LEVEL_VARIANCE = 9.0  # And of the log odds at their mean.
MOST_SHRINKAGE = 0.25  # An estimate that owes more than this to the prior gets no interval.


class OneStepSettings(Settings, frozen=True, tag="one_step"):
    """The keys of a `one_step` operator."""

    input: str

    def build(self, wiring: Wiring) -> OneStep:
        return OneStep(*privatized_encoder(wiring, self.input, Influence, "an influence"))


class Measurements(Struct):
    """The state of `one_step`: the counts, sums and products of its reports.

    Row 0 is of the pilot's signs z, and row 1 of the bits: sums of z or of w times the bit's sign,
    and of their products.
    """

    counts: list[int]
    sums: Floats
    squares: Floats
    plan: Plan = ()
    remaining: int = 0
    moments: Ints | None = None
    """The reports, and then the ones, of each moment [i, j] of the features, where i <= j."""
    bits: tuple[int, int] = (0, 0)
    """The reports and the ones among the other bits. Older states did not count them."""


class OneStep(Steers[Measurements], ReportEstimator[Measurements], ReadsFile):
    """Estimates chosen effects in a logistic model, from a private pilot and then single bits."""

    state_type = Measurements

    def __init__(self, privatizer: Privatizer, encoder: Influence) -> None:
        assert isinstance(privatizer.mechanism, PilotOrBit)
        self.inputs, self.steers, self.mechanism = (privatizer,), privatizer, privatizer.mechanism
        self.encoder, self.size = encoder, self.mechanism.size
        self.coefficients = encoder.rows.to_user()
        self.functionals = np.array(list(encoder.functionals.values())) @ self.coefficients
        watched = min(self.size, MOST_SIGNALS)
        sums = 1 + watched + 2 * self.size + 2
        self.drift_test = DriftTest(sums, first_signals(watched), FIRST_EPOCH)
        self.covariates: Floats = np.zeros((0, self.size))

    def load(self, read: Callable[[PublicFile], list[Column]]) -> None:
        if len(self.covariates):  # An earlier run of this pipeline has read them.
            return
        x = self.encoder.rows.design(read(self.encoder.covariates))
        x = x[~np.isnan(x).any(axis=1)]
        if len(x) < 10 * self.size:
            raise SettingError(
                "covariates", f"needs {10 * self.size} usable rows, and has {len(x)}"
            )
        if np.linalg.eigvalsh(x.T @ x / len(x))[0] < 1e-10:
            raise SettingError(
                "covariates", "within their ranges, a feature is constant or some are collinear"
            )
        self.covariates = x

    def describe(self) -> str:
        return "chosen effects in a logistic model, and more roughly the whole model"

    @cached_property
    def spec(self) -> Spec:
        return Spec(precision=self._precision(), meanings=self._meanings())

    def _precision(self) -> Precision:
        """The precision where the features say nothing of the target. Otherwise it is worse."""
        influences = self._influences(at(self.covariates, np.zeros(self.size)))
        reach = abs(self.covariates @ influences.T).max() * math.sqrt(len(influences))
        pilot = np.linalg.norm(influences, axis=1).max() * self.mechanism.max_magnitude
        share = self.encoder.pilot_share
        bits = (1 - share) * (1 - MOMENT_THRESHOLD / WORD_VALUES)
        worth = share / pilot**2 + bits * (self.mechanism.bit.contrast / reach) ** 2
        span = np.linalg.norm(self.functionals / self._spreads(), axis=1).max()
        return Precision(float(worth) ** -0.5, "functional, at best", float(span))

    def _is_narrow(self, estimates: Mapping[str, Estimate]) -> dict[str, bool]:
        spans = np.linalg.norm(self.functionals / self._spreads(), axis=1)
        named = zip(self.encoder.functionals, spans, strict=True)
        return {name: estimates[name].is_narrow(NARROW_EFFECT * span) for name, span in named}

    def _meanings(self) -> dict[str, str]:
        rough = f"(rough, from {self.encoder.pilot_share:.0%} of the reports)"
        found = dict.fromkeys(self.encoder.rows.names, rough)
        for name, weights in self.encoder.functionals.items():
            terms = zip(weights.tolist(), self.encoder.rows.names, strict=True)
            text = " + ".join(
                f"{w:g} * {feature}".removeprefix("1 * ") for w, feature in terms if w
            )
            found[name] = f"the effect on the log odds of {text.replace('+ -1 * ', '- ')}"
        return found

    def most_state_bytes(self) -> int:
        return 8 * (self.size + 1) * (4 * self.size + 2 + len(self.functionals))

    def start(self) -> Measurements:
        return Measurements([0, 0], np.zeros((2, self.size)), np.zeros((2, self.size, self.size)))

    def successor(self, state: Measurements) -> Measurements:
        return self.start()

    def plan(self, states: Sequence[Measurements]) -> Plan:
        total = self._total(states)
        if not total.counts[0]:
            return (ZERO,) * (len(self.functionals) * self.size)
        influences = self._influences(self._match(*self._pooled(total)))
        # Scaled so that w . T lies within [-1, 1] on every public row.
        reaches = abs(influences @ self.covariates.T).max(axis=1, keepdims=True)
        reaches = np.maximum(reaches, abs(influences).max(axis=1, keepdims=True) / LONGEST_ENTRY)
        return tuple((ZERO + (influences / reaches / GRID_STEP).astype(np.int64)).ravel().tolist())

    def epoch(self, state: Measurements, view: View[Measurements]) -> tuple[Plan, int]:
        if not state.remaining:
            length = max(FIRST_EPOCH, int(EPOCH_GROWTH * sum(state.counts)))
            state.plan, state.remaining = self.plan([state]), length
        return state.plan, state.remaining

    def has_own_plan(self, state: Measurements) -> bool:
        return bool(state.plan)

    def update(self, state: Measurements, columns: Sequence[Column]) -> None:
        reports = usable_reports(columns[0].values)
        bits, moments = _bits(reports), reports[reports[:, 0] >= MOMENT]
        signs = 2.0 * reports[reports[:, 0] == PILOT, 1:] - 1
        state.bits = state.bits[0] + len(bits), state.bits[1] + int((bits[:, 0] - BIT).sum())
        state.moments = self._moments([state])
        first, second = np.sort(moments[:, 1:3], axis=1).T
        np.add.at(state.moments[0], (first, second), 1)
        np.add.at(state.moments[1], (first, second), moments[:, 0] - MOMENT)
        for stage, rows in enumerate(
            [signs, self.mechanism.directions(bits) * (2 * bits[:, :1] - 3)]
        ):
            state.counts[stage] += len(rows)
            state.sums[stage] += np.ones(len(rows)) @ rows
            state.squares[stage] += rows.T @ rows
        state.remaining = max(0, state.remaining - len(reports))

    def summarise(self, columns: Sequence[Column]) -> Floats:
        """For drift, the pilot's sums. For dependence, also those of the bits and directions."""
        reports = usable_reports(columns[0].values)
        pilot, bits = self.mechanism.debias(reports).sum(axis=0), _bits(reports)
        signs, directions = (2 * bits[:, 0] - 3).sum(), self.mechanism.directions(bits).sum(axis=0)
        counts = [np.count_nonzero(reports[:, 0] == PILOT), signs]
        return np.concatenate([[len(reports)], folded(pilot), pilot, directions, counts])

    def findings(
        self, states: Sequence[Measurements], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        total, names = self._total(states), [*self.encoder.functionals, *self.encoder.rows.names]
        moments = self._moments(states)
        n = sum(total.counts) + int(moments[0].sum())
        if not total.counts[0]:
            return [Finding(n=n, estimates=dict.fromkeys(names, Estimate()))]
        pooled, wider = self._pooled(total), self._widening(total, n, clusterings)
        estimates = self._estimates(self.functionals, *pooled, n, wider)
        estimates += self._estimates(self.coefficients, *self._pilot(total), total.counts[0], wider)
        found = wider.marked(Finding(n=n, estimates=dict(zip(names, estimates, strict=True))))
        found = found.warned(WarningCode.UNDETERMINED, any(e.stderr is None for e in estimates))
        # Where a unit's events have the same features, the stream has fewer of those.
        people = n / max((own.unit_size for own in clusterings), default=1.0)
        factor = wider.interval.max() if wider.clear else 1.0
        differ = are_unlike(self.covariates, moments, self.mechanism.bit, people, factor)
        found = found.judged(self._is_narrow(found.estimates))
        return [found.refuted(WarningCode.OTHER_COVARIATES, differ)]

    def limits(self, states: Sequence[Measurements]) -> list[Ceilings]:
        total, flip = self._total(states), self.mechanism.bit.flip_chance
        n, least = total.counts[0], (1 - self.mechanism.pilot.gain) / 2
        of_moments = self._moments(states).sum(axis=(1, 2))
        reports, ones = np.array([np.sum([own.bits for own in states], axis=0), of_moments]).T
        of_signs = count_limits((n + total.sums[0]) / 2, n, least, 1 - least)
        return of_signs + count_limits(ones, reports, flip, 1 - flip)

    def _moments(self, states: Sequence[Measurements]) -> Ints:
        counted = (own.moments for own in states if own.moments is not None)
        return sum(counted, np.zeros((2, self.size, self.size), np.int64))

    def _widening(self, total: Measurements, n: int, clusterings: Sequence[Clusters]) -> Widening:
        """The widening of the residuals of each of the pilot's measurements, and of the bits."""
        (mean, noise), size = self._pilot(total), self.size
        residuals = np.zeros((size + 1, 2 * size + 2))
        residuals[:size, :size], residuals[:size, -2] = np.eye(size), -mean
        residuals[size, size:] = *(-self.mechanism.bit.contrast * self._pooled(total)[0]), 0, 1
        variances = np.append(np.diag(noise) * total.counts[0] ** 2, total.counts[1]) / n
        own = slice(min(size, MOST_SIGNALS), None)
        return widening([c.columns(own).mapped(residuals) for c in clusterings], variances)

    def _estimates(
        self, functions: Floats, mean: Floats, noise: Floats, n: int, wider: Widening
    ) -> list[Estimate]:
        """Estimate functions of theta, each widened as much as any measurement that it mixes."""
        fit = self._match(mean, noise)
        influences = np.linalg.solve(fit.slope, functions.T).T
        variances = ((influences @ noise) * influences).sum(axis=1)
        posterior = np.linalg.inv(fit.slope @ np.linalg.solve(noise, fit.slope) + self._prior())
        shrunk = ((functions @ posterior) * functions).sum(axis=1)
        determined = shrunk > (1 - MOST_SHRINKAGE) * variances
        # The public file is itself a sample, and its error does not fall with the stream's.
        sampling = (influences @ self.covariates.T * fit.terms).var(axis=1) / len(fit.terms)
        held_back = influences @ (mean - fit.mean)  # The one step that the prior prevents.
        errors = np.where(determined, np.sqrt(variances + sampling + held_back**2), np.nan)
        values, margins = functions @ fit.theta, watched_width(n) * errors * wider.interval.max()
        errors = errors * wider.stderr.max()
        return list(map(Estimate.of, values, errors, values - margins, values + margins))

    def _pilot(self, total: Measurements) -> tuple[Floats, Floats]:
        """The pilot's mu and its covariance. A few imagined reports keep that invertible."""
        n, reach, imagined = total.counts[0], self.mechanism.max_magnitude, self.size
        mean = total.sums[0] / n
        spread = total.squares[0] - n * np.outer(mean, mean) + imagined * np.eye(self.size)
        return reach * mean, reach**2 * spread / (n + imagined) / n

    def _pooled(self, total: Measurements) -> tuple[Floats, Floats]:
        mean, noise = self._pilot(total)
        contrast, weights = self.mechanism.bit.contrast, np.linalg.inv(noise)
        pooled = np.linalg.inv(weights + contrast**2 * total.squares[1])
        return pooled @ (weights @ mean + contrast * total.sums[1]), pooled

    def _match(self, mean: Floats, noise: Floats) -> Match:
        return match(self.covariates, mean, noise, self._prior())

    def _spreads(self) -> Floats:
        return np.append(self.covariates[:, :-1].std(axis=0), 1.0)

    def _prior(self) -> Floats:
        """The prior's precision, from standardised coefficients and the prediction at the mean."""
        standardise = np.diag(self._spreads())
        standardise[-1] = self.covariates.mean(axis=0)
        variances = [FEATURES_VARIANCE / (self.size - 1)] * (self.size - 1) + [LEVEL_VARIANCE]
        return np.asarray((standardise.T / variances) @ standardise)

    def _influences(self, fit: Match) -> Floats:
        return np.linalg.solve(fit.slope, self.functionals.T).T

    def _total(self, states: Sequence[Measurements]) -> Measurements:
        total = self.start()
        for state in states:
            total.counts = [a + b for a, b in zip(total.counts, state.counts, strict=True)]
            total.sums, total.squares = total.sums + state.sums, total.squares + state.squares
        return total


def _bits(reports: Ints) -> Ints:
    """Those that are about a direction."""
    return np.asarray(reports[(reports[:, 0] >= BIT) & (reports[:, 0] < MOMENT)])
