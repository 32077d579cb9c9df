"""What every operator is to the chain that runs it.

Settings build an operator. A transform (an encoder or a privatizer) maps columns to a column and
remembers nothing. An estimator keeps all that it remembers in a state of plain data, which the
chain holds, saves and restores.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from .arrays import Floats, Ints, has_nan
from .clusters import Clusters
from .codes import SkipCause
from .domains import Domain
from .draws import Draws
from .findings import WIDE_SHARE, Estimate, Finding, are_narrow_together
from .tokens import TOKEN_WIDTH

MOST_SIGNALS = 16

Kind = Literal["number", "yes_no", "category", "time", "label", "unit", "text", "token"]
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
    since 1970. A unit's id becomes the number of its bucket, and a token a row (tokens.py). Only a
    label, which names a group, stays text.
    """

    name: str
    kind: Kind
    categories: tuple[str, ...] = ()
    default: float | None = None
    length: int | None = None
    """Of an array of numbers, whose column has a row for each event."""
    clock: tuple[str, str] = ("", "UTC")
    """Of a time: its format, and the zone of those that name none."""
    ignore_case: bool = False
    longest: int = 0
    """Of a text, whose column has a row of this many bytes for each event."""

    def filled(self, values: Floats) -> Floats:
        """With the default, if there is one, in place of what cannot be used."""
        if self.default is None or not has_nan(values):
            return values
        return np.where(np.isnan(values), self.default, values)

    @property
    def row_length(self) -> int:
        """Of its column, or 0 where that has one number for each event."""
        return TOKEN_WIDTH if self.kind == "token" else self.length or self.longest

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
        return Column(self.values[which], None if self.centres is None else self.centres[which])


class Context(NamedTuple):
    """What a privatizer and its encoder may need beside their inputs."""

    draws: Draws
    plan: Plan


class Operator(ABC):
    inputs: tuple[Field | Transform, ...]

    @abstractmethod
    def describe(self) -> str:
        """What it does, in a few words."""


class Transform(Operator):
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
    """The standard error after n events is at most `deviation` / sqrt(n)."""

    deviation: float
    measure: str
    """What that error is of."""
    span: float = 1.0
    """A natural size of that measure, such as its range."""


class Estimator(Operator, Generic[State]):
    state_type: type[State]

    shape: ResultShape | None = None
    """What its estimates make together, if they are not to be read one by one."""

    memory: float = math.inf
    """How many events back a change still matters to it."""

    drift_margin: float = 0.0
    """Added to the threshold for drift, where the estimator's own steering moves the signals."""

    adaptable_keys: tuple[str, ...] = ()
    """The settings that may change without voiding a saved state."""

    summary_size = 2 * MOST_SIGNALS + 2
    """The most numbers that `summarise` returns."""

    follows_events = False
    """Whether `gather` gets two more columns: each event's number in its partition, and the bucket
    of its unit or NaN. Such an estimator allows for dependence by itself."""

    valid_ranges: Mapping[str, tuple[float, float]] = {}
    """Those of [input] valid to which `adapt` applies events that it still holds."""

    predicts = False
    """Whether it has `predict_and_update`."""

    other_skip_cause: SkipCause = SkipCause.UNRECORDED
    """Why else it may leave out an event whose inputs are usable."""

    @abstractmethod
    def start(self) -> State:
        """The state before any event."""

    def gather(self, columns: Sequence[Column]) -> Sequence[Column]:
        """Its inputs' columns, as `update` and `summarise` take them."""
        return columns

    @abstractmethod
    def update(self, state: State, columns: Sequence[Column]) -> None:
        """Learn, in place, from the events that it can use."""

    def predict_and_update(self, state: State, columns: Sequence[Column]) -> Floats:
        """The same, and each event's prediction from before it was learned, or NaN."""
        raise NotImplementedError

    @abstractmethod
    def read(self, states: Sequence[State]) -> list[Finding]:
        """Merge the states of independent streams into one answer, changing none of them."""

    def read_clustered(
        self, states: Sequence[State], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        """The same, with intervals that allow for what the summaries show of dependence."""
        return self.read(states)

    def judge(self, finding: Finding) -> Finding:
        """With its status."""
        return finding.judged(self.is_narrow(finding.estimates))

    def is_narrow(self, estimates: Mapping[str, Estimate]) -> bool | None:
        """Whether the intervals are narrow enough to be an answer. None if it gives none.

        By default the estimates are shares, and are measured against the largest.
        """
        if estimates and all(e.lower is None and e.upper is None for e in estimates.values()):
            return None
        return are_narrow_together(estimates.values(), WIDE_SHARE)

    def meanings(self, fields: str) -> dict[str, str]:
        """By name, what those estimates are that do not explain themselves."""
        return {}

    @abstractmethod
    def summarise(self, columns: Sequence[Column]) -> Floats:
        """How many of a block's events it can use, and then a few sums that drift would move."""

    def skips(self, state: State) -> Mapping[SkipCause, int]:
        """The events with usable inputs that it has left out, as far as it counts them."""
        return {}

    def signals(self, means: Floats) -> Floats:
        """What to watch for drift, from each block's means of those sums."""
        return means[:, :MOST_SIGNALS]

    def settling(self, events: int) -> float:
        """How many of a stream's first events may differ from the rest without any drift."""
        return 0

    @abstractmethod
    def most_state_bytes(self) -> int:
        """A bound on the arrays and numbers of one state."""

    def precision(self) -> Precision | None:
        """What to expect, where that is known before seeing any event."""
        return None

    def adapt(self, state: State) -> None:
        """Carry on, in place, from a state that was saved under other `adaptable_keys`."""

    def upgrade(self, state: State) -> None:
        """Add, in place, what a state that was saved in an older format lacks."""

    def load(self, read: Callable[[PublicFile], list[Column]]) -> None:
        """Read any file that it needs, before the first event. A client never does."""

    def compile(self) -> None:
        """Do now any slow work that the first events would otherwise wait for."""


class SteeringEstimator(Estimator[State]):
    """An estimator that publishes a plan to the encoder that feeds it."""

    steers: Transform
    drift_margin = 3.0

    needs_one_stream = False
    """Whether clients' reports mean something only to the state whose plan they followed."""

    @abstractmethod
    def plan(self, states: Sequence[State]) -> Plan:
        """The best plan, given all of these streams."""

    @abstractmethod
    def successor(self, state: State) -> State:
        """An empty state that begins its search where this one has got to."""

    @abstractmethod
    def epoch(self, state: State) -> tuple[Plan, int]:
        """One stream's own plan, renewed if it has run out, and how many more reports it is for."""


def folded(sums: Floats, most: int = MOST_SIGNALS) -> Floats:
    """Added up in turn into no more than `most`, to bound the summary of a wide block."""
    if len(sums) <= most:
        return sums
    return np.asarray(np.bincount(np.arange(len(sums)) % most, sums), np.float64)


class Wiring(Protocol):
    @property
    def wide(self) -> bool:
        """Whether optimizers are to be solved in passes, which lifts their limit on features."""

    @property
    def independent(self) -> bool:
        """Whether the order of the events is known to mean nothing."""

    @property
    def has_units(self) -> bool: ...

    @property
    def ignore_case(self) -> bool: ...

    @property
    def min_group_size(self) -> int:
        """The fewest events from which an estimate may be shown."""

    @property
    def valid(self) -> Mapping[str, tuple[float, float]]:
        """By field, the range outside which a number is skipped."""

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
