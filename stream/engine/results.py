"""The results document: one shape for `--json`, `/results` and Python."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from hushstream.operators.codes import SkipCause
from hushstream.operators.display import Row, data_frame, html_paragraphs, settings_text, time_text
from hushstream.operators.estimators.differences import Difference
from hushstream.operators.findings import Estimate, Finding, findings_as_html

from ..errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_VERSIONS = 2
RESAMPLED = "rows are resampled, so the intervals show the way to this file's answer, and no more"
CATCHING_UP = "the service is catching up, so these results lack events that are in the topic"
COLUMNS = (
    *("operator", "method", "group", "window_start", "window_end", "parameter"),
    *("value", "stderr", "lower", "upper", "projected"),
    *("n", "skipped", "epsilon", "anytime", "design_effect", "warnings"),
)
DIFFERENCE_COLUMNS = (
    *("difference", "difference_stderr", "difference_lower", "difference_upper"),
    "verdict",
)
# Text that a spreadsheet would run. A signed number is safe.
FORMULA = re.compile(r"[=@\t\r]|[-+](?![0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?\Z)")


class Window(Struct, frozen=True):
    """A result's stretch of time, from `start` up to `end` in ISO 8601.

    It is `closed` once every partition has passed it, and takes late events until it is `final`.
    """

    start: str
    end: str
    closed: bool
    final: bool = False


class Result(Finding, frozen=True, kw_only=True):
    """What one method of one estimator has found."""

    operator: str
    group: dict[str, str] = msgspec.field(default_factory=dict)
    window: Window | None = None
    skipped: int
    skipped_by_cause: dict[str, int] = msgspec.field(default_factory=dict)
    not_asked: int = 0
    """Events that were asked other questions, under [privacy] epsilon."""
    epsilon: float | None
    epsilon_for_readers: float | UnsetType | None = UNSET
    """Under [privacy] crowd: against someone who sees only results. None while it shows nothing."""
    differences: dict[str, Difference] | UnsetType = UNSET
    """Under `compare`, by estimate: this group less its baseline."""

    @property
    def group_label(self) -> str:
        """The group's values as a row of CSV."""
        csv.writer(line := io.StringIO()).writerow(self.group.values())
        return line.getvalue().removesuffix("\r\n")

    def tabulated(self, most: int | None = None) -> list[tuple[str, Estimate]]:
        """With the terms that only its baseline lists."""
        unlisted, compared = self.unlisted or {}, self.differences or {}
        return super().tabulated(most) + [own for own in unlisted.items() if own[0] in compared]

    def rows(self) -> list[Row]:
        own = {
            "operator": self.operator,
            "group": self.group_label or None,
            "window_start": self.window and self.window.start,
            "window_end": self.window and self.window.end,
            "skipped": self.skipped,
            "epsilon": self.epsilon,
        }
        rows = [{column: (row | own)[column] for column in COLUMNS} for row in super().rows()]
        for row in rows:
            if self.epsilon_for_readers is not UNSET:
                row["epsilon_for_readers"] = self.epsilon_for_readers
            if self.chosen:
                row["chosen"] = settings_text(self.chosen)
            if self.answered:
                row["answered"] = self.answered.value
            if found := (self.differences or {}).get(str(row["parameter"])):
                row |= zip(DIFFERENCE_COLUMNS, msgspec.structs.astuple(found), strict=True)
        return rows

    def labels(self) -> dict[str, str]:
        place = {"window": self.window.start if self.window else "", "group": self.group_label}
        return {"operator": self.operator} | place | super().labels()


class Privacy(Struct, frozen=True):
    """The privacy that the results promise, and whether that promise still holds."""

    epsilon_per_event: float
    holds: bool
    """False, for good, once noise was seeded, rows were resampled, or `versions` passed 2."""
    exposed: tuple[str, ...]
    versions: int = 1
    """The most differently noised versions of any one report that were written to Kafka."""

    unknown_reports: int = 0
    """From privatizers that this pipeline lacks, whose epsilon is not in `epsilon_per_event`."""

    per: Literal["person", "event"] = "event"
    """It is for a person only if every event in the results was under the pipeline's limit."""
    epsilon_per_person: float | None = None
    period: str | None = None
    """Of `epsilon_per_person`, which is for ever if there is none."""
    within_limit: int = 0
    outside_limit: int = 0
    """The events in the results that were under that limit, and those that were not."""
    promise: str = ""
    estimand: str = ""
    """What the estimates are about, as the end of a sentence."""

    crowd: int | UnsetType = UNSET
    delta: float | UnsetType = UNSET
    epsilon_for_readers: float | UnsetType = UNSET
    """Under [privacy] crowd, the most that any entry can have. The epsilons above, and `promise`,
    are then against the operator."""
    promise_to_readers: str | UnsetType = UNSET

    @property
    def epsilon(self) -> float:
        """For each person and period if that is promised, and otherwise for each event."""
        return self.epsilon_per_person or self.epsilon_per_event

    @property
    def scope(self) -> str:
        """What `epsilon` is for."""
        return f"person in {self.period}" if self.period else self.per

    @property
    def caveat(self) -> str:
        if self.holds and self.unknown_reports:
            return f", and more for {self.unknown_reports:,} reports of unknown privatizers"
        if self.versions > 1:
            return f", but some reports were written in {self.versions} versions"
        return "" if self.holds else ", void: noise was seeded or rows were resampled"

    def summary_lines(self) -> list[str]:
        local = f"epsilon {self.epsilon:g} per {self.scope}{self.caveat}"
        if not self.crowd:
            return [local]
        readers = f"at most {self.epsilon_for_readers:g}, at delta {self.delta:g}"
        return [
            f"against the operator, if clients add the noise: {local}",
            f"against readers: epsilon {readers}{', void' * (not self.holds)}",
        ]


class Freshness(Struct, frozen=True):
    """A Kafka partition's part in the results: all before `offset`, as of `committed_at`."""

    partition: int
    offset: int
    lost: int
    committed_at: float
    unpublished: int = 0


class Results(Struct, frozen=True, kw_only=True):
    """All that a pipeline has found. A notebook shows it as a table.

    >>> from hushstream.stream import Run, parse_pipeline
    >>> run = Run(parse_pipeline('''
    ...     name = "shop"
    ...     input.group_by = ["country"]
    ...     operators.buyers = { type = "proportion", input = "bought" }
    ... '''))
    >>> run.update({"country": ["FR", "FR", "DE", "DE"], "bought": [1, 0, 0, None]})
    >>> results = run.results()
    >>> results.of("buyers", group={"country": "FR"}).estimates["proportion"].value
    0.5
    >>> results.usage()
    {'buyers': (3, 1)}
    >>> results.skip_causes("buyers")
    {'missing': 1}
    >>> results.to_frame()[["group", "value", "n", "skipped"]]
      group  value  n  skipped
    0    DE    0.0  1        1
    1    FR    0.5  2        0
    >>> print(results.to_csv())
    operator,method,group,window_start,window_end,parameter,value,...
    buyers,,DE,,,proportion,0.0,...
    >>> Results.from_json(results.to_json()) == results
    True
    """

    pipeline: str
    events: int
    catching_up: bool = False
    resampled: bool = False
    rejected: int
    repeats: int = 0
    filtered: int = 0
    changes_ignored: dict[str, int] = msgspec.field(default_factory=dict)
    over_limit: int = 0
    expired: int = 0
    out_of_window: int = 0
    rejected_by_reason: dict[str, int] = msgspec.field(default_factory=dict)
    unusable_by_field: dict[str, int] = msgspec.field(default_factory=dict)
    unusable_reports: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    privacy: Privacy
    partitions: tuple[Freshness, ...] = ()
    results: tuple[Result, ...]

    @property
    def unused(self) -> int:
        """Events that count in no result of the estimator that uses fewest.

        Those from before an estimator was added or reset are no loss, while another has them.
        """
        earlier = self.earlier_events()
        skipped = max((own - earlier[name] for name, (_, own) in self.usage().items()), default=0)
        skipped += min(earlier.values(), default=0)
        return self.rejected + self.filtered + self.expired + skipped

    def earlier_events(self) -> Counter[str]:
        """Of each estimator's skips, the events that came before it was added or reset."""
        counts = Counter[str]()
        for result in self._disjoint():
            counts[result.operator] += result.skipped_by_cause.get(SkipCause.STARTED_LATE, 0)
        return counts

    def usage(self) -> dict[str, tuple[int, int]]:
        """For each estimator, `n` and `skipped` over all groups and windows."""
        sums: dict[str, tuple[int, int]] = {}
        for result in self._disjoint():
            n, skipped = sums.get(result.operator, (0, 0))
            sums[result.operator] = n + result.n, skipped + result.skipped
        return sums

    def skip_causes(self, operator: str) -> dict[str, int]:
        """Why an estimator skipped events, over all groups and windows."""
        causes = Counter[str]()
        for result in self._disjoint():
            if result.operator == operator:
                causes.update(result.skipped_by_cause)
        return dict(causes.most_common())

    def latest_windows(self) -> dict[Window, str]:
        """The newest `closed` window and the newest `open` one, each with that word."""
        windows = [*dict.fromkeys(result.window for result in self.results if result.window)]
        if self.privacy.crowd:  # One that is only closed has no estimates yet.
            windows = [window for window in windows if window.final or not window.closed]
        newest = {"closed" if window.closed else "open": window for window in windows}
        return {window: word for word, window in newest.items()}

    def _disjoint(self) -> list[Result]:
        """The entries of each operator's first method, less totals, which count events again."""
        grouped = {result.window for result in self.results if result.group}
        methods = {result.operator: result.method for result in reversed(self.results)}
        return [
            r
            for r in self.results
            if (r.group or r.window not in grouped) and r.method == methods[r.operator]
        ]

    def of(
        self, operator: str, method: str | None = None, *, group: Mapping[str, str] | None = None
    ) -> Result:
        """An operator's result in the newest window: by default, of its first method and group.

        Under [privacy] crowd, it is the newest final window, if there is one.
        """
        matching = [
            result
            for result in self.results
            if result.operator == operator
            and method in (None, result.method)
            and group in (None, result.group)
        ]
        if not matching:
            raise KeyError(f"{operator}/{method}" if method else operator)
        if self.privacy.crowd:
            matching = [own for own in matching if own.window and own.window.final] or matching
        newest = next((result.window for result in reversed(matching) if result.window), None)
        return next(result for result in matching if result.window == newest)

    @classmethod
    def from_json(cls, text: str | bytes) -> Results:
        try:
            return msgspec.convert(json.loads(text), cls)
        except (ValueError, RecursionError):
            raise InputError(
                "not a results document, as `replay --json` and /results give"
            ) from None

    def without_weights(self) -> Results:
        """Without `packed_weights` and `served`, which are large and serve only `predict`."""
        entries = (r.without_model() for r in self.results)
        return replace(self, results=tuple(entries))

    def to_json(self, indent: int = 2) -> str:
        """A negative `indent` gives one line with no spaces."""
        return msgspec.json.format(msgspec.json.encode(self), indent=indent).decode()

    def to_frame(self) -> pd.DataFrame:
        """The estimates as one tidy pandas data frame, with a row for each."""
        return data_frame([row for result in self.results for row in result.rows()])

    def to_csv(self) -> str:
        """The same table as CSV."""
        writer = csv.writer(text := io.StringIO())
        columns = COLUMNS + DIFFERENCE_COLUMNS * any(r.differences for r in self.results)
        columns += ("answered",) * any(result.answered for result in self.results)
        columns += ("epsilon_for_readers",) * bool(self.privacy.crowd)
        columns += ("chosen",) * any(result.chosen for result in self.results)
        writer.writerow(columns)
        for result in self.results:
            writer.writerows(map(_as_cell, map(row.get, columns)) for row in result.rows())
        return text.getvalue()

    def summary_lines(self) -> list[str]:
        lines = [f"{self.pipeline}: {self.events:,} events"]
        if (privacy := self.privacy).epsilon:
            lines += privacy.summary_lines()
            lines += [f"estimates are about {privacy.estimand}"] * bool(privacy.estimand)
        lines += [RESAMPLED] * self.resampled + [CATCHING_UP] * self.catching_up
        left_out = {
            "filtered out": self.filtered - self.over_limit,
            "past their person's limit": self.over_limit,
        }
        return lines + [f"{count:,} {words}" for words, count in left_out.items() if count]

    def _repr_html_(self) -> str:
        unused = self.unused - self.filtered
        lines = self.summary_lines() + [f"{unused:,} rejected, skipped or expired"] * bool(unused)
        return html_paragraphs(lines) + findings_as_html(self.results)


def lead_first(methods: Iterable[Result]) -> list[Result]:
    """`newton` leads, as the other methods borrow its intervals."""
    return sorted(methods, key=lambda result: result.method != "newton")


def window_labels(windows: Iterable[Window]) -> dict[Window, str]:
    """Each one's start, as briefly as tells them apart, with its zone."""
    windows = [*windows]
    ends = [end for window in windows for end in (window.start[:19], window.end[:19])]
    length = next(
        n
        for n, zeros in ((10, "T00:00:00"), (16, ":00"), (19, ""))
        if all(e.endswith(zeros) for e in ends)
    )
    return {window: time_text(window.start, length) for window in windows}


def _as_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
