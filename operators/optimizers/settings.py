"""The optimizer's keys, checked and turned into a fitter."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from msgspec import Meta, defstruct, structs

from ..contract import Field, Operator, Settings, Wiring
from ..durations import EXAMPLES, parse_duration
from ..errors import SettingError, refuse_repeats
from ..findings import Choice
from ..privacy.privatizer import CANNOT_HIDE, Privatizer
from ..variants import build_variant
from .optimizer import Optimizer
from .problem.constraints import AnyConstraint, Constraint, Features
from .problem.feasible_set import FeasibleSet
from .problem.losses import LOSS_KEYS, LOSSES, Loss
from .problem.losses.loss import LARGEST_VALUE
from .problem.problem import Problem
from .problem.rows import Bound, Row
from .serving.candidates import AUTO, NEVER, RACED_KEYS, candidates
from .serving.race import LADDERS, screening_problem
from .solvers.feasibility import conflict, feasible_point
from .sources import Sources, fixing
from .sparse.model import SparseModel
from .sparse.optimizer import SparseOptimizer
from .sparse.race import MOST_ENTRANTS, SPARSE_LADDERS, Entrant
from .streaming.edited_reading import EditedFitReader
from .streaming.fitter import Fitter
from .streaming.forecast import can_refit

Method = Literal["newton", "rda", "dual_averaging", "sgd"]

Penalty = Annotated[float, Meta(ge=0)]
Penalties = Penalty | Literal["auto"] | Annotated[tuple[Penalty, ...], Meta(min_length=1)]
HalfLife = Annotated[float, Meta(ge=10, le=1e15)] | str
HalfLives = HalfLife | Annotated[tuple[HalfLife, ...], Meta(min_length=1)]

USUAL_METHODS: tuple[Method, ...] = ("newton", "rda")
MOST_DENSE_FEATURES = 1_000
MOST_FEATURES = 100_000
UNBOUNDED = (-math.inf, math.inf)
BOUNDED = (-LARGEST_VALUE, LARGEST_VALUE)  # A private report is never wild, however it is debiased.


if TYPE_CHECKING:
    LossSettings = Settings
else:  # So that a loss's keys are declared in its own file alone.
    _keys = [(key, kind | None, None) for key, kind in LOSS_KEYS.items()]
    LossSettings = defstruct("LossSettings", _keys, bases=(Settings,), frozen=True, kw_only=True)


class OptimizerSettings(LossSettings, frozen=True, tag="optimizer"):
    """The keys of an `optimizer`, with those of every loss."""

    loss: str
    features: Annotated[tuple[str, ...], Meta(min_length=1)] = ()
    target: str | None = None
    constraints: tuple[AnyConstraint, ...] = ()
    methods: Annotated[tuple[Method, ...], Meta(min_length=1)] = USUAL_METHODS
    intercept: bool | None = None
    ridge: Penalties = 0.0
    half_life: HalfLives | None = None
    equal_weights: bool = False
    l1: Penalties = 0.0
    weight: str | None = None
    offset: str | None = None
    default: dict[str, float] | None = None

    def build(self, wiring: Wiring) -> Operator:
        loss = self.named_loss()
        if not self.features:
            raise SettingError("features", "is missing")
        if (self.target is None) != (loss.target is None):
            raise SettingError(
                "target", f"the {self.loss} loss {'needs one' if loss.target else 'has none'}"
            )
        refuse_repeats("features", self.features)
        if self.target in self.features:
            raise SettingError("features", f"{self.target!r} is the target")
        sources, variance_inflation = self._sources(wiring, loss), 1.0
        if isinstance(sources.target, Privatizer):
            if sources.target.hides:
                raise SettingError("target", f"{self.target!r} has missing = {CANNOT_HIDE}")
            variance_inflation = self._variance_inflation(sources.target)
        if sources.hashed or (self.l1 and "dual_averaging" in self.methods):
            return self._sparse(wiring, loss, sources)
        problem = self.problem(loss, sources, self.constraints, variance_inflation, wiring.wide)
        return self.optimizer(problem, sources, wiring.valid, wiring.independent, wiring.has_units)

    def optimizer(
        self,
        problem: Problem,
        sources: Sources,
        valid: Mapping[str, tuple[float, float]],
        independent: bool,
        has_units: bool,
    ) -> Optimizer:
        fields = (own for own in sources.inputs if isinstance(own, Field) and own.kind == "number")
        valid = {field.name: valid[field.name] for field in fields if field.name in valid}
        ranges = {sources.target_name: BOUNDED} if isinstance(sources.target, Privatizer) else {}
        columns = [
            (name + label, ranges.get(name) or valid.get(name, UNBOUNDED))
            for name, labels in sources.columns(problem.loss)
            for label in labels or [""]
        ]
        names, ends = zip(*columns, strict=True)
        race = [
            (own, self.choosing(own).varied(problem)) for own in candidates(self.raced, LADDERS)
        ]
        problem = screening_problem([own for _, own in race]) if race else problem
        fitter = Fitter(problem, self.dense_methods, self.equal_weights, np.array(ends).T)
        reader = EditedFitReader(fitter, names, independent)
        return Optimizer(sources.inputs, self.loss, reader, valid, has_units, race)

    def varied(self, problem: Problem) -> Problem:
        """The problem with this candidate's half-life and penalties."""
        (l1, ridge), events, seconds = self.penalties, self.half_life_events, self.half_life_seconds
        return replace(problem, l1=l1, ridge=ridge, half_life=events, half_life_seconds=seconds)

    @property
    def dense_methods(self) -> tuple[Method, ...]:
        needs_newton = self.l1 or self.raced or self.named_loss().needs_newton
        return ("newton",) if needs_newton and self.methods is USUAL_METHODS else self.methods

    @property
    def raced(self) -> dict[str, object]:
        """The keys that are a list or "auto"."""
        given = ((key, getattr(self, key)) for key in RACED_KEYS)
        return {key: value for key, value in given if value == AUTO or isinstance(value, tuple)}

    def choosing(self, choice: Choice) -> Self:
        """The settings of one candidate of the race."""
        return structs.replace(self, **choice)

    @property
    def penalties(self) -> tuple[float, float]:
        """`l1` and `ridge`, with 0 for one that races."""
        l1, ridge = (0.0 if isinstance(own, str | tuple) else own for own in (self.l1, self.ridge))
        return l1, ridge

    @property
    def half_life_events(self) -> float:
        """The shortest half-life that is given as a number of events, or infinity."""
        return min((own for own in self._half_lives if not isinstance(own, str)), default=math.inf)

    @property
    def half_life_seconds(self) -> float:
        """The shortest half-life that is given as a length of time, or infinity."""
        seconds = []
        for text in (own for own in self._half_lives if isinstance(own, str)):
            if not (duration := parse_duration(text)):
                problem = f'must be "auto", a number of events, or like {EXAMPLES}'
                raise SettingError("half_life", problem)
            seconds.append(duration.seconds)
        if seconds and math.isfinite(self.half_life_events):
            raise SettingError("half_life", "must list lengths of time or numbers, and not both")
        return min(seconds, default=math.inf)

    @property
    def _half_lives(self) -> list[float | str]:
        if isinstance(self.half_life, tuple):
            return [own for own in self.half_life if own != NEVER]
        return [] if self.half_life is None or self.half_life == AUTO else [self.half_life]

    def _sources(self, wiring: Wiring, loss: Loss) -> Sources:
        extras = {key: name for key in ("offset", "weight") if (name := getattr(self, key))}
        for key, name in extras.items():
            if not loss.target:
                raise SettingError(key, f"the {self.loss} loss takes none")
            wiring.source(key, Field(name, "number"))  # It refuses a vector.
        names = [*self.features, *extras.values()]
        read = wiring.exposed_features("features", names, self.default or {}, sparse=True)
        found, target = dict(zip(names, read, strict=True)), None
        if self.target is not None and loss.target:
            target = wiring.source("target", Field(self.target, loss.target))
        features = {name: found[name] for name in self.features}
        others = {key: (name, found[name]) for key, name in extras.items()}
        time = wiring.clock() if math.isfinite(self.half_life_seconds) else None
        return Sources(features, others, target, self.target or "", time)

    def _sparse(self, wiring: Wiring, loss: Loss, sources: Sources) -> SparseOptimizer:
        kind = "hashed features" if sources.hashed else "`l1` with dual_averaging"
        if self.methods is not USUAL_METHODS and self.methods != ("dual_averaging",):
            other = next((own for own in self.methods if own != "dual_averaging"), "a repeat")
            raise SettingError("methods", f"{other} cannot run beside {kind}; leave it out")
        if self.equal_weights:
            raise SettingError("equal_weights", f"does not apply to {kind}")
        if math.isfinite(self.half_life_events):
            raise SettingError("half_life", f'with {kind}, it must be a length of time, like "7d"')
        features, entrants = sources.dense_features(), []
        if len(choices := candidates(self.raced, SPARSE_LADDERS)) > MOST_ENTRANTS:
            problem = f"the lists make {len(choices)} candidates, but the limit is {MOST_ENTRANTS}"
            raise SettingError([*self.raced][-1], f"with {kind}, {problem}")
        for choice in choices or [{}]:
            own = self.choosing(choice)
            model = own.sparse_model(loss, features, self.constraints, sources)
            entrants.append(Entrant(choice, model, own.half_life_seconds))
        if self.half_life == AUTO:
            sources = sources._replace(time=wiring.clock())
        return SparseOptimizer(sources, self.loss, entrants, wiring.has_slices)

    def sparse_model(
        self,
        loss: Loss,
        features: Features,
        constraints: Sequence[Constraint],
        sources: Sources | None = None,
    ) -> SparseModel:
        """The last of the `features` stands for all the slots that have no name."""
        if not loss.target or loss.needs_newton or not loss.compilable:
            raise SettingError("loss", "a sparse fit takes squared, huber, logistic or poisson")
        parts = [part for own in _parts(features, constraints) for part in own]
        if any(isinstance(part, Row) for part in parts):
            raise SettingError("constraints", "a sparse fit takes only nonnegative and box")
        limits = FeasibleSet(
            features.names, [*parts, *(sources.shapes(features) if sources else [])]
        )
        if (limits.lower > limits.upper).any() or not limits.lower[-1] <= 0 <= limits.upper[-1]:
            raise SettingError("constraints", "must agree, and allow 0 for a sparse feature")
        return SparseModel(loss, limits, self.intercept is not False, *self.penalties)

    def _variance_inflation(self, target: Privatizer) -> float:
        """A debiased report can stand in for the target only where the gradient is linear in it."""
        shape = target.mechanism.shape
        if target.follows or shape not in ("yes_no", "number"):
            raise SettingError("target", f"{self.target!r} must report one yes/no or one number")
        if self.loss not in ("squared", "logistic"):
            raise SettingError(
                "loss", f"a private target would bias the {self.loss} loss; use squared or logistic"
            )
        if self.loss == "logistic" and shape != "yes_no":
            raise SettingError("target", "the logistic loss needs a private yes/no, not a number")
        return 1 + 4 * target.mechanism.variance if self.loss == "logistic" else 1.0

    def named_loss(self) -> Loss:
        keys = {key: getattr(self, key) for key in LOSS_KEYS}
        return build_variant("loss", self.loss, LOSSES, keys)

    def problem(
        self,
        loss: Loss,
        sources: Sources,
        constraints: Sequence[Constraint],
        variance_inflation: float = 1.0,
        wide: bool = False,
    ) -> Problem:
        """The arguments stand apart from the keys, as Python can give more than a file can."""
        features, extras = sources.layout(loss)
        names = features.names[: features.shown]
        refuse_repeats("features", names)
        refuse_repeats("methods", self.methods)
        if (self.l1 or self.raced or loss.needs_newton) and self.dense_methods != ("newton",):
            need = "`l1` needs newton" if self.l1 else "this loss needs newton"
            need = "a race needs newton" if self.raced else need
            raise SettingError("methods", f"on a dense fit, {need} alone")
        if "intercept" in names:
            raise SettingError("features", "'intercept' is the name of the constant term")
        if self.intercept and loss.target is None:
            raise SettingError("intercept", f"the {self.loss} loss has none")
        if self.equal_weights and "dual_averaging" not in self.methods:
            raise SettingError("equal_weights", "applies only to the method dual_averaging")
        _refuse_width(names, MOST_FEATURES, "")
        if "newton" in self.methods and not wide:
            _refuse_width(
                names,
                MOST_DENSE_FEATURES,
                " with newton; leave it out of methods, or use `hushstream solve`",
            )
        intercept = self.intercept is not False if loss.target else loss.centres_itself
        own = [*sources.shapes(features), *fixing(extras)]
        problem = build_problem(loss, features, constraints, intercept, 0.0, own, bool(self.l1))
        for key in () if can_refit(problem) else self.raced:
            reason = "beside your own functions, or a quadratic constraint that is not diagonal"
            raise SettingError(key, f"takes one value {reason}")
        for key in self.raced if loss.linear_term else ():
            raise SettingError(key, f"takes one value, as one event cannot score {self.loss}")
        return replace(
            self.varied(problem),
            variance_inflation=variance_inflation,
            extras=extras,
            curves=sources.curves(features),
        )


def _parts(features: Features, constraints: Sequence[Constraint]) -> list[Sequence[Bound | Row]]:
    parts = []
    for position, constraint in enumerate(constraints):
        try:
            parts.append(constraint.parts(features))
        except SettingError as error:
            raise SettingError(f"constraints[{position}].{error.key}", error.problem) from None
    return parts


def build_problem(
    loss: Loss,
    features: Features,
    constraints: Sequence[Constraint],
    intercept: bool,
    ridge: float,
    implied: Sequence[Bound] = (),
    has_l1: bool = False,
) -> Problem:
    parts, hidden = [*_parts(features, constraints), implied], len(features.names) - features.shown
    every = [part for group in parts for part in group]
    feasible_set = FeasibleSet(features.names, every, hidden, has_l1)
    refuse_repeats("constraints", [limit.name for limit in feasible_set.named])
    if not (feasible_set.separable and loss.compilable):
        _refuse_width(features.names, MOST_DENSE_FEATURES, " where projecting needs the QP solver")

    feasible = feasible_point(feasible_set)
    if feasible is None:
        names = [
            f"{own.name or own.__struct_config__.tag} (constraints[{position}])"
            for position, own in enumerate(constraints)
        ]
        names.append("the shape of a spline")
        culprits = " together with ".join(names[at] for at in conflict(features.names, parts))
        raise SettingError("constraints", f"no coefficients satisfy {culprits}")
    return Problem(loss, feasible_set, feasible, intercept, ridge)


def _refuse_width(features: Sequence[str], most: int, circumstance: str) -> None:
    if len(features) > most:
        problem = f"{len(features):,} given, but the limit is {most:,}{circumstance}"
        raise SettingError("features", problem)
