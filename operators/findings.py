"""What an estimator says when it is read. What is unknown is None, never NaN."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from .advice import Situation, explained
from .codes import Status, WarningCode
from .display import Row, data_frame, figure, html_paragraphs, html_table, settings_text, time_text

if TYPE_CHECKING:
    import pandas as pd

MOST_NAMED = 8  # Outliers, and events of each.
MOST_STANDINGS = 10  # Candidates of a race that a table shows.
LONGEST_LIST = 4097  # Estimates. A histogram of a list in the pipeline file has no more.

# The rules of thumb by which an answer is narrow enough to be `settled`.
FEWEST_EVENTS = 100
RELATIVE_WIDTH = 2 / 3  # Of its value. A narrow interval's ends are within a factor of two.
NARROW_SHARE, WIDE_SHARE = 0.02, 0.1  # Of a range: always narrow, and never.
NARROW_EFFECT = 0.25  # Of a feature's standard deviation, in those of the target or in log odds.

Verdict = Literal["binding", "slack", "undecided"]


def known(number: float) -> float | None:
    """A plain float, or None for NaN and infinity."""
    return float(number) + 0.0 if math.isfinite(number) else None  # adding 0.0 turns -0.0 into 0.0


class Estimate(Struct, frozen=True):
    """A value, its standard error, and a 95% interval."""

    value: float | None = None
    stderr: float | None = None
    lower: float | None = None
    upper: float | None = None
    projected: float | UnsetType = UNSET
    """Of a histogram or a density: its value in the nearest one that is valid as a whole."""

    @classmethod
    def of(cls, value: float, stderr: float, lower: float, upper: float) -> Estimate:
        return cls(known(value), known(stderr), known(lower), known(upper))

    @property
    def width(self) -> float:
        return math.inf if self.lower is None or self.upper is None else self.upper - self.lower

    def is_narrow(self, always: float = 0.0, never: float = math.inf) -> bool:
        """Beside its value; but a width up to `always` is, and one over `never` is not."""
        allowed = min(max(RELATIVE_WIDTH * abs(self.value or 0), always), never)
        return self.width <= allowed and math.isfinite(self.width)

    def without_interval(self) -> Estimate:
        return replace(self, stderr=None, lower=None, upper=None)

    def value_text(self, is_at_edge: bool = False) -> str:
        """The value or, past an end of its range, the one end of the interval that is known."""
        if self.value is None or is_at_edge:
            if self.upper is None and self.lower is not None:
                return f"over {figure(self.lower, self.stderr)}"
            if self.lower is None and self.upper is not None:
                return f"under {figure(self.upper, self.stderr)}"
        return figure(self.value, self.stderr)

    def interval_text(self) -> str:
        if self.lower is None:
            return "-" if self.upper is None else f"up to {figure(self.upper, self.stderr)}"
        if self.upper is None:
            return f"{figure(self.lower, self.stderr)} or more"
        if self.lower == self.upper and not self.stderr:
            return "on its bound"
        return f"{figure(self.lower, self.stderr)} to {figure(self.upper, self.stderr)}"


def are_narrow_together(
    estimates: Mapping[str, Estimate], never: float = math.inf
) -> dict[str, bool]:
    """Whether each is narrow as a part of one picture: beside the largest of them."""
    largest = max((abs(estimate.value or 0) for estimate in estimates.values()), default=0.0)
    allowed = min(RELATIVE_WIDTH * largest, never)
    return {name: estimate.width <= allowed for name, estimate in estimates.items()}


class ConstraintStatus(Struct, frozen=True):
    """Whether a constraint is `active` now, and the statistical `verdict` on whether it binds."""

    name: str
    active: bool
    multiplier: float | None
    verdict: Verdict


class Convergence(Struct, frozen=True):
    """How a method is faring: its loss, its distance from `newton`, and changes of active set."""

    loss: float | None
    distance: float | None
    active_set_changes: int
    stable_events: int


class Curve(Struct, frozen=True):
    """A spline's effect at each of its knots, less that at the first. It is straight between."""

    knots: tuple[float, ...]
    effects: tuple[Estimate, ...]


class Change(Struct, frozen=True):
    """About where a stream changed: after this many of its events, and at this time in ISO 8601.

    A change between windows is placed at the start of the later one. Its `estimate` is `after`
    there, and was `before` in the window that starts at `since`.
    """

    event: int
    time: str | None = None
    estimate: str | UnsetType = UNSET
    before: float | UnsetType = UNSET
    after: float | UnsetType = UNSET
    since: str | UnsetType = UNSET

    def describe(self) -> str:
        if self.since and self.before is not UNSET and self.after is not UNSET:
            gap = self.after - self.before
            before, after = figure(self.before, abs(gap)), figure(self.after, abs(gap))
            moved = f"{self.estimate!r} {'rose' if gap > 0 else 'fell'} to {after}"
            return f"{moved}, from {before} in the window of {time_text(self.since)}"
        return describe_places([self])


def describe_places(changes: Sequence[Change]) -> str:
    """Where a stream changed, in one phrase."""
    events = _in_a_row([f"{own.event:,}" for own in changes])
    times = _in_a_row([time_text(own.time) for own in changes if own.time])
    return f"after an estimated {events} of its events" + f", around {times}" * bool(times)


def _in_a_row(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Outlier(Struct, frozen=True):
    """Events that carry the coefficient of a feature, or were `skipped` for its wild value.

    They are numbered from 1 within their partition. From Kafka, they have their `offsets`.
    """

    feature: str
    events: tuple[int, ...]
    partition: int = 0
    skipped: bool = False
    offsets: tuple[int, ...] | UnsetType = UNSET

    @property
    def warning(self) -> WarningCode:
        """An event that is not in the fit casts no doubt on it."""
        return WarningCode.WILD_VALUES if self.skipped else WarningCode.OUTLIER

    def describe(self, situation: Situation = Situation.UNKNOWN) -> str:
        is_shuffled, numbers = Situation.SHUFFLED in situation, self.offsets or self.events
        is_row = Situation.FILES in situation and not is_shuffled
        unit = "offset" if self.offsets else "row" if is_row else "event"
        place = f"{unit}{'s' * (len(numbers) > 1)} {quoted(numbers)}"
        place += f" of partition {self.partition}" * bool(self.partition or self.offsets)
        place += " of the random order" * is_shuffled
        if self.skipped:
            return f"{self.feature!r} was too large to be believed in {place}, so that is left out"
        return f"the estimate for {self.feature!r} rests on {place}"


Choice = dict[str, float | str | None]
"""A value for each key that races, as in {"half_life": 300}."""


class Candidate(Struct, frozen=True):
    """One entrant of a race, with the recent mean `loss` of its predictions of unseen events."""

    settings: Choice
    loss: float | None


class Standing(NamedTuple):
    """A candidate's row in a table of a race."""

    candidate: str
    loss: str
    gap: str
    """Its loss less the leader's."""
    leads: bool


class ErrorQuantiles(Struct, frozen=True, omit_defaults=True):
    """The `values` below which these `shares` of a model's next errors should fall.

    They rest on `n` errors. Those of counts are on the scale that their `dispersion` sets,
    and `are_whole` says whether those counts have all been whole numbers.
    """

    n: int
    shares: tuple[float, ...]
    values: tuple[float, ...]
    dispersion: float | None = None
    are_whole: bool = False


class Served(Struct, frozen=True, omit_defaults=True):
    """What `predict` needs of a fit beside its estimates."""

    is_ready: bool = True
    """False while too few events, its own or a parent's, stand behind it."""
    coefficients: dict[str, float] | None = None
    """In place of the estimates, while the fit still leans on its parent."""
    errors: ErrorQuantiles | None = None
    """For prediction intervals."""
    encoders: str | None = None
    """A fingerprint of any that make its features, whose names do not show all their settings."""


class Selection(NamedTuple):
    """How a search found a term: its part of the chance of error, and its spellings."""

    chance: float
    spellings: tuple[bytes, ...]


class Finding(Struct, frozen=True, kw_only=True):
    """One method's answer, from `n` events. A notebook shows it as a table.

    >>> from hushstream.operators import Nonnegative, OnlineOptimizer
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[Nonnegative()], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]] * 1000, [3, -2, 5, -1] * 500)
    >>> finding = optimizer.result()
    >>> [(status.name, status.verdict) for status in finding.constraints]
    [('a >= 0', 'slack'), ('b >= 0', 'binding')]
    >>> finding.to_frame()[["parameter", "value", "stderr"]].round(2)
      parameter  value  stderr
    0         a    4.0    0.03
    1         b    0.0    0.00
    """

    method: str | None = None
    n: int
    anytime: bool = True
    status: Status | None = None
    """None until it is `judged`."""
    too_wide: tuple[str, ...] = ()
    """The names of the estimates whose intervals are not yet narrow."""
    warnings: tuple[str, ...] = ()
    warned_estimates: dict[str, tuple[str, ...]] | UnsetType = UNSET
    """For each warning that is about only some estimates, their names."""
    changes: tuple[Change, ...] = ()
    design_effect: float = 1.0
    """How many times the variance exceeds that of independent events, at most over estimates."""
    outliers: tuple[Outlier, ...] = ()
    estimates: dict[str, Estimate]
    answered: Estimate | UnsetType = UNSET
    """Under missing = "hide": the share of the `n` who answered, whom the estimates are about."""
    constraints: tuple[ConstraintStatus, ...] | UnsetType = UNSET
    convergence: Convergence | UnsetType = UNSET
    detection_limit: float | UnsetType | None = UNSET
    """Of `top_terms`: about the least share with which a word is found."""
    unlisted: dict[str, Estimate] | UnsetType = UNSET
    """Of `top_terms`: this group's shares of terms that only other groups of its window list."""
    selections: dict[str, Selection] | UnsetType = UNSET
    """Of the terms that it lists. Comparisons need them, and the results lack them."""
    link: str | UnsetType = UNSET
    """The scale of a fit's coefficients: `identity`, `logit` or `log`."""
    offset: str | UnsetType = UNSET
    """The field that its predictions need beside the features."""
    curves: dict[str, Curve] | UnsetType = UNSET
    nonzero: int | UnsetType = UNSET
    """Of a sparse fit: how many of its weights are not 0."""
    packed_weights: bytes | UnsetType = UNSET
    """All of those, for `predict`."""
    chosen: Choice | UnsetType = UNSET
    """Of a race: the settings of its leader, which is the fit that is shown and served."""
    race: tuple[Candidate, ...] | UnsetType = UNSET
    served: Served | UnsetType = UNSET

    def warned(self, warning: WarningCode, applies: bool = True) -> Self:
        """With this warning if it `applies`, and with no better status than that allows."""
        best = warning.status
        if not applies or warning in self.warnings:
            return self
        status = self.status and _worst([self.status, best])
        return replace(self, warnings=(*self.warnings, warning.value), status=status)

    def warned_about(self, warning: WarningCode, names: Iterable[str]) -> Self:
        """With this warning about these estimates, if there are any."""
        if not (names := tuple(names)):
            return self
        named = (self.warned_estimates or {}) | {warning.value: names}
        return replace(self.warned(warning), warned_estimates=named)

    def subjects_of(self, warning: str) -> tuple[str, ...]:
        """The estimates that a warning is about, or none if it is about the whole."""
        return (self.warned_estimates or {}).get(warning, ())

    def value_text(self, name: str, estimate: Estimate) -> str:
        return estimate.value_text(name in self.subjects_of(WarningCode.AT_RANGE_EDGE))

    def refuted(self, warning: WarningCode, applies: bool = True) -> Self:
        """With this warning and no intervals, if it `applies`: what they rest on is false."""
        if not applies:
            return self
        estimates = {name: own.without_interval() for name, own in self.estimates.items()}
        answered = self.answered if self.answered is UNSET else self.answered.without_interval()
        return replace(self, estimates=estimates, answered=answered, too_wide=()).warned(warning)

    def without(self, *warnings: WarningCode) -> Self:
        """Without these warnings, which have turned out to have another cause."""
        return replace(self, warnings=tuple(own for own in self.warnings if own not in warnings))

    def without_model(self) -> Self:
        """Without what only `predict` needs."""
        has_any = self.packed_weights or self.served
        return replace(self, packed_weights=UNSET, served=UNSET) if has_any else self

    def without_selections(self) -> Self:
        return self if self.selections is UNSET else replace(self, selections=UNSET)

    def drifting(self, applies: bool = True) -> Self:
        """With the warning of drift. A blend of past and present need fit no family."""
        if not applies:
            return self
        return self.without(WarningCode.WRONG_FAMILY).warned(WarningCode.DRIFT)

    def changed(self, changes: Sequence[Change]) -> Finding:
        """With the places where its stream changed, and the warning of drift if there are any."""
        return replace(self, changes=tuple(changes)).drifting() if changes else self

    def judged(self, is_narrow: Mapping[str, bool] | bool | None) -> Finding:
        """With its status, given whether its intervals are narrow: by name, for all at once, or
        None if it never has any. One that is not named need only have both its ends."""
        status, wide = Status.SETTLED if self.anytime else Status.TRACKING, []
        if not self.n:
            status = Status.WAITING
        elif is_narrow is None:
            status = Status.NO_INTERVALS
        elif not is_narrow or self.n < FEWEST_EVENTS:
            status, wide = Status.TOO_WIDE, [*self.estimates]
        elif isinstance(is_narrow, Mapping):
            named = self.estimates.items()
            wide = [name for name, own in named if not is_narrow.get(name, own.width < math.inf)]
            status = Status.TOO_WIDE if wide else status
        implied = (WarningCode(code).status for code in self.warnings)
        found = replace(self, status=_worst([status, *implied]), too_wide=tuple(wide))
        if (code := WarningCode.UNDETERMINED) not in self.warnings or self.subjects_of(code):
            return found
        named = self.estimates.items()
        return found.warned_about(
            code, (n for n, e in named if None in (e.value, e.lower, e.upper))
        )

    def judged_as_shares(self) -> Finding:
        """With a status for estimates that are shares, which are measured against the largest."""
        estimates = self.estimates.values()
        if estimates and all(e.lower is None and e.upper is None for e in estimates):
            return self.judged(None)
        return self.judged(are_narrow_together(self.estimates, WIDE_SHARE))

    def width_note(self) -> str:
        """Which estimates are too wide, in words."""
        if not 0 < len(self.too_wide) < len(self.estimates):
            return Status.TOO_WIDE.words
        if self.too_wide == self.subjects_of(WarningCode.AT_RANGE_EDGE):  # Events will not help.
            return f"the range is too short to place {quoted(self.too_wide)}"
        subject = "intervals of {} are" if len(self.too_wide) > 1 else "interval of {} is"
        return f"the {subject.format(quoted(self.too_wide))} still too wide"

    def abridged(self, most: int) -> list[tuple[str, Estimate]]:
        """The estimates or, of a long list of categories, only the `most` largest."""
        estimates = [*self.estimates.items()]
        if len(estimates) <= LONGEST_LIST or self.method:
            return estimates
        return heapq.nlargest(most, estimates, lambda pair: pair[1].value or 0)

    def estimate_of(self, name: str) -> Estimate | None:
        """Whether it is listed or not."""
        return self.estimates.get(name) or (self.unlisted or {}).get(name)

    def tabulated(self, most: int | None = None) -> list[tuple[str, Estimate]]:
        """The estimates that have a row in a table, `abridged` if there is a `most`."""
        return self.abridged(most) if most else [*self.estimates.items()]

    def standings(self) -> list[Standing]:
        """The leader of its race, and then the best of the others."""
        ranked = sorted(
            self.race or (), key=lambda c: (c.settings != self.chosen, c.loss is None, c.loss)
        )
        rows = []
        for own in ranked[:MOST_STANDINGS]:
            loss, best, leads = own.loss, ranked[0].loss, own.settings == self.chosen
            gap = "-" if loss is None or best is None else f"{loss - best:+.3g}"
            shown = "-" if loss is None else f"{loss:.5g}"
            rows.append(
                Standing(settings_text(own.settings), shown, "leads" if leads else gap, leads)
            )
        return rows

    def rows(self) -> list[Row]:
        """One for each estimate."""
        return [
            {
                "method": self.method,
                "parameter": name,
                "value": estimate.value,
                "stderr": estimate.stderr,
                "lower": estimate.lower,
                "upper": estimate.upper,
                "projected": None if estimate.projected is UNSET else estimate.projected,
                "n": self.n,
                "anytime": self.anytime,
                "design_effect": self.design_effect,
                "warnings": " ".join(self.warnings),
            }
            for name, estimate in self.tabulated()
        ]

    def to_frame(self) -> pd.DataFrame:
        """The estimates as a pandas data frame, with a row for each."""
        return data_frame(self.rows())

    def labels(self) -> dict[str, str]:
        """What tells it from the other findings in a table."""
        return {"method": self.method or ""}

    def _repr_html_(self) -> str:
        return findings_as_html([self])


def quoted(names: Sequence[str] | Sequence[int]) -> str:
    """The first few names or numbers, for a sentence."""
    more = len(names) - MOST_NAMED
    return ", ".join(map(repr, names[:MOST_NAMED])) + f" and {more:,} more" * (more > 0)


def _worst(statuses: Sequence[Status]) -> Status:
    return min(statuses, key=[*Status].index)


def findings_as_html(findings: Sequence[Finding]) -> str:
    estimates = [
        found.labels()
        | {
            "parameter": name,
            "estimate": found.value_text(name, estimate),
            "95% interval": estimate.interval_text(),
            "events": f"{found.n:,}",
            "status": (found.status or "").replace("_", " "),
            "too wide": "yes" * (name in wide),
            "warnings": " ".join(found.warnings),
            "chosen": settings_text(found.chosen or {}),
        }
        for found in findings
        for wide in [set(found.too_wide)]
        for name, estimate in found.tabulated()
    ]
    constraints = [
        found.labels()
        | {
            "constraint": status.name,
            "active": "yes" if status.active else "no",
            "verdict": status.verdict,
            "multiplier": f"{status.multiplier:.3g}" if status.multiplier else "",
        }
        for found in findings
        for status in found.constraints or ()
    ]
    races = [
        found.labels()
        | {"candidate": own.candidate, "loss": own.loss, "behind the leader": own.gap}
        for found in findings
        for own in found.standings()
    ]
    notes = html_paragraphs(f"{code}: {words}" for code, words in notes_on(findings))
    return notes + html_table(estimates) + html_table(constraints) + html_table(races)


def notes_on(
    findings: Sequence[Finding], situation: Situation = Situation.UNKNOWN
) -> list[tuple[WarningCode, str]]:
    """Each warning with its meaning, then the first few outliers, and the last changed windows."""
    codes = dict.fromkeys(code for found in findings for code in found.warnings)
    # Results that a later release wrote may have warnings that this one does not know.
    ours = (own for code in codes for own in WarningCode if own == code)
    notes = {code: explained(code, situation, _detail(code, findings)) for code in ours}
    if (small := WarningCode.SMALL_SAMPLE) in notes:
        methods = dict.fromkeys(str(f.method) for f in findings if small in f.warnings)
        notes[small] += f" rather than {' or '.join(methods)}"
    outliers = [*dict.fromkeys(outlier for found in findings for outlier in found.outliers)]
    details = [(o.warning, o.describe(situation)) for o in outliers[:MOST_NAMED]]
    moved = [found for found in findings if WarningCode.CHANGED in found.warnings]
    return [*notes.items(), *details, *map(_change_note, moved[-MOST_NAMED:])]


def _detail(code: WarningCode, findings: Sequence[Finding]) -> str:
    """The estimates that a warning is about or, of drift, its places if all agree on them."""
    warned = [found for found in findings if code in found.warnings]
    if code == WarningCode.DRIFT and len(places := {f.changes for f in warned} - {()}) == 1:
        return f"; it changed {describe_places(places.pop())}"
    names = [*dict.fromkeys(name for found in warned for name in found.subjects_of(code))]
    return f": {quoted(names)}" if names else ""


def _change_note(found: Finding) -> tuple[WarningCode, str]:
    (change,), group = found.changes, found.labels().get("group")
    place = time_text(change.time or "") + f", for {group}" * bool(group)
    return WarningCode.CHANGED, f"in the window of {place}, {change.describe()}"
