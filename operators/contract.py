"""What every operator is to the chain that runs it.

Settings build an operator. A transform (an encoder or a privatizer) maps columns to a column and
remembers nothing. An estimator keeps all that it remembers in a state of plain data, which the
chain holds, saves and restores. protocols.py has what more an estimator may opt in to.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from .arrays import Edges, Floats, Ints, as_floats, has_nan, slices
from .codes import SkipCause
from .domains import Domain
from .draws import Draws
from .findings import Finding
from .tokens import TOKEN_WIDTH

MOST_SIGNALS = 16
ROW_LENGTHS = {"token": TOKEN_WIDTH, "id": 3}

Kind = Literal["number", "yes_no", "category", "time", "label", "unit", "text", "token", "id"]
ResultShape = Literal["histogram", "density", "terms", "crosstab", "distribution", "weights"]
State = TypeVar("State", bound=Struct)
Plan = tuple[int, ...]
"""Where an estimator wants its next reports: centres, an iterate or directions."""


class PlanShape(NamedTuple):
    """The plans that an encoder takes, and the centres that its reports may then carry."""

    lengths: range
    values: range
    centres: range | None
    makers: str
    """The estimators that make such plans."""

    def allows(self, plan: Plan) -> bool:
        return len(plan) in self.lengths and all(value in self.values for value in plan)


class Field(Struct, frozen=True, cache_hash=True):
    """An event field and the way to read it.

    Every kind becomes a float, with NaN for what cannot be used: yes is 1 and no is 0, and a
    category is its position in `categories`, or their number for any other. A time is in seconds
    since 1970. A unit's id becomes the number of its bucket, a token a row (tokens.py), and an id
    a row of three hashes. Only a label, which names a group, stays text.
    """

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    default: float | None = None
    length: int | None = None
    """Of an array of numbers, whose column has a row for each event."""
    clock: tuple[str, str] = ("", "UTC")
    """Of a time: its format, and the zone of those that name none."""
    database_zone: str = ""
    """If set, that zone for all but dates. A bare count is then a time on its clocks too."""
    ignore_case: bool = False
    longest: int = 0
    """Of a text, whose column has a row of this many bytes for each event."""
    is_id: bool = False
    """Of a label: whether it has any length, and differs from those that only look the same."""

    def filled(self, values: Floats) -> Floats:
        """With the default, if there is one, in place of what cannot be used."""
        if self.default is None or not has_nan(values):
            return values
        return np.where(np.isnan(as_floats(values)), self.default, values)

    @property
    def takes_list(self) -> bool:
        return bool(self.length) or self.kind == "token"

    @property
    def row_length(self) -> int:
        """Of its column, or 0 where that has one number for each event."""
        return ROW_LENGTHS.get(self.kind) or self.length or self.longest

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"[{index}]" for index in range(self.length or 0))


class Column(NamedTuple):
    """One value or row for each event, and the centres at which a steered encoder made them."""

    values: Floats
    centres: Ints | None = None

    @classmethod
    def join(cls, columns: Sequence[Column]) -> Column:
        centres = [column.centres for column in columns if column.centres is not None]
        values = np.concatenate([column.values for column in columns])
        return cls(values, np.concatenate(centres) if centres else None)

    def rows(self, which: slice | Ints) -> Column:
        # On rows of several numbers, `take` is some times quicker than an index.
        values = self.values[which] if isinstance(which, slice) else self.values.take(which, 0)
        return Column(values, None if self.centres is None else self.centres[which])


class Context(NamedTuple):
    """What a privatizer and its encoder may need beside their inputs."""

    draws: Draws
    plan: Plan


class Operator(ABC):
    """One step of a pipeline, which reads event fields or the output of earlier steps."""

    inputs: tuple[Field | Transform, ...]

    @abstractmethod
    def describe(self) -> str:
        """What it does, in a few words."""


class Transform(Operator):
    """An operator that maps each event to a value and remembers nothing, as an encoder does."""

    epsilon: float | None = None
    """Set by a privatizer, whose output may be shown."""

    labels: tuple[str, ...] = ()
    """Where the output is a vector, what follows the operator's name in each entry's."""

    domain: Domain | None = None
    """Where an encoder's output lies, if a privatizer can take it."""

    indicates = False
    """Whether each entry of its output is 0 or 1, and follows from the event alone."""

    is_sparse = False
    """Whether its output stands for a few of very many features, which only an optimizer takes."""

    follows: PlanShape | None = None
    """Set if it follows the plan of the estimator that it feeds."""

    neutral_chance: float | None = None
    """Of an encoder of a bit that follows a plan: the chance of a 1 that says nothing, if known."""

    def meaning(self) -> list[object]:
        """What its output depends on, beyond its own settings and its inputs."""
        return []

    def manifest(self) -> dict[str, object]:
        """What a client in another language needs in order to compute it (docs/reports.md)."""
        return {}

    @abstractmethod
    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        """One output for each event: NaN where an input is NaN."""

    @property
    def width(self) -> int:
        """About how many numbers it holds for an event while it works."""
        return len(self.labels) or 1


class PublicFile(NamedTuple):
    """A file that holds nothing sensitive, named by the setting `key`, and what to read from it."""

    key: str
    path: Path
    sources: Sequence[Field | Transform]


class Precision(NamedTuple):
    """An estimator's expected precision: a standard error of at most `deviation` / sqrt(n)."""

    deviation: float
    measure: str
    """What that error is of."""
    span: float = 1.0
    """A natural size of that measure, such as its range."""


class Spec(NamedTuple):
    """What can be said of an estimator's answers before it has seen any event."""

    shape: ResultShape | None = None
    """What its estimates make together, if they are not to be read one by one."""
    precision: Precision | None = None
    meanings: Mapping[str, str] = {}
    """By name, what those estimates are that do not explain themselves."""
    skip_cause: SkipCause = SkipCause.UNRECORDED
    """Why it may leave out an event whose inputs are usable."""


def first_signals(count: int) -> Callable[[Floats], Floats]:
    """For a `DriftTest` that watches the means of the first few sums as they are."""
    return itemgetter(np.s_[:, :count])


class DriftTest(NamedTuple):
    """How the sums that an estimator gives for each block of a stream are tested for drift."""

    size: int = 2 * MOST_SIGNALS + 2
    """The most numbers that `summarise` returns."""
    signals: Callable[[Floats], Floats] = first_signals(MOST_SIGNALS)
    """What to watch, given each block's means of those sums."""
    settling: float = 0
    """How many of a stream's first events may differ from the rest without any drift."""
    settling_share: float = 0
    """The same as a share of the stream, where that is more."""
    memory: float = math.inf
    """How many events back a change still matters."""
    memory_seconds: float = math.inf
    """The same by the events' times."""


class Outcome(NamedTuple):
    """What an estimator found out about some events as it learned from them."""

    set_aside: Sequence[int] = ()
    """The rows that it did not believe. They are left out of the sums that show drift."""
    predictions: Floats | None = None
    """For each event, from before it was learned. NaN if unknown, and infinite if wild."""

    def believed(self, columns: Sequence[Column]) -> Sequence[Column]:
        """The events' columns, in which those that were set aside have become unusable."""
        if not self.set_aside:
            return columns
        values = columns[0].values.copy()
        values[self.set_aside] = np.nan
        return [columns[0]._replace(values=values), *columns[1:]]


class Estimator(Operator, Generic[State]):
    """An operator that learns from events, and gives findings. Its state is kept for it."""

    state_type: type[State]

    @abstractmethod
    def start(self) -> State:
        """The state before any event."""

    @abstractmethod
    def update(self, state: State, columns: Sequence[Column]) -> Outcome | None:
        """Learn, in place, from the events that it can use. The columns must not be changed."""

    @abstractmethod
    def summarise(self, columns: Sequence[Column]) -> Floats:
        """How many of a block's events it can use, and then a few sums that drift would move."""

    @abstractmethod
    def read(self, states: Sequence[State]) -> list[Finding]:
        """Merge the states of independent streams into one answer, changing none of them.

        A finding that has no status is judged as shares are (`Finding.judged_as_shares`).
        """

    @abstractmethod
    def most_state_bytes(self) -> int:
        """A bound on the arrays and numbers of one state."""

    def update_parts(
        self, states: Sequence[State], columns: Sequence[Column], edges: Edges
    ) -> Outcome | None:
        """`update` each state with its own part of the events. No part is empty.

        Override this and `summarise_parts` only for speed, where there are many groups.
        """
        set_aside: list[int] = []
        for state, rows in zip(states, slices(edges), strict=True):
            if outcome := self.update(state, [column.rows(rows) for column in columns]):
                set_aside += [rows.start + row for row in outcome.set_aside]
        return Outcome(set_aside)

    def summarise_parts(self, columns: Sequence[Column], edges: Edges) -> Floats:
        """`summarise` each part of the events, in a row of its own."""
        parts = ([column.rows(rows) for column in columns] for rows in slices(edges))
        return np.array([self.summarise(part) for part in parts], np.float64)

    @cached_property
    def spec(self) -> Spec:
        return Spec()

    @cached_property
    def drift_test(self) -> DriftTest:
        return DriftTest()


def upstream(sources: Sequence[Field | Transform]) -> list[Field | Transform]:
    """These sources, and every transform and field that feeds them."""
    found: list[Field | Transform] = []
    for source in sources:
        found += [source] if isinstance(source, Field) else [source, *upstream(source.inputs)]
    return list(dict.fromkeys(found))


def fields_behind(sources: Sequence[Field | Transform]) -> list[Field]:
    """The event fields on which these sources depend."""
    return [source for source in upstream(sources) if isinstance(source, Field)]


def subject_of(operator: Operator) -> str:
    """The names of the event fields on which it depends, for a sentence about it."""
    return ", ".join(dict.fromkeys(field.name for field in fields_behind(operator.inputs)))


def folded(sums: Floats, most: int = MOST_SIGNALS) -> Floats:
    """Each row added up in turn into no more than `most`, to bound a wide block's summary."""
    *rows, length = sums.shape
    if length <= most:
        return sums
    padded = np.concatenate([sums, np.zeros((*rows, -length % most))], axis=-1)
    return np.asarray(padded.reshape(*rows, -1, most).sum(axis=-2))


class Wiring(Protocol):
    """What an operator may ask of its pipeline while it is built: its inputs, and settings."""

    @property
    def wide(self) -> bool:
        """Whether optimizers are to be solved in passes, which lifts their limit on features."""

    @property
    def independent(self) -> bool:
        """Whether the order of the events is known to mean nothing."""

    @property
    def has_units(self) -> bool: ...

    @property
    def has_slices(self) -> bool:
        """Whether there are groups or windows, so that a fit may have a parent."""

    @property
    def ignore_case(self) -> bool: ...

    @property
    def min_group_size(self) -> int:
        """The fewest events from which an estimate may be shown."""

    @property
    def valid(self) -> Mapping[str, tuple[float, float]]:
        """By field, the range outside which a number is skipped."""

    def clock(self) -> Field:
        """The field that has each event's time, in seconds."""

    def source(self, key: str, field: Field) -> Field | Transform:
        """The earlier transform that has the field's name, or else the field. Never a vector."""

    def feature(self, key: str, name: str) -> Field | Transform:
        """The same for a number, which may be a vector."""

    def exposed_features(
        self, key: str, names: Sequence[str], defaults: Mapping[str, float], sparse: bool = False
    ) -> list[Field | Transform]:
        """The same for several, none of them a report. With `sparse`, they may be hashed."""

    def field(self, key: str, field: Field) -> Field:
        """The field, provided that its name is no operator's."""

    def epsilon_downstream(self) -> float:
        """The epsilon of the privatizer that reads this operator, or infinity if none does."""

    def settings_downstream(self) -> Settings | None:
        """Of the first operator that reads this one through a privatizer."""

    def lines(self, key: str, path: str, most: int) -> tuple[str, ...]:
        """Those that are not blank, of a list that is kept beside the pipeline file."""

    def public_file(self, key: str, path: str, sources: Sequence[Field | Transform]) -> PublicFile:
        """The file at this path, from the pipeline file's folder."""


class Settings(Struct, frozen=True, kw_only=True, tag_field="type", omit_defaults=True):
    """An operator's keys in the pipeline file.

    Defaults are omitted from its fingerprint, so that a new key leaves saved states valid.
    """

    def build(self, wiring: Wiring) -> Operator:
        raise NotImplementedError
