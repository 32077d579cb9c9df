"""What an estimator may opt in to, by having one of these among its bases.

One more, `ClusterRobust`, is with its mathematics in estimators/dependence.py.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self

from .arrays import Floats, Ints
from .clusters import Clusters
from .codes import SkipCause
from .contract import Column, Estimator, Field, Outcome, Plan, PublicFile, State, Transform
from .findings import Estimate, Finding, Selection

Predict = Callable[[Sequence[Column]], Floats]
"""From the columns of a model's `features`. It gives NaN where one is unusable."""


@dataclass(frozen=True)
class Lineage(Generic[State]):
    """A model's states for one group and window, in all partitions, and what it starts from.

    The `parent` is the group's window before, or else the total or the other groups.
    """

    states: Sequence[State]
    parent: Lineage[State] | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """The estimator's own, so that it works out a parent once for all of its children."""
    includes_child: bool = False
    """Whether it is a total, which learns its child's own events too."""


@dataclass(frozen=True)
class View(Generic[State]):
    """An estimator's states for the same group and window in the other partitions."""

    live: Sequence[State] = ()
    """Of the same run or worker, which are up to date."""
    stale: Sequence[State] = ()
    """Of other workers, as they last committed them. They may have learned more since."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The estimator's own, for all its live states. They are dropped when the worker commits."""
    unread: float = 0
    """How many events wait in partitions that may be far behind this one."""
    sizes: Sequence[float] = ()
    """About how many events this state, and then each of `states`, will have had once the backlog
    is read; or 0 where that is unknown."""
    parent: Callable[[], Lineage[State] | None] = lambda: None
    """Finds what this group and window start from."""

    @property
    def states(self) -> list[State]:
        return [*self.live, *self.stale]


class SharesView(Estimator[State]):
    """An estimator that sees the other partitions' states as it learns, as sums alone will not do.

    What it learns may then depend on timing. Its counts must not.
    """

    needs_view = True
    """False where its settings let it learn from one partition alone."""

    takes_steps = False
    """Whether order matters to it. A worker then keeps its partitions abreast in a backlog, and
    commits early while the stream is young."""

    def update_in_view(
        self, state: State, columns: Sequence[Column], view: View[State]
    ) -> Outcome | None:
        """What a pipeline calls in place of `update`. It may change no other state."""
        return self.update(state, columns)


class Steers(Estimator[State]):
    """An estimator that publishes a plan to the encoder that feeds it."""

    steers: Transform

    needs_one_stream = False
    """Whether clients' reports mean something only to the state whose plan they followed."""

    @abstractmethod
    def plan(self, states: Sequence[State]) -> Plan:
        """The best plan, given all of these streams."""

    @abstractmethod
    def successor(self, state: State) -> State:
        """An empty state that begins its search where this one has got to."""

    @abstractmethod
    def epoch(self, state: State, view: View[State]) -> tuple[Plan, int]:
        """A partition's plan, renewed if it has run out, and how many more reports it is for."""

    def shows_drift_in_blocks(self, states: Sequence[State]) -> bool:
        """Whether a change in its summaries means that the events have changed."""
        return True

    def has_own_plan(self, state: State) -> bool:
        """Whether any of its reports may have followed `epoch`, and not a published plan."""
        return True


class Predicts(ABC):
    """An estimator whose findings are a model that can predict new events."""

    features: tuple[Field | Transform, ...]
    """With any offset."""

    why_no_intervals: str | None = "it learns from private gradients, and never sees its errors"
    """Why its predictions can never have intervals, if they cannot."""

    @abstractmethod
    def mismatch(self, finding: Finding) -> str | None:
        """Why it cannot predict from this finding, if it cannot."""

    @abstractmethod
    def predictor(self, finding: Finding) -> Predict: ...


class ScoresEvents(Predicts):
    """A model that can also predict each event of its stream, just before it learns from it."""

    @abstractmethod
    def start_scoring(self) -> None:
        """Called by a pipeline that publishes those predictions. `update` then returns them."""

    def served(self, findings: Sequence[Finding], lineage: Lineage[Any]) -> list[Finding]:
        """The findings of the lineage's own states, each with what is `served` of it."""
        return [*findings]


class Origins(NamedTuple):
    """Where the columns of an estimator's `editable_features` were before an edit."""

    places: tuple[int, ...] = ()
    """Among the old columns, or -1 for one that is new."""
    old_size: int = 0
    categories: tuple[int, ...] = ()
    """The new columns that belong to an old feature."""

    @property
    def are_same(self) -> bool:
        return self.places == tuple(range(self.old_size))


class Migrates(Estimator[State]):
    """An estimator that can carry its state over some edits of the pipeline file."""

    adaptable_keys: tuple[str, ...] = ()
    """The settings that `adapt` can take up. They are left out of its core fingerprint."""

    editable_features: Sequence[Field | Transform] = ()
    """The inputs that may come, go, move, and gain or lose entries."""

    valid_ranges: Mapping[str, tuple[float, float]] = {}
    """Those of [input] valid to which `adapt` applies events that it still holds."""

    @property
    def editable_keys(self) -> tuple[str, ...]:
        """The settings that `migrate` can take up."""
        return self.adaptable_keys

    def adapt(self, state: State) -> None:
        """Carry on, in place, from a state that was saved under settings that are not known."""

    def migrate(self, state: State, old: Self, origins: Origins) -> State:
        """The state to go on from, given that of the estimator before an edit, which is used up."""
        self.adapt(state)
        return state

    def extra_bytes(self, state: State) -> int:
        """What edits have added to this state, beyond `most_state_bytes`."""
        return 0


class TakesOlderReports(Estimator[State]):
    """An estimator that also takes reports made under earlier versions of its privatizer.

    Their summaries differ from today's, so clients that upgrade would look like drift.
    """

    @abstractmethod
    def count_older(self, columns: Sequence[Column]) -> Floats:
        """How many reports are one version old, two versions old, and so on up to the oldest."""

    @abstractmethod
    def upgrade_gains(self, state: State, ages: Ints) -> Floats:
        """For each of these ages: what a report's summary would gain on average, if made today."""


class FollowsEvents(ABC):
    """An estimator that tells events apart: it names outliers, and allows for dependence itself."""

    @abstractmethod
    def gather(
        self, columns: Sequence[Column], numbers: Floats, buckets: Floats, times: Floats | None
    ) -> list[Column]:
        """What `update` and `summarise` take, from its inputs' columns, each event's number in its
        partition, the bucket of its unit or NaN, and its time if it has one."""


class CountsSkips(Estimator[State]):
    """An estimator that leaves out some events with usable inputs, and counts them in its state."""

    @abstractmethod
    def skips(self, states: Sequence[State]) -> Mapping[SkipCause, int]:
        """By cause, the events that `read` leaves out of these states together."""


class Searches(Estimator[State]):
    """An estimator that lists the terms that it finds, and can measure those that others found."""

    @abstractmethod
    def measure(
        self,
        states: Sequence[State],
        clusterings: Sequence[Clusters],
        terms: Mapping[str, Selection],
    ) -> dict[str, Estimate]:
        """Their shares in these states, which have had some reports."""


class ReadsFile(ABC):
    """An estimator that needs a public file before its first event. A client never reads it."""

    @abstractmethod
    def load(self, read: Callable[[PublicFile], list[Column]]) -> None: ...


class Compiles(ABC):
    """An estimator with kernels or libraries to load, which a service does before any event."""

    @abstractmethod
    def compile(self) -> None: ...
