"""A pipeline: its operators by their roles, and the fields that they read."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hushstream.operators.contract import (
    Column,
    Estimator,
    Field,
    PublicFile,
    Settings,
    Transform,
    fields_behind,
    upstream,
)
from hushstream.operators.errors import SettingError
from hushstream.operators.estimators.dependence import ClusterRobust
from hushstream.operators.optimizers.settings import OptimizerSettings
from hushstream.operators.optimizers.sparse.optimizer import SparseOptimizer
from hushstream.operators.privacy.privatizer import Privatizer, fields_needed
from hushstream.operators.protocols import ReadsFile, ScoresEvents, SharesView, Steers

from ..errors import problem_at
from .boundary import draw_boundary, raw_fields
from .crowd import crowd_of
from .fingerprints import Fingerprints, short_hash
from .limit import Limit
from .loose_ends import refuse_loose_ends
from .sampling import Sampling
from .sections import InputSection, KafkaSection, PrivacySection
from .slicing import Slicing
from .slicing.groups import Group
from .slicing.windows import TIMESTAMP, Windows, time_steps
from .valid_ranges import ValidRanges
from .wiring import build_operators

VALUES_AT_ONCE, EVENTS_AT_ONCE = 2**19, 2**16  # So that a step's arrays stay in the cache.
USUAL_PRIVACY = PrivacySection()


class Pipeline:
    """A checked chain of operators. It holds no state: a `Run` does.

    >>> from hushstream.stream import parse_pipeline
    >>> pipeline = parse_pipeline('''
    ...     name = "survey"
    ...     operators.report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    ...     operators.smokers = { type = "proportion", input = "report" }
    ... ''')
    >>> [field.name for field in pipeline.fields], pipeline.epsilon_per_event
    (['smokes'], 1.0)
    """

    def __init__(
        self,
        name: str,
        settings: Mapping[str, Settings],
        input_section: InputSection,
        kafka: KafkaSection | None,
        folder: Path,
        wide: bool = False,
        description: str = "",
        privacy: PrivacySection = USUAL_PRIVACY,
    ) -> None:
        self.name, self.settings, self.input, self.kafka = name, settings, input_section, kafka
        self.folder, self.description = folder, description
        self.slicing = Slicing(input_section, bool(privacy.period))
        self.operators = build_operators(settings, input_section, folder, wide)
        refuse_loose_ends(self.operators, settings, self.slicing.fields, input_section)
        self.names = {operator: name for name, operator in self.operators.items()}
        self.estimators: dict[str, Estimator[Any]] = {
            n: o for n, o in self.operators.items() if isinstance(o, Estimator)
        }
        self.steering: dict[str, Steers[Any]] = {
            n: o for n, o in self.operators.items() if isinstance(o, Steers)
        }
        self.steered_by = {self.names[o.steers]: n for n, o in self.steering.items()}
        """For each privatizer that follows a plan, the estimator that makes it."""
        self.privatizers = {n: o for n, o in self.operators.items() if isinstance(o, Privatizer)}
        self.epsilons = {n: o.epsilon for n, o in self.privatizers.items()}
        self.questions = {
            name: [own for own in self._ancestors(name) if own in self.privatizers]
            for name in self.estimators
        }
        """For each estimator, the privatizers that it reads."""
        self.sampling = Sampling(self.epsilons, privacy.epsilon, self.questions.values())
        read = [s for o in self.operators.values() for s in o.inputs if isinstance(s, Field)]
        raw = [field for estimator in self.estimators.values() for field in raw_fields(estimator)]
        self.fields = tuple(
            f for f in dict.fromkeys([*read, *self.slicing.fields]) if f != TIMESTAMP
        )
        self.exposed_fields = tuple(dict.fromkeys([*raw, *self.slicing.fields]))
        self.forgetting = {
            n: s for n, s in settings.items() if isinstance(s, OptimizerSettings) and s.half_life
        }
        """The settings of the optimizers that have a half-life."""
        sparse = (e for e in self.estimators.values() if isinstance(e, SparseOptimizer))
        raced = (own.half_life for e in sparse for own in e.entrants)  # "auto" is by time there.
        half_life = min(
            [math.inf, *raced, *(s.half_life_seconds for s in self.forgetting.values())]
        )
        self.time_steps = time_steps(input_section, self.slicing.windows, half_life)
        """Where windows or a half-life need each event's time: to what a client rounds it down."""
        widest = max((o.width for o in self.names if isinstance(o, Transform)), default=1)
        self.events_at_once = min(EVENTS_AT_ONCE, VALUES_AT_ONCE // widest)
        self.events_at_once *= 8 if self.slicing.groups.fields else 1  # They are shared out.
        self.boundary = draw_boundary(
            self.operators, self.slicing.fields, input_section.unprotected
        )
        self.valid = ValidRanges(input_section.valid, self.exposed_fields, self.boundary.sensitive)
        self.limit = Limit(privacy, input_section, self.fields, self.epsilon_per_event)
        if privacy.person in self.operators:
            raise problem_at("privacy.person", "must be an event field, and not an operator")
        unit = input_section.unit if input_section.min_group_size and not privacy.person else None
        self.unit_ids = Field(unit, "id") if unit else None
        """A finer reading of the unit than its bucket, by which groups count their people."""
        self.fields += tuple(filter(None, [self.limit.person, self.unit_ids]))
        self.needed_fields = {field for name in self.estimators for field in self.needs(name)}
        self.needed_for = self._needed_for() if self.sampling.is_active else {}
        """For each field that only sampled questions need, their privatizers."""
        self.fingerprints = Fingerprints(self.operators, settings, self.slicing.meaning)
        self.crowd = crowd_of(self, privacy)
        if self.crowd:
            self._join_crowd(self.crowd.size)
        if kafka and kafka.windows_topic and not self.slicing.windows:
            raise problem_at("kafka.windows_topic", "needs [input] window")
        self.scoring = self._start_scoring() if kafka and kafka.predictions_topic else []
        """The estimators whose prediction of each event is published."""
        self.sharing = [
            n for n, o in self.estimators.items() if isinstance(o, SharesView) and o.needs_view
        ]
        """The estimators that see the other partitions' states."""
        self.cell_by_cell = {*self.sharing, *self.scoring, *self.steering}
        """The estimators that cannot learn all of a batch's groups in one call."""

    @property
    def epsilon_per_event(self) -> float:
        """The most that one envelope costs."""
        return self.sampling.epsilon

    @property
    def takes_steps(self) -> bool:
        """Whether any estimator needs the partitions' events in turn."""
        return any(isinstance(e, SharesView) and e.takes_steps for e in self.estimators.values())

    @property
    def counts_empty_events(self) -> bool:
        """Whether defaults or hidden answers let some estimator use an event with no value."""
        if self.slicing.filter.fields or self.limit.person:
            return False
        needs = (set(self.needs(name)) - {TIMESTAMP} for name in self.estimators)
        return any(all(field.default is not None for field in own) for own in needs)

    @property
    def has_cohorts(self) -> bool:
        """Whether clients send a cohort, so that intervals can allow for repeat senders."""
        return bool(self.slicing.unit) or self.limit.allows_repeats(self.slicing.windows)

    @property
    def secret_fields(self) -> tuple[str, ...]:
        """Those whose values are never saved: the sensitive ones, and the person."""
        return (*self.boundary.sensitive, *([self.limit.person.name] if self.limit.person else []))

    @property
    def calendar(self) -> Windows | None:
        """The windows, or else any periods, for which each raw event needs a time."""
        return self.slicing.windows or (self.limit.periods if self.limit.person else None)

    def load_files(self, read: Callable[[PublicFile], list[Column]]) -> None:
        """Read the public files that the estimators need."""
        for name, estimator in self.estimators.items():
            try:
                if isinstance(estimator, ReadsFile):
                    estimator.load(read)
            except SettingError as error:
                owners = [n for n in self._ancestors(name) if hasattr(self.settings[n], error.key)]
                raise problem_at(f"operators.{owners[0]}.{error.key}", error.problem) from None

    def fields_of(self, name: str) -> list[Field]:
        """The event fields on which an operator depends."""
        return fields_behind(self.operators[name].inputs)

    def needs(self, name: str) -> list[Field]:
        """The fields for lack of which an estimator skips an event."""
        timed = [self.calendar.field] if self.calendar else []
        return [*fields_needed(self.operators[name].inputs), *timed]

    def epsilon_of(self, name: str) -> float | None:
        """What the reports that an operator reads have cost, or None if it reads none."""
        spent = [self.epsilons[n] for n in self._ancestors(name) if n in self.epsilons]
        return math.fsum(spent) if spent else None

    def share_of(self, name: str) -> float:
        """The chance that an event is asked what this estimator needs."""
        return min((self.sampling.shares[own] for own in self.questions[name]), default=1.0)

    def estimators_in(self, group: Group) -> dict[str, Estimator[Any]]:
        """A total has none that steer: answers at each group's own centres say nothing of it."""
        if group or not self.slicing.groups.total:
            return self.estimators
        return {name: e for name, e in self.estimators.items() if name not in self.steering}

    def _ancestors(self, name: str) -> list[str]:
        sources = upstream(self.operators[name].inputs)
        return [self.names[source] for source in sources if isinstance(source, Transform)]

    def _join_crowd(self, size: int) -> None:
        """A crowd is of one mechanism, and is divided in one way. So every state depends on all
        the privatizers, and an envelope must name the questions that it might have answered."""
        mechanism = [self.fingerprints.reports, self.sampling.subsets]
        if self.sampling.is_active:
            self.limit.fingerprint = short_hash([self.limit.fingerprint, mechanism])
        crowd = [size, self.slicing.groups.limit, self.limit.fingerprint, mechanism]
        self.slicing.meaning["crowd"] = crowd
        self.fingerprints = Fingerprints(self.operators, self.settings, self.slicing.meaning)
        for estimator in self.estimators.values():
            assert isinstance(estimator, ClusterRobust)
            estimator.forget_order()

    def _needed_for(self) -> dict[Field, set[str]]:
        found, always = dict[Field, set[str]](), {self.calendar.field} if self.calendar else set()
        for name, questions in self.questions.items():
            for field in self.needs(name):
                found.setdefault(field, set()).update(questions)
                always.update([] if questions else [field])
        return {field: own for field, own in found.items() if field not in always}

    def _start_scoring(self) -> list[str]:
        models = {n: e for n, e in self.estimators.items() if isinstance(e, ScoresEvents)}
        if not models:
            raise problem_at("kafka.predictions_topic", "needs an optimizer with exposed features")
        for model in models.values():
            model.start_scoring()
        return [*models]
