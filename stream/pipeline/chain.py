"""Builds the operators and wires each to its inputs."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hushstream.operators.clusters import BUCKETS
from hushstream.operators.contract import (
    Column,
    Estimator,
    Field,
    Operator,
    PublicFile,
    Settings,
    SteeringEstimator,
    Transform,
)
from hushstream.operators.errors import SettingError, nearest, suggestion
from hushstream.operators.estimators.drift import most_block_sums_bytes
from hushstream.operators.privacy.mechanisms.mechanism import Mechanism
from hushstream.operators.privacy.mechanisms.subset import Subset
from hushstream.operators.privacy.privatizer import Privatizer

from ..errors import problem_at
from .boundary import draw_boundary, raw_fields, upstream
from .sections import InputSection, KafkaSection
from .slicing import Slicing
from .slicing.groups import Group
from .valid_ranges import ValidRanges
from .wiring import ChainWiring

VALUES_AT_ONCE, EVENTS_AT_ONCE = 2**19, 2**16  # So that a step's arrays stay in the cache.
MOST_ADDED = 256  # Categories, since the oldest client or state that still counts.


class EarlierList(NamedTuple):
    """A privatizer as it was before its last categories were added."""

    mechanism: Subset
    settings: str
    core_fingerprints: frozenset[str]
    """Of the estimators that read it."""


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
    ) -> None:
        self.name, self.settings, self.input, self.kafka = name, settings, input_section, kafka
        self.folder, self.description = folder, description
        memoizes = any(getattr(keys, "memoize", False) for keys in settings.values())
        self.slicing = Slicing(input_section, memoizes)
        self._earlier: dict[str, dict[int, EarlierList]] = {}
        self.operators: dict[str, Operator] = {}
        for operator, keys in settings.items():
            try:
                self.operators[operator] = keys.build(
                    ChainWiring(operator, settings, self.operators, input_section, folder, wide)
                )
            except SettingError as error:
                source = getattr(keys, "input", "")
                named = error.key == "input" and isinstance(source, str)
                dangling = named and source not in settings
                problem = error.problem + (suggestion(source, self.operators) if dangling else "")
                raise problem_at(f"operators.{operator}.{error.key}", problem) from None

        self.names = {operator: name for name, operator in self.operators.items()}
        self.transforms = {n: o for n, o in self.operators.items() if isinstance(o, Transform)}
        self.estimators: dict[str, Estimator[Any]] = {
            n: o for n, o in self.operators.items() if isinstance(o, Estimator)
        }
        self.steering: dict[str, SteeringEstimator[Any]] = {
            n: o for n, o in self.operators.items() if isinstance(o, SteeringEstimator)
        }
        self.steered_by = {self.names[o.steers]: n for n, o in self.steering.items()}
        """For each privatizer that follows a plan, the estimator that makes it."""
        self.privatizers = {n: o for n, o in self.operators.items() if isinstance(o, Privatizer)}
        self.epsilons = {n: o.epsilon for n, o in self.privatizers.items()}
        read = [source for _, source in self._inputs() if isinstance(source, Field)]
        raw = [field for estimator in self.estimators.values() for field in raw_fields(estimator)]
        self.fields = tuple(dict.fromkeys([*read, *self.slicing.fields]))
        self.exposed_fields = tuple(dict.fromkeys([*raw, *self.slicing.fields]))
        self.needed_fields = {field for name in self.estimators for field in self.needs(name)}
        widest = max((transform.width for transform in self.transforms.values()), default=1)
        self.events_at_once = min(EVENTS_AT_ONCE, VALUES_AT_ONCE // widest)
        self.events_at_once *= 8 if self.slicing.groups.fields else 1  # They are shared out.
        self._refuse_loose_ends()
        self.boundary = draw_boundary(
            self.operators, self.slicing.fields, input_section.unprotected
        )
        self.predicting = [name for name, own in self.estimators.items() if own.predicts]
        if kafka and kafka.predictions_topic and not self.predicting:
            raise problem_at("kafka.predictions_topic", "needs an optimizer with exposed features")
        self.valid = ValidRanges(input_section.valid, self.exposed_fields, self.boundary.sensitive)

    @property
    def epsilon_per_event(self) -> float:
        return math.fsum(self.epsilons.values())

    @cached_property
    def report_settings(self) -> dict[str, str]:
        """For each privatizer, the short fingerprint that its reports carry."""
        return {name: self._fingerprint(name)[:8] for name in self.privatizers}

    def earlier_lists(self, name: str) -> dict[int, EarlierList]:
        """By length, the beginnings of a privatizer's categories. Each may once have been all."""
        privatizer = self.privatizers[name]
        listed = getattr(self.settings[name], "categories", None) or ()
        if name not in self._earlier:
            readers = {n: e for n, e in self.estimators.items() if privatizer in e.inputs}
            lengths = range(max(1, len(listed) - MOST_ADDED), len(listed))
            found = {}
            for length in lengths if isinstance(privatizer.mechanism, Subset) else ():
                mechanism = Subset(privatizer.epsilon, length + 1)
                old = {name: self._resolved(name, mechanism) | {"categories": listed[:length]}}
                cores = (
                    self._fingerprint(n, e.adaptable_keys, old=old) for n, e in readers.items()
                )
                if mechanism.members <= len(privatizer.mechanism.alphabet):
                    settings = self._fingerprint(name, old=old)[:8]
                    found[length] = EarlierList(mechanism, settings, frozenset(cores))
            self._earlier[name] = found
        return self._earlier[name]

    def had_fewer_categories(self, name: str, core_fingerprint: str) -> bool:
        """Whether that is all that has changed for this estimator."""
        sources = self._ancestors(name) if name in self.estimators else ()
        lists = (self.earlier_lists(source) for source in sources if source in self.privatizers)
        return any(
            core_fingerprint in one.core_fingerprints for own in lists for one in own.values()
        )

    def load_files(self, read: Callable[[PublicFile], list[Column]]) -> None:
        """Read the public files that the estimators need."""
        for name, estimator in self.estimators.items():
            try:
                estimator.load(read)
            except SettingError as error:
                owners = [n for n in self._ancestors(name) if hasattr(self.settings[n], error.key)]
                raise problem_at(f"operators.{owners[0]}.{error.key}", error.problem) from None

    def estimators_in(self, group: Group) -> dict[str, Estimator[Any]]:
        """A total has none that steer: answers at each group's own centres say nothing of it."""
        if group or not self.slicing.groups.total:
            return self.estimators
        return {name: e for name, e in self.estimators.items() if name not in self.steering}

    def most_record_bytes(self) -> list[int]:
        """For each estimator, in one group and window of one partition."""
        return [
            e.most_state_bytes()
            + most_block_sums_bytes(e)
            + 8 * BUCKETS * e.summary_size * bool(self.slicing.unit)
            for e in self.estimators.values()
        ]

    @property
    def event_bytes(self) -> int:
        """Of all the estimators' inputs."""
        sources = (source for e in self.estimators.values() for source in e.inputs)
        return 8 * sum(s.row_length or 1 if isinstance(s, Field) else s.width for s in sources)

    def fields_of(self, name: str) -> list[Field]:
        """The event fields on which an operator depends."""
        return [source for source in upstream(self.operators[name]) if isinstance(source, Field)]

    def needs(self, name: str) -> list[Field]:
        """The fields for lack of which an estimator skips an event."""
        windows = self.slicing.windows
        return [*self.fields_of(name), *([windows.field] if windows else [])]

    def epsilon_of(self, name: str) -> float | None:
        """What the reports that an operator reads have cost, or None if it reads none."""
        spent = [self.epsilons[n] for n in self._ancestors(name) if n in self.epsilons]
        return math.fsum(spent) if spent else None

    @cached_property
    def fingerprints(self) -> dict[str, tuple[str, str]]:
        """For each estimator: of all its settings, and of those that its state cannot adapt to."""
        return {
            name: (
                self._fingerprint(name, valid=estimator.valid_ranges),
                self._fingerprint(name, estimator.adaptable_keys),
            )
            for name, estimator in self.estimators.items()
        }

    def _fingerprint(
        self,
        name: str,
        without: tuple[str, ...] = (),
        valid: Mapping[str, object] | None = None,
        old: Mapping[str, dict[str, Any]] = {},
    ) -> str:
        """Of the settings that give an operator's state its meaning."""
        chain = [
            old.get(operator) or self._resolved(operator)
            for operator in (name, *self._ancestors(name))
        ]
        chain[0] = {key: value for key, value in chain[0].items() if key not in without}
        if name in self.estimators and self.slicing.meaning:
            chain.append(self.slicing.meaning)
        if valid:
            chain.append({"valid": valid})
        lengths = {field.name: field.length for field in self.fields_of(name) if field.length}
        return hashlib.sha256(msgspec.json.encode([chain, lengths], order="sorted")).hexdigest()

    def _resolved(self, name: str, mechanism: Mechanism | None = None) -> dict[str, Any]:
        """With the mechanism that was chosen, so that a change of default cannot go unnoticed."""
        settings: dict[str, Any] = msgspec.to_builtins(self.settings[name])
        if name in self.privatizers:
            settings.pop("memoize", None)  # A report means the same either way.
            mechanism = mechanism or self.privatizers[name].mechanism
            settings["mechanism"] = [mechanism.name, mechanism.size, mechanism.parameters()]
        if "categories_file" in settings:  # What it lists matters, and not where it is.
            listed = "\n".join(self.privatizers[name].domain.names)
            settings["categories_file"] = hashlib.sha256(listed.encode()).hexdigest()
        if name in self.transforms and (meaning := self.transforms[name].meaning()):
            settings["meaning"] = meaning
        return settings

    def _ancestors(self, name: str) -> list[str]:
        sources = upstream(self.operators[name])
        return [self.names[source] for source in sources if isinstance(source, Transform)]

    def _inputs(self) -> Iterator[tuple[str, Field | Transform]]:
        for name, operator in self.operators.items():
            yield from ((name, source) for source in operator.inputs)

    def _refuse_loose_ends(self) -> None:
        read = {source for _, source in self._inputs()}
        for name, transform in self.transforms.items():
            if transform not in read:
                raise self._unread(name)
            readers = [n for n, e in self.estimators.items() if transform in upstream(e)]
            if transform.follows and [reader in self.steering for reader in readers] != [True]:
                problem = f"must feed, through a privatizer, exactly one {transform.follows.makers}"
                raise problem_at(f"operators.{name}", problem)
        for field, key in self.slicing.fields.items():
            if field.name in self.operators:
                raise problem_at(
                    f"input.{key}", f"{field.name!r} is an operator, not an event field"
                )
        for array in self.input.arrays.keys() - {field.name for field in self.fields}:
            hint = suggestion(array, (field.name for field in self.fields))
            raise problem_at("input.arrays", f"no operator reads {array!r}{hint}")
        if not self.estimators:
            raise problem_at("operators", "needs at least one estimator")

    def _unread(self, name: str) -> Exception:
        """Any name that is no operator's passes for an event field, so a slip shows up here."""
        order = list(self.operators)
        later = {
            source.name: reader
            for reader, source in self._inputs()
            if isinstance(source, Field) and order.index(reader) > order.index(name)
        }
        if slip := nearest(name, later):
            problem = (
                f"{slip!r} is no operator, and nothing reads {name!r} (did you mean {name!r}?)"
            )
            return problem_at(f"operators.{later[slip]}.input", problem)
        suspects = [
            f"operators.{reader}.input is {field!r}, which is no operator"
            for field, reader in later.items()
            if getattr(self.settings[reader], "input", None) == field and reader in self.estimators
        ]
        problem = "; ".join(["no later operator has it as its input", *suspects])
        return problem_at(f"operators.{name}", problem)
