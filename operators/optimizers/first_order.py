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

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from .averaging import average, bank
from .expansion import Expansion
from .moments import Moments
from .per_round import RoundStepper
from .problem import Problem
from .projection import retract
from .rows import FREE, ZERO
from .scorecard import Scorecard
from .stages import fade, new_track, restage
from .track import Stepper, Track

SURFACE_DEPTH = 32.0  # In true multipliers. Nearer, y wanders enough to bias its average.


class FirstOrderState(Struct):
    """The features' moments, the tracks, and a scorecard for each method."""

    moments: Moments
    tracks: dict[str, Track]
    cards: dict[str, Scorecard]


class Answer(NamedTuple):
    point: Floats
    face: Ints


class Roles(NamedTuple):
    """The tracks from which a method takes its face and its mean."""

    face: str
    mean: str


class FirstOrder:
    def __init__(self, problem: Problem, methods: Sequence[str], equal_weights: bool) -> None:
        self.problem, self.region = problem, problem.region
        dual = "nesterov" if equal_weights else "dual"
        roles = {
            "sgd": Roles("sgd", "sgd"),
            "dual_averaging": Roles(dual, dual),
            "rda": Roles("dual", "manifold" if self.region.curved.any() else "dual"),
        }
        self.roles = {method: roles[method] for method in methods}

    @cached_property
    def stepper(self) -> Stepper:
        if not (self.region.separable and self.problem.loss.compilable):
            return RoundStepper(self.problem)
        from .per_event import EventStepper  # Imports numba, which checking a pipeline can spare.

        return EventStepper(self.problem)

    def begin(self, features: Floats, targets: Floats, fit: Expansion | None) -> FirstOrderState:
        """Start from the warm-up events' exact fit or, lacking one, by stepping through them."""
        problem, loss, n = self.problem, self.problem.loss, len(targets)
        moments = Moments.of(features, problem.origin_of(features))
        point = fit.point if fit else problem.start(moments.origin)
        slopes, bends = loss.derivatives(
            problem.predictions(point, features), targets, loss.parameter
        )
        state = FirstOrderState(moments, {}, {method: Scorecard(point, n) for method in self.roles})
        self._lay_tracks(
            state, point, np.array([bends.sum(), slopes @ slopes]) / n, n if fit else 0
        )
        for track in () if fit else state.tracks.values():
            self.stepper.advance(track, features, targets, point)
        self.checkpoint(state, n)
        for card in state.cards.values():
            card.changes = 0
        return state

    def restart(self, state: FirstOrderState, point: Floats, n: int) -> None:
        """From the exact fit of all events so far, in place of tracks from another region."""
        old = next(iter(state.tracks.values()))
        self._lay_tracks(state, point, np.array([old.curvature, old.noise]), int(state.moments.n))
        self.checkpoint(state, n)

    def compile(self) -> None:
        if self.roles:
            self.begin(np.ones((2, self.problem.size)), np.ones(2), None)

    def learn(self, state: FirstOrderState, features: Floats, targets: Floats, n: int) -> None:
        """`n` events came before these."""
        # Methods that average the same track publish the same point.
        points = {self.roles[method].mean: card.published for method, card in state.cards.items()}
        steps = {
            name: self.stepper.advance(track, features, targets, points.get(name, track.theta))
            for name, track in state.tracks.items()
        }
        for method, card in state.cards.items():
            card.score(self.problem, steps[self.roles[method].mean].predictions, targets)
            times, last, _ = steps[self.roles[method].face]
            if times:
                card.changes, card.changed_at = card.changes + times, n + last + 1
        state.moments.add(features)

    def checkpoint(self, state: FirstOrderState, n: int) -> None:
        """End the stage: bank its iterates, hold its steady constraints, and set the next step."""
        state.moments.reweigh()
        before = {method: self._face(state, method) for method in self.roles}
        for name, track in state.tracks.items():
            self.stepper.finish_stage(track)
            bank(self.problem, track, n)
            track.held, track.steady = track.steady, np.ones_like(track.steady)
            restage(self.problem, state.moments, track)
            if name == "manifold":
                track.deepest = self._surface_depths(state.tracks["dual"], state.moments.n)
        alike = {roles: method for method, roles in self.roles.items()}
        points = {roles: self.answer([state], method).point for roles, method in alike.items()}
        for method, card in state.cards.items():
            card.published = points[self.roles[method]]
            if not np.array_equal(before[method], self._face(state, method)):
                card.changes, card.changed_at = card.changes + 1, n

    def fade(self, state: FirstOrderState, factor: float) -> None:
        state.moments.fade(factor)
        for track in state.tracks.values():
            fade(track, factor)

    def answer(self, states: Sequence[FirstOrderState], method: str) -> Answer:
        """Streams vote on the face by their size, and their mean is retracted onto it."""
        counts = np.array([state.moments.n for state in states])
        faces = np.array([self._face(state, method) for state in states])
        face = np.argmax([counts @ (faces == side) for side in range(ZERO + 1)], axis=0)
        # SGD leaves a constraint as soon as it touches it, so its mean belongs on no face.
        nowhere = np.zeros_like(face)
        resting = nowhere if method == "sgd" else face
        tracks = [state.tracks[self.roles[method].mean] for state in states]
        mean = counts / counts.sum() @ np.array([average(self.region, t, resting) for t in tracks])
        largest = tracks[int(np.argmax(counts))]
        theta = retract(self.region, mean, largest.metric, largest.multipliers, resting)
        if theta is None:  # The votes combine into a face that is empty.
            theta = retract(self.region, mean, largest.metric, largest.multipliers, nowhere)
            theta = mean[:-1] if theta is None else theta
            face = self.region.face_of(theta)
        # It predicts the same at the features' mean.
        return Answer(np.append(theta, mean[-1] + (mean[:-1] - theta) @ largest.mean), face)

    def _lay_tracks(self, state: FirstOrderState, point: Floats, means: Floats, n: int) -> None:
        """At `point`, as if they had stood there for n events."""
        names = dict.fromkeys(name for roles in self.roles.values() for name in roles)
        state.tracks = {
            name: new_track(
                self.problem, state.moments, point, means, name != "sgd", name == "nesterov"
            )
            for name in names
        }
        for track in state.tracks.values():
            track.steps, track.total, track.tallies = n, n * track.theta, n * means

    def _face(self, state: FirstOrderState, method: str) -> Ints:
        track = state.tracks[self.roles[method].face]
        return track.held_face() if track.lazy else track.face.copy()

    def _surface_depths(self, dual: Track, n: float) -> Floats:
        """A fixed depth behind each curved row that dual averaging holds."""
        held = (self.region.curved & (dual.held_face() != FREE))[self.problem.size :]
        # The dual track's depth is the true multiplier times its rate and the number of events.
        return np.where(held, SURFACE_DEPTH * dual.multipliers / (dual.rate * n), np.inf)
