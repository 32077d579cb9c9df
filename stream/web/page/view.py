"""The results as the page takes them: one group in full, and beside it a little of the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from statistics import median
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from hushstream.operators.advice import Situation
from hushstream.operators.codes import Status, WarningCode
from hushstream.operators.display import settings_text
from hushstream.operators.domains import OTHER
from hushstream.operators.findings import Estimate, notes_on
from hushstream.operators.optimizers.serving.prediction_intervals import reaches

from ...engine.history import Series, Subject, has_history, up_to_now
from ...engine.results import Result, lead_first, window_labels
from ...engine.served_models import LazyResults
from ...monitoring.situation import situation_of
from ...monitoring.unused_events import unused_by_cause
from ...pipeline import Pipeline
from .overview import explain_epsilon, notices, promises, tiles, tone_of

MOST_ESTIMATES = 1000  # Of a long list of categories.
ALL_EVENTS = "(all events)"
BARELY_BEGUN = 0.5  # Of a usual window's events.
DETAILS = (
    *("method", "skipped", "epsilon", "anytime", "design_effect", "changes"),
    *("constraints", "convergence", "curves", "detection_limit", "nonzero", "answered"),
    "epsilon_for_readers",
)


class Choice(NamedTuple):
    """What the page's URL selects.

    Groups and windows are compared by `operator` and `estimate`, and `notice` lists all its places.
    """

    group: str | None = None
    window: str | None = None
    operator: str | None = None
    estimate: str | None = None
    notice: str | None = None


class Place(NamedTuple):
    """The estimator, group and window that one entry of the page is about."""

    operator: str
    group: str
    window: str | None


class View:
    """One set of results, arranged for the page to fetch whole or for one choice."""

    def __init__(
        self,
        pipeline: Pipeline,
        lazy: LazyResults,
        history: Mapping[Subject, Series],
        command: Situation = Situation.UNKNOWN,
    ) -> None:
        self._command, self.lazy, results = command, lazy, lazy.results
        self.pipeline, self.results, self._history = pipeline, results, history
        self._methods: dict[Place, list[Result]] = {}
        labels: dict[tuple[str, ...], str] = {}
        has_windows = any(result.window for result in results.results)
        for result in lead_first(results.results):
            if (group := tuple(result.group.values())) not in labels:
                labels[group] = result.group_label
            if result.window or not has_windows:  # Events in no window have no estimates to show.
                start = result.window.start if result.window else None
                place = Place(result.operator, labels[group], start)
                self._methods.setdefault(place, []).append(result)
        self._shared = self._overview()

    def document(self, choice: Choice | None) -> dict[str, Any]:
        if choice is None:
            return self._shared | {"whole": True, "entries": [*map(self._entry, self._methods)]}
        group, window, operator, estimate, _ = self._resolved(choice)
        entries = []
        for place in self._methods:
            is_shape = bool(self.pipeline.estimators[place.operator].spec.shape)
            if place.group == group and (place.window == window or not is_shape):
                entries.append(self._entry(place))
            elif place.operator == operator and (place.group == group or place.window == window):
                entries.append(self._entry(place, only=estimate or ""))
        brief = [n if n.key == choice.notice else n.abridged() for n in self._shared["notices"]]
        return self._shared | {"whole": False, "entries": entries, "notices": brief}

    def _overview(self) -> dict[str, Any]:
        pipeline, results, unused = self.pipeline, self.results, self.results.unused
        leads = {place: methods[0] for place, methods in self._methods.items()}
        sizes = {(p.group, p.window): lead.n + lead.skipped for p, lead in leads.items()}
        by_window = Counter[str | None]()
        for (_, window), size in sizes.items():
            by_window[window] += size
        spans = window_labels(dict.fromkeys(lead.window for lead in leads.values() if lead.window))
        windows = sorted(spans, key=lambda span: datetime.fromisoformat(span.start))
        names = {place.group: lead.group for place, lead in leads.items()}
        usual = [span for span in windows if span.final and pipeline.crowd] or windows
        window = _usual_window([(span.start, by_window[span.start]) for span in usual])
        group = max((g for g, w in sizes if w == window), key=lambda g: (not g, sizes[g, window]))
        pooling = {
            p.window for p, lead in leads.items() if WarningCode.TOO_MANY_GROUPS in lead.warnings
        }
        firsts = {
            p.operator: next(iter(lead.estimates)) for p, lead in leads.items() if lead.estimates
        }
        for name in firsts:
            if (lead := leads.get(Place(name, group, window))) and lead.estimates:
                firsts[name] = lead.abridged(1)[0][0]
            beside = (r for p, r in leads.items() if (p.operator, p.window) == (name, window))
            firsts[name] = _most_telling(firsts[name], beside)
        return {
            "events": results.events,
            "tiles": tiles(results, [*leads.values()], unused),
            "notices": notices(pipeline, results, unused, self._command),
            "epsilon": explain_epsilon(results.privacy),
            "counts_people": results.privacy.per == "person"
            and not pipeline.limit.allows_repeats(pipeline.slicing.windows),
            "promises": promises(results.privacy),
            "causes": unused_by_cause(pipeline, results),
            "groups": [
                (label, ", ".join(own.values()) or ALL_EVENTS, _group_words(own))
                for label, own in sorted(names.items())
            ],
            "group_by": [field.name for field in pipeline.slicing.groups.fields],
            "windows": [msgspec.structs.asdict(span) | {"label": spans[span]} for span in windows],
            "usual": {"group": group, "window": window, "estimates": [*firsts.items()]},
            "crowds": [*dict(_crowds(pipeline, leads.values())).items()],
            "absences": [
                (w, _absence(pipeline, w in pooling)) for w in dict.fromkeys(w for _, w in sizes)
            ],
        }

    def _resolved(self, choice: Choice) -> Choice:
        """The choice, with the usual one in place of what is not chosen or no longer there."""
        shared, usual = self._shared, self._shared["usual"]
        estimators = self.pipeline.estimators
        operator = choice.operator if choice.operator in estimators else next(iter(estimators))
        return Choice(
            choice.group if choice.group in (g[0] for g in shared["groups"]) else usual["group"],
            choice.window
            if choice.window in (w["start"] for w in shared["windows"])
            else usual["window"],
            operator,
            dict(usual["estimates"]).get(operator, "")
            if choice.estimate is None
            else choice.estimate,
        )

    def _entry(self, place: Place, only: str | None = None) -> dict[str, Any]:
        """One place's results. With `only`, no more than a comparison by that estimate needs."""
        lead, *_ = methods = self._methods[place]
        entry = place._asdict() | {"n": lead.n, "status": lead.status, "warnings": lead.warnings}
        entry |= {"decided": len(_decided(lead)), "changes": lead.changes}
        entry["compared"] = _compared(self.pipeline, lead)
        if only is not None:
            return entry | {"estimates": _rows(lead, [only])}
        names = [name for name, _ in lead.tabulated(MOST_ESTIMATES)]
        situation = situation_of(self.pipeline, place.operator, self._command)
        return entry | {
            "estimates": _rows(lead, names),
            "unlisted": _rows(lead, [*(lead.unlisted or ())]),
            "size": len(lead.estimates),
            "methods": [_method(result, names if result is not lead else ()) for result in methods],
            "width_note": lead.width_note() if lead.too_wide else None,
            "notes": [(tone_of(code), words) for code, words in notes_on(methods, situation)],
            "history": self._series(methods),
            "race": _race(lead),
            "reaches": [own._asdict() for own in reaches(self.lazy.with_model(lead))],
        }

    def _series(self, methods: Sequence[Result]) -> dict[str, Any] | None:
        lead = methods[0]
        if self.pipeline.estimators[lead.operator].spec.shape or not (
            has_history(self.pipeline) and lead.n
        ):
            return None
        saved = self._history.get(Subject(lead.operator, tuple(lead.group.values())))
        series = up_to_now(self.pipeline, saved, methods, self.results.events)
        constraints = len(lead.constraints or ())
        bits = np.unpackbits(series.active, axis=-1, count=constraints) + ord("0")
        return {
            "events": series.events.tolist(),
            "values": _rounded(series.values.transpose(1, 2, 0)),
            "bounds": _rounded(series.bounds.transpose(1, 2, 0)),
            "distances": _rounded(series.distances.T),
            "changes": series.changes.T.tolist(),
            "active": [[row.tobytes().decode() for row in own] for own in bits.transpose(1, 2, 0)],
        }


def _decided(result: Result) -> list[str]:
    """The estimates in which it is known to differ from its baseline."""
    return [name for name, own in (result.differences or {}).items() if own.verdict != "undecided"]


def _most_telling(usual: str, groups: Iterable[Result]) -> str:
    """The estimate in which most groups differ, unless some differ in the usual one."""
    counts = Counter(name for result in groups for name in _decided(result))
    return usual if counts[usual] or not counts else counts.most_common(1)[0][0]


def _absence(pipeline: Pipeline, is_pooling: bool) -> str:
    """Why a window lacks a group. Which small groups had events is not to be told."""
    if pipeline.crowd or pipeline.input.min_group_size:
        return f"this group is too small to be shown here; any events of it are in {OTHER!r}"
    if is_pooling:
        return f"this window has too many groups; any events of this one are in {OTHER!r}"
    return "this group has no events in this window"


def _usual_window(sizes: Sequence[tuple[str, int]]) -> str | None:
    """The newest window that has more than barely begun."""
    usual = median([size for _, size in sizes[:-1]] or [0])
    return next((start for start, size in reversed(sizes) if size >= BARELY_BEGUN * usual), None)


def _rows(result: Result, names: Sequence[str]) -> list[tuple[str, object, object]]:
    """Estimates as a list, as JavaScript reorders an object's keys that look like numbers."""
    found = ((name, result.estimate_of(name)) for name in names)
    differences = result.differences or {}
    return [(name, _shown(result, name, own), differences.get(name)) for name, own in found if own]


def _shown(result: Result, name: str, estimate: Estimate) -> object:
    """One that may lie beyond its range has words to show in place of its value."""
    if (estimate.lower is None) == (estimate.upper is None):
        return estimate
    words = result.value_text(name, estimate)
    is_beyond = words.startswith(("over", "under"))
    return msgspec.to_builtins(estimate) | {"beyond": words} if is_beyond else estimate


def _method(result: Result, names: Sequence[str]) -> dict[str, Any]:
    details = {
        key: value for key in DETAILS if (value := getattr(result, key)) is not msgspec.UNSET
    }
    return details | {"values": [result.estimates[name].value for name in names]}


def _compared(pipeline: Pipeline, result: Result) -> dict[str, Any] | None:
    """The group that its differences are from, which may be its own."""
    groups, own = pipeline.slicing.groups, tuple(result.group.values())
    is_baseline = all(own and own[place] == value for place, value in groups.baseline.items())
    if not groups.baseline or not (base := own if is_baseline else groups.baseline_of(own)):
        return None
    return {"baseline": _group_words(groups.named(base)), "is_baseline": is_baseline}


def _group_words(group: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in group.items()) or ALL_EVENTS


def _crowds(pipeline: Pipeline, leads: Iterable[Result]) -> Iterator[tuple[str, str]]:
    """For each window that shows only a count: how far its crowd has come, and when it is final."""
    own, crowd = pipeline.slicing.windows, pipeline.crowd
    for lead in leads:
        if lead.status == Status.COLLECTING and lead.window and own and crowd:
            end = datetime.fromisoformat(lead.window.end).timestamp()
            final = f"{datetime.fromtimestamp(end + own.grace, own.zone):%Y-%m-%d %H:%M} {own.zone}"
            so_far = f"{lead.n:,} report{'s' * (lead.n != 1)} so far"
            needed = f"{crowd.size:,}" + " in each group" * bool(pipeline.input.group_by)
            words = f"this window has {so_far}, and a result needs {needed}"
            yield lead.window.start, f"{words}. It will be final once the stream passes {final}"


def _race(result: Result) -> dict[str, Any] | None:
    if not (result.chosen and result.race):
        return None
    chosen = settings_text(result.chosen)
    return {"chosen": chosen, "standings": result.standings(), "size": len(result.race)}


def _rounded(numbers: NDArray[np.float32]) -> Any:
    """The numbers as lists, to the digits that a 32-bit float has."""
    return numbers.astype(str).astype(np.float64).tolist()
