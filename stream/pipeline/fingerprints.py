"""Hashes of the settings that give a report or a saved state its meaning."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from hushstream.operators.contract import (
    Estimator,
    Field,
    Operator,
    Settings,
    Transform,
    fields_behind,
    upstream,
)
from hushstream.operators.privacy.mechanisms.mechanism import Mechanism
from hushstream.operators.privacy.mechanisms.subset import Subset
from hushstream.operators.privacy.privatizer import Privatizer
from hushstream.operators.protocols import Migrates, Predicts

MOST_ADDED = 256  # Categories, since the oldest client or state that still counts.

Resolved = dict[str, Any]
"""An operator's settings as plain data, with all that its output depends on."""


def short_hash(settings: object) -> str:
    """A fingerprint that is short enough for every envelope to carry."""
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:8]


class StateFingerprint(NamedTuple):
    """The hashes that are saved with an estimator's state."""

    whole: str
    core: str
    """Without the settings to which the state can adapt."""


class EarlierList(NamedTuple):
    """A privatizer as it was before its last categories were added."""

    mechanism: Subset
    settings: str
    cores: dict[str, str]
    """The core fingerprints of the estimators that read it."""


class Fingerprints:
    """A pipeline's fingerprints, which tell whether a report or a saved state still fits it.

    `slicing` has the settings of [input] on which every state depends.
    """

    def __init__(
        self,
        operators: Mapping[str, Operator],
        settings: Mapping[str, Settings],
        slicing: Mapping[str, Any],
    ) -> None:
        self._operators, self._slicing = operators, slicing
        self._settings = {operator: settings[name] for name, operator in operators.items()}
        self._earlier: dict[str, dict[int, EarlierList]] = {}

    @cached_property
    def reports(self) -> dict[str, str]:
        """For each privatizer, the short fingerprint that its reports carry."""
        privatizers = ((n, o) for n, o in self._operators.items() if isinstance(o, Privatizer))
        return {name: self._hash(privatizer)[:8] for name, privatizer in privatizers}

    @cached_property
    def states(self) -> dict[str, StateFingerprint]:
        """For each estimator."""
        estimators = ((n, o) for n, o in self._operators.items() if isinstance(o, Estimator))
        return {n: StateFingerprint(self._hash(e), self._hash(e, core=True)) for n, e in estimators}

    @cached_property
    def encoders(self) -> dict[str, str]:
        """For each model that has encoders, of their settings. A default may differ at will."""
        found = {}
        for name, model in self._operators.items():
            sources = upstream(model.features if isinstance(model, Predicts) else ())
            used = {n: self.resolved(o) for n, o in self._operators.items() if o in sources}
            if used:
                settings = {n: own | {"default": None} for n, own in used.items()}
                ignores_case = any(isinstance(s, Field) and s.ignore_case for s in sources)
                found[name] = short_hash([settings, ignores_case])
        return found

    def fits(self, name: str, core: str) -> bool:
        """Whether an estimator can carry on from a state that has this core fingerprint."""
        if name in self.states and core == self.states[name].core:
            return True
        lists = (own for source in self.reports for own in self.earlier_lists(source).values())
        return any(core == own.cores.get(name) for own in lists)

    def under(self, slicing: Mapping[str, Any]) -> "Fingerprints":
        """Those of the same operators, with other settings of [input]."""
        settings = {name: self._settings[operator] for name, operator in self._operators.items()}
        return Fingerprints(self._operators, settings, slicing)

    def of_source(self, source: Field | Transform) -> str:
        """Of a transform and all that feeds it, or of a field."""
        return self._hash(source) if isinstance(source, Transform) else str(source.length)

    def earlier_lists(self, name: str) -> dict[int, EarlierList]:
        """The beginnings of a privatizer's categories, each of which may once have been all, by the
        position that `other` then had in a report."""
        privatizer = self._operators[name]
        if name not in self._earlier and isinstance(privatizer, Privatizer):
            self._earlier[name] = self._find_earlier_lists(privatizer)
        return self._earlier[name]

    def _find_earlier_lists(self, privatizer: Privatizer) -> dict[int, EarlierList]:
        listed, found = getattr(self._settings[privatizer], "categories", None) or (), {}
        readers = {n: o for n, o in self._operators.items() if privatizer in o.inputs}
        lengths = range(max(1, len(listed) - MOST_ADDED), len(listed))
        for length in lengths if isinstance(privatizer.mechanism, Subset) else ():
            mechanism = Subset(privatizer.epsilon, length + 1 + privatizer.hides)
            if mechanism.members <= len(privatizer.mechanism.alphabet):
                resolved = self.resolved(privatizer, mechanism) | {"categories": listed[:length]}
                then: dict[Operator, Resolved] = {privatizer: resolved}
                cores = {n: self._hash(reader, then, core=True) for n, reader in readers.items()}
                settings = self._hash(privatizer, then)[:8]
                found[mechanism.size - 1] = EarlierList(mechanism, settings, cores)
        return found

    def _hash(
        self, operator: Operator, then: Mapping[Operator, Resolved] = {}, core: bool = False
    ) -> str:
        """Of an operator and all that feeds it, with some of them as they were `then`."""
        transforms = (s for s in upstream(operator.inputs) if isinstance(s, Transform))
        chain: list[Mapping[str, Any]] = [
            then.get(own) or self.resolved(own) for own in (operator, *transforms)
        ]
        if isinstance(operator, Estimator) and self._slicing:
            chain.append(self._slicing)
        for field in fields_behind(operator.inputs):
            if field.kind == "time":
                chain.append({"time": field.name, "timezone": field.clock[1]})
        if isinstance(operator, Migrates) and core:
            chain[0] = {k: v for k, v in chain[0].items() if k not in operator.adaptable_keys}
        elif isinstance(operator, Migrates) and operator.valid_ranges:
            chain.append({"valid": operator.valid_ranges})
        lengths = {f.name: f.length for f in fields_behind(operator.inputs) if f.length}
        return hashlib.sha256(msgspec.json.encode([chain, lengths], order="sorted")).hexdigest()

    def resolved(self, operator: Operator, mechanism: Mechanism | None = None) -> Resolved:
        """With the mechanism that was chosen, so that a change of default cannot go unnoticed."""
        settings: Resolved = msgspec.to_builtins(self._settings[operator])
        if isinstance(operator, Privatizer):
            if settings.get("missing") == "show":  # Its reports are those without the key.
                del settings["missing"]
            mechanism = mechanism or operator.mechanism
            settings["mechanism"] = [mechanism.name, mechanism.size, mechanism.parameters()]
            if "categories_file" in settings:  # What it lists matters, and not where it is.
                listed = "\n".join(operator.domain.names)
                settings["categories_file"] = hashlib.sha256(listed.encode()).hexdigest()
        if isinstance(operator, Transform) and (meaning := operator.meaning()):
            settings["meaning"] = meaning
        return settings
