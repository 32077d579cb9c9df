"""Decides what an edit of the pipeline file does to each saved state.

A snapshot has the settings under which it was saved. The estimator of that time is built from them
again, to learn any inputs that were saved in place of its state, and to say how that is laid out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from hushstream.operators.catalog import OPERATORS
from hushstream.operators.contract import Estimator, Field, Operator, Transform
from hushstream.operators.encoders.hashed import Hashed
from hushstream.operators.encoders.one_hot import OneHot
from hushstream.operators.errors import HushstreamError, SettingError
from hushstream.operators.estimators.histogram import Histogram
from hushstream.operators.protocols import Migrates, Origins
from hushstream.operators.schema import convert

from .chain import Pipeline
from .fingerprints import Fingerprints, StateFingerprint
from .sections import InputSection
from .slicing import Slicing
from .wiring import build_operators

Column = tuple[bytes, str]
"""What a feature means, and the label of one of its entries."""


class SavedSettings(Struct):
    """The operators and [input] of a pipeline, as plain data."""

    operators: dict[str, dict[str, Any]]
    input: dict[str, Any]

    @classmethod
    def of(cls, pipeline: Pipeline) -> SavedSettings:
        section, usual = (msgspec.to_builtins(own) for own in (pipeline.input, InputSection()))
        given = {key: value for key, value in section.items() if value != usual[key]}
        return cls(msgspec.to_builtins(dict(pipeline.settings)), given)


class Effect(NamedTuple):
    """What becomes of one estimator's saved state."""

    action: Literal["keeps", "migrates", "restarts"]
    changes: tuple[str, ...] = ()
    """In words: those that it migrates over, or those for which it restarts."""
    old: Estimator[Any] | None = None
    """The estimator that saved a state which migrates, if its settings are known."""
    origins: Origins = Origins()


class _Chain(NamedTuple):
    """A pipeline's operators, and what says whether a state fits them."""

    operators: Mapping[str, Operator]
    slicing: Slicing
    fingerprints: Fingerprints


class Edit:
    """The way to a pipeline from the `saved` settings, which the first releases did not keep."""

    def __init__(self, pipeline: Pipeline, saved: SavedSettings | None = None) -> None:
        self._pipeline, self._saved = pipeline, saved
        self._new = _Chain(pipeline.operators, pipeline.slicing, pipeline.fingerprints)
        self._effects: dict[tuple[str, StateFingerprint], Effect] = {}

    def effect(self, name: str, saved: StateFingerprint) -> Effect:
        """On an estimator's state that has this fingerprint."""
        if (name, saved) not in self._effects:
            self._effects[name, saved] = self._effect(name, saved)
        return self._effects[name, saved]

    @property
    def adds_total(self) -> bool:
        return self._total == (False, True)

    @property
    def drops_total(self) -> bool:
        return self._total == (True, False)

    def keeps_windows(self, name: str, saved: StateFingerprint) -> bool:
        """Whether a state with this fingerprint is known to be of today's windows, groups and
        crowds."""
        return bool(self._new.slicing.windows) and self._states_if_resliced.get(name) == saved

    @cached_property
    def _states_if_resliced(self) -> dict[str, StateFingerprint]:
        return self._old.fingerprints.under(self._new.slicing.meaning).states if self._old else {}

    def cores(self) -> dict[tuple[str, str], str]:
        """By an estimator's name and core fingerprint, the new one, if its state migrates."""
        states = self._old.fingerprints.states if self._old else {}
        return {
            (name, own.core): self._new.fingerprints.states[name].core
            for name, own in states.items()
            if self.effect(name, own).action == "migrates"
        }

    @property
    def _total(self) -> tuple[bool, bool] | None:
        """Whether there was one, and is one. None if no state survives the edit of [input]."""
        old, new = self._old and self._old.slicing, self._new.slicing
        survives = old and all(is_allowed for _, is_allowed in _slicing_changes(old, new))
        return (old.groups.total, new.groups.total) if old and survives else None

    def _effect(self, name: str, saved: StateFingerprint) -> Effect:
        old, new = self._old, self._new
        if name not in new.fingerprints.states:
            return Effect("restarts", ("it is removed or renamed",))
        if saved == new.fingerprints.states[name]:
            return Effect("keeps")
        if not (old and old.fingerprints.states.get(name) == saved):
            return Effect("migrates" if new.fingerprints.fits(name, saved.core) else "restarts")
        sliced = dict(_slicing_changes(old.slicing, new.slicing))
        if refused := [change for change, is_allowed in sliced.items() if not is_allowed]:
            return Effect("restarts", tuple(refused))
        before, now = old.operators[name], new.operators[name]
        assert isinstance(before, Estimator)
        then = old.fingerprints.under(new.slicing.meaning)
        if then.states[name] == new.fingerprints.states[name]:
            return Effect("migrates", tuple(sliced))
        changes = dict(_changes(old, new, name))
        if isinstance(before, Histogram) and isinstance(now, Histogram):
            is_longer = now.mechanism.size > before.mechanism.size
            if is_longer and new.fingerprints.fits(name, then.states[name].core):
                return Effect("migrates", ("categories are appended", *sliced), before)
            is_shorter = now.mechanism.size < before.mechanism.size
            if is_shorter and then.fits(name, new.fingerprints.states[name].core):
                return Effect("migrates", ("the last categories are taken back", *sliced), before)
        if refused := [change for change, is_allowed in changes.items() if not is_allowed]:
            return Effect("restarts", tuple(refused))
        if not isinstance(now, Migrates) or type(before) is not type(now):
            return Effect("restarts", tuple(changes))
        return Effect("migrates", (*changes, *sliced), before, _origins(old, new, name))

    @cached_property
    def _old(self) -> _Chain | None:
        """None too if it cannot be built now, as when a file that it names has gone."""
        if not self._saved:
            return None
        try:
            section = convert(self._saved.input, InputSection)
            settings = {
                name: convert(table, OPERATORS[table["type"]])
                for name, table in self._saved.operators.items()
            }
            operators = build_operators(settings, section, self._pipeline.folder, wide=True)
            slicing = Slicing(section, has_period=True)
        except (HushstreamError, SettingError):
            return None
        return _Chain(operators, slicing, Fingerprints(operators, settings, slicing.meaning))


def _slicing_changes(old: Slicing, new: Slicing) -> Iterator[tuple[str, bool]]:
    """Each in words, with whether a state survives it."""
    for key in sorted((old.meaning.keys() | new.meaning.keys()) - {"group_order"}):
        before, now = old.meaning.get(key), new.meaning.get(key)
        if key == "group_by" and [*(before or ())] != [*(now or ())]:
            yield "`group_by` has other fields", False
        elif before == now:
            continue
        elif key == "group_by" and isinstance(before, dict) and isinstance(now, dict):
            pairs = zip(old.groups.fields, new.groups.fields, strict=True)
            if all({*then.categories} <= {*own.categories} for then, own in pairs):
                yield "`group_by` has a new group, whose earlier events stay in `other`", True
            else:
                yield "`group_by` has lost a group", False
        elif key == "where" and new.filter.overlaps(old.filter):
            yield "`where` applies from now on, and the earlier events stay", True
        elif key == "total":
            yield "`total` is added, with all the groups' events" if now else "`total` goes", True
        else:
            yield f"`{key}` changes", False


def _changes(old: _Chain, new: _Chain, name: str) -> Iterator[tuple[str, bool]]:
    """Those of an estimator and all that feeds it, each with whether `Migrates` can take it."""
    before, now = old.operators[name], new.operators[name]
    editable = now.editable_keys if isinstance(now, Migrates) else ()
    ours, theirs = new.fingerprints.resolved(now), old.fingerprints.resolved(before)
    for key in sorted(ours.keys() | theirs.keys()):
        if ours.get(key) != theirs.get(key) and key != "features":
            yield f"`{key}` changes", key in editable
    if type(before) is not type(now):
        yield "it becomes another kind of estimator", False
        return
    was, has = (dict(_fixed_inputs(chain, name)) for chain in (old, new))
    for source in sorted(was.keys() & has.keys()):
        if was.get(source) != has.get(source):
            yield f"its input {source!r} changes", False
    clocks = [_clock(own) for own in (before, now)]
    if all(clocks) and clocks[0] != clocks[1]:  # The saved times would not compare with new ones.
        yield "its half-life goes by another time", False
    if was.keys() != has.keys():
        yield "it has other inputs", False
    if isinstance(before, Migrates) and isinstance(now, Migrates):
        if before.valid_ranges != now.valid_ranges:
            yield "`valid` changes", True
        yield from ((change, True) for change in _feature_changes(old, new, name))


def _clock(operator: Operator) -> tuple[str, str] | None:
    """The name and the zone of the time that it reads, if it reads one."""
    times = (own for own in operator.inputs if isinstance(own, Field) and own.kind == "time")
    return next(((own.name, own.clock[1]) for own in times), None)


def _feature_changes(old: _Chain, new: _Chain, name: str) -> Iterator[str]:
    before, now = _columns(old, name), _columns(new, name)
    hashed = [
        {term: " & ".join(term) for own in chain.operators[name].inputs for term in _terms(own)}
        for chain in (old, new)
    ]
    for verb, ours, theirs in [
        ("gains", now | hashed[1], before | hashed[0]),
        ("loses", before | hashed[0], now | hashed[1]),
    ]:
        if names := [shown for column, shown in ours.items() if column not in theirs]:
            yield f"it {verb} {', '.join(names[:5])}{', and more' * (len(names) > 5)}"
    if [own for own in before if own in now] != [own for own in now if own in before]:
        yield "its features are reordered"


def _terms(source: Field | Transform) -> list[tuple[str, ...]]:
    return [*source.terms] if isinstance(source, Hashed) else []


def _fixed_inputs(chain: _Chain, name: str) -> Iterator[tuple[str, object]]:
    """The names and meanings of those that must not change. A time serves only a half-life."""
    estimator = chain.operators[name]
    editable = estimator.editable_features if isinstance(estimator, Migrates) else ()
    for source in estimator.inputs:
        if source not in editable and not (isinstance(source, Field) and source.kind == "time"):
            is_hashed = isinstance(source, Hashed)
            exact = None if is_hashed else chain.fingerprints.of_source(source)
            yield _name(chain, source), (_meaning(chain, source), exact)


def _columns(chain: _Chain, name: str) -> dict[Column, str]:
    """Those of its editable features in order, each with its name."""
    estimator, columns = chain.operators[name], dict[Column, str]()
    for source in estimator.editable_features if isinstance(estimator, Migrates) else ():
        meaning, shown = _meaning(chain, source), _name(chain, source)
        columns |= {(meaning, label): shown + label for label in source.labels or [""]}
    return columns


def _origins(old: _Chain, new: _Chain, name: str) -> Origins:
    places = {column: place for place, column in enumerate(_columns(old, name))}
    features, columns = {meaning for meaning, _ in places}, _columns(new, name)
    categories = (at for at, own in enumerate(columns) if own[0] in features and own not in places)
    return Origins(tuple(places.get(own, -1) for own in columns), len(places), tuple(categories))


def _name(chain: _Chain, source: Field | Transform) -> str:
    if isinstance(source, Field):
        return source.name
    return next(name for name, operator in chain.operators.items() if operator is source)


def _meaning(chain: _Chain, source: Field | Transform) -> bytes:
    """What its values stand for, whichever entries it has."""
    if isinstance(source, Field):
        return msgspec.json.encode([source.name, source.kind])
    settings, inputs = chain.fingerprints.resolved(source), source.inputs
    if isinstance(source, OneHot):
        settings = {}
    elif isinstance(source, Hashed):
        settings, inputs = {"bits": source.bits}, ()
    feeds = [_meaning(chain, own).decode() for own in inputs]
    return msgspec.json.encode([_name(chain, source), settings, feeds], order="sorted")
