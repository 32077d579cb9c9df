"""The first-order methods: `sgd`, `dual_averaging` and `rda` (Riemannian dual averaging).

    sgd             theta <- project(theta - a g)
    dual_averaging  z <- z - a g;  theta = project(z)
    rda             dual averaging names the active constraints, and so a manifold M;
                    a second track y steps along M's tangent and is retracted onto M

z sinks behind the constraints that bind, so dual averaging stays on them where SGD bounces off.
But the deeper z lies behind a curved one, the less theta moves along it. RDA's second track keeps
its own z at a fixed depth: projecting from there discards the normal part of each step and
retracts the rest, and the step no longer fades. Where nothing is curved the two tracks coincide,
and only one is computed.

Each method reports the mean of its recent iterates. Steps are taken in standardised coordinates,
so that there is no step size to set, and projections use the same metric.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from .expansion import Expansion
from .moments import Moments
from .per_round import RoundStepper
from .problem import Problem, centred, uncentred
from .region import FREE, ZERO
from .scorecard import Scorecard
from .track import Stepper, Track
from .warm_up import starts_exactly

DECAY = 0.6
LARGEST_RATE = 0.25  # Times one over the number of parameters.
# Steps this much larger reach the flat directions of correlated data. They cost almost nothing
# where the average is unbiased, which takes a quadratic loss and no bouncing off constraints.
UNBIASED_GAIN = 6.0
SURFACE_DEPTH = 32.0  # In true multipliers. Nearer, y wanders enough to bias its average.
REPAYMENTS = 8.0  # What is owed is paid out over about one part in this many of the stream.
FORGOTTEN_SHARE = 1 / 16  # At most this much of a long stream is left out of the average.
COLD_BURN_IN = 40  # Events for each feature that it takes to forget a start from zero.


class FirstOrderState(Struct):
    """The features' moments about `origin`, the tracks, and a scorecard for each method."""

    n: int
    moments: Moments
    tracks: dict[str, Track]
    cards: dict[str, Scorecard]


class Answer(NamedTuple):
    point: Floats
    face: Ints


class FirstOrder:
    def __init__(self, problem: Problem, methods: Sequence[str]) -> None:
        self.problem, self.methods = problem, methods
        self.region = region = problem.region
        self.burn_in = 0 if starts_exactly(problem) else COLD_BURN_IN * problem.size
        on_surface = "manifold" if region.curved.any() else "dual"
        # For each method, the track that names its face and the track that it averages.
        roles = {
            "sgd": ("sgd", "sgd"),
            "dual_averaging": ("dual", "dual"),
            "rda": ("dual", on_surface),
        }
        self.roles = {method: roles[method] for method in methods}

    @cached_property
    def stepper(self) -> Stepper:
        if not self.region.separable:
            return RoundStepper(self.problem)
        from .per_event import EventStepper  # Imports numba, which checking a pipeline can spare.

        return EventStepper(self.problem)

    def begin(self, features: Floats, targets: Floats, fit: Expansion | None) -> FirstOrderState:
        """Start from the warm-up events' exact fit or, lacking one, by stepping through them."""
        problem, n = self.problem, len(targets)
        origin = problem.origin_of(features)
        state = FirstOrderState(n, Moments.of(features, origin), {}, {})
        point = fit.point if fit else problem.start(origin)
        for name in dict.fromkeys(name for pair in self.roles.values() for name in pair):
            track = state.tracks[name] = self._new_track(
                state, point, features, targets, name != "sgd"
            )
            if fit:
                track.steps, track.total = n, n * track.theta
            else:
                self.stepper.advance(track, features, targets)
        state.cards = {method: Scorecard(point, n) for method in self.methods}
        self.checkpoint(state)
        for card in state.cards.values():
            card.changes = 0
        return state

    def learn(self, state: FirstOrderState, features: Floats, targets: Floats) -> None:
        state.moments.add(features)
        changes = {
            name: self.stepper.advance(track, features, targets)
            for name, track in state.tracks.items()
        }
        for method, card in state.cards.items():
            card.predict(self.problem, features, targets)
            times, last = changes[self.roles[method][0]]
            if times:
                card.changes, card.changed_at = card.changes + times, state.n + last + 1
        state.n += len(targets)

    def checkpoint(self, state: FirstOrderState) -> None:
        """End the stage: bank its iterates, hold its steady constraints, and set the next step."""
        state.moments.reweigh()
        before = {method: self._face(state, method) for method in self.methods}
        for name, track in state.tracks.items():
            self.stepper.finish_stage(track)
            _bank(track, state.n, self.burn_in)
            track.held, track.steady = track.steady, np.ones_like(track.steady)
            self._restage(state, track)
            if name == "manifold":
                track.deepest = self._surface_depths(state)
        for method, card in state.cards.items():
            card.published = self.answer([state], method).point
            if not np.array_equal(before[method], self._face(state, method)):
                card.changes, card.changed_at = card.changes + 1, state.n

    def answer(self, states: Sequence[FirstOrderState], method: str) -> Answer:
        """Streams vote on the face by their size, and their mean is retracted onto it."""
        weights = np.array([state.n for state in states]) / sum(state.n for state in states)
        faces = np.array([self._face(state, method) for state in states])
        face = np.argmax([weights @ (faces == side) for side in range(ZERO + 1)], axis=0)
        # SGD leaves a constraint as soon as it touches it, so its mean belongs on no face.
        resting = np.zeros_like(face) if method == "sgd" else face
        tracks = [state.tracks[self.roles[method][1]] for state in states]
        average = weights @ np.array([self._average(track, resting) for track in tracks])
        largest = tracks[int(np.argmax(weights))]
        point = self._retract(average, largest, resting)
        if point is None:  # The votes combine into a face that is empty.
            point = self._retract(average, largest, np.zeros_like(face))
            point = average if point is None else point
            face = self.region.face_of(point[:-1])
        return Answer(point, face)

    def _face(self, state: FirstOrderState, method: str) -> Ints:
        track = state.tracks[self.roles[method][0]]
        return track.held_face() if track.lazy else track.face.copy()

    def _average(self, track: Track, face: Ints) -> Floats:
        """The mean over the latest spans. Older ones lower its variance, but where they lie off
        the face they bias it, so take as many as gives the least expected loss."""
        spans = np.cumsum([track.steps, *track.spans[::-1]])[1:]
        totals = uncentred(track.total, track.mean) + np.cumsum(track.span_totals[::-1], axis=0)
        averages: Floats = totals / spans[:, None]
        size = self.problem.size
        least, most = self.region.pinned(face)
        gaps = averages[:, :-1] - np.clip(averages[:, :-1], least[:size], most[:size])
        moving = track.metric[:size] > 0
        bias = (gaps[:, moving] ** 2 / track.metric[:size][moving]).sum(axis=1)
        variance = (
            track.noise / track.curvature * (1 + np.count_nonzero(face[:size] == FREE)) / spans
        )
        best: Floats = averages[::-1][np.argmin((bias + variance)[::-1])]
        return best

    def _retract(self, point: Floats, track: Track, face: Ints) -> Floats | None:
        """The nearest point of the face, which predicts the same at the features' mean."""
        # A mean lies inside a curved row. Weighing in the row's curvature lifts it out evenly.
        metric = track.metric.copy()
        for row, depth in zip(self.region.rows, track.multipliers, strict=True):
            metric[:-1] /= 1 + max(depth, 0.0) * metric[:-1] * row.bending(point[:-1])
        theta, _ = self.stepper.project(point, metric, point, self.region.pinned(face))
        rests = (face == FREE) | (face == ZERO) | (self.region.face_of(theta) == face)
        if not (rests.all() and self.region.contains(theta)):
            return None
        return np.append(theta, point[-1] + (point[:-1] - theta) @ track.mean)

    def _surface_depths(self, state: FirstOrderState) -> Floats:
        """A fixed depth behind each curved row that dual averaging holds."""
        dual = state.tracks["dual"]
        held = (self.region.curved & (dual.held_face() != FREE))[self.problem.size :]
        # The dual track's depth is the true multiplier times its rate and the number of events.
        return np.where(held, SURFACE_DEPTH * dual.multipliers / (dual.rate * state.n), np.inf)

    def _new_track(
        self, state: FirstOrderState, point: Floats, features: Floats, targets: Floats, lazy: bool
    ) -> Track:
        problem, rows = self.problem, len(self.region.rows)
        predictions = problem.predictions(point, features)
        slopes, bends = problem.loss.derivatives(predictions, targets, problem.loss.parameter)
        noise = float(slopes @ slopes) / state.n
        curvature = problem.loss.step_curvature(float(bends.mean()))
        mean, metric = self._standardise(state, curvature, noise, self._rate(state.n, lazy))
        theta, face = centred(point, mean), self.region.face_of(point[:-1])
        rate = self._rate(state.n, lazy)
        return Track(
            lazy=lazy,
            mean=mean,
            metric=metric,
            rate=rate,
            curvature=curvature,
            noise=noise,
            repayment=0.0,
            owed=np.zeros_like(theta),
            z=theta.copy(),
            theta=theta,
            multipliers=np.zeros(rows),
            deepest=np.full(rows, np.inf),
            face=face,
            steady=np.ones(len(face), np.bool_),
            held=np.zeros(len(face), np.bool_),
            steps=0,
            total=np.zeros_like(theta),
            tallies=np.array([bends.sum(), slopes @ slopes]),
            round_sums=np.zeros((0, 0)),
            spans=np.zeros(0, np.int64),
            span_totals=np.zeros((0, len(theta))),
        )

    def _restage(self, state: FirstOrderState, track: Track) -> None:
        track.curvature = self.problem.loss.step_curvature(float(track.tallies[0]) / track.steps)
        track.noise = float(track.tallies[1]) / track.steps
        mean, metric = self._standardise(
            state, track.curvature, track.noise, self._rate(state.n, track.lazy)
        )
        rate = self._rate(state.n, track.lazy)
        # Carrying z's depth at the new step weighs all gradients equally in it. That is the best
        # evidence of which constraints bind, and lets early mistakes fade.
        growth = np.divide(metric, track.metric, out=np.zeros_like(metric), where=track.metric > 0)
        depth = (track.z - track.theta) * growth * rate / track.rate
        track.theta = centred(track.theta, mean - track.mean)
        track.z = track.theta + depth
        track.owed[:-1] -= (mean - track.mean) * track.owed[-1]
        track.repayment = REPAYMENTS / state.n
        track.multipliers *= rate / track.rate
        track.mean, track.metric, track.rate = mean, metric, rate
        track.steps, track.total, track.tallies = 0, np.zeros_like(track.total), np.zeros(2)

    def _standardise(
        self, state: FirstOrderState, curvature: float, noise: float, rate: float
    ) -> tuple[Floats, Floats]:
        """The features' mean, and the inverse of the objective's diagonal curvature about it."""
        problem = self.problem
        mean, variances = state.moments.standardise(problem.intercept, rate)
        stiffness = curvature * variances + problem.ridge
        stiffness = np.maximum(stiffness, self.region.least_stiffness(math.sqrt(noise / curvature)))
        metric = np.divide(1.0, stiffness, out=np.zeros(problem.size), where=stiffness > 1e-200)
        # A constant column takes no steps, but must still give way to the rows that it is in.
        for members in self.region.members:
            metric[members & (metric == 0)] = metric[members].max() or 1.0
        return mean, np.append(metric, problem.intercept / curvature)

    def _rate(self, n: int, lazy: bool) -> float:
        parameters = self.problem.size + self.problem.intercept
        gain = UNBIASED_GAIN if lazy and self.problem.loss.quadratic else 1.0
        return min(LARGEST_RATE, gain * math.pow(1 + n / parameters, -DECAY)) / parameters


def _bank(track: Track, n: int, burn_in: int) -> None:
    """Add the stage to the newest span, or open another once the stream has doubled in it."""
    total = uncentred(track.total, track.mean)
    if len(track.spans) and 2 * track.spans[-1] < n - track.steps:
        track.spans[-1] += track.steps
        track.span_totals[-1] += total
    else:
        track.spans = np.append(track.spans, track.steps)
        track.span_totals = np.vstack([track.span_totals, total])
    while n - track.spans[1:].sum() <= max(FORGOTTEN_SHARE * n, min(burn_in, 0.7 * n)):
        track.spans, track.span_totals = track.spans[1:], track.span_totals[1:]
