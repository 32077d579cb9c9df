"""The top of the page: what all the results come to, and every warning with its places."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hushstream.operators.advice import Situation, explained
from hushstream.operators.codes import Status, WarningCode
from hushstream.operators.findings import describe_places, quoted

from ...engine.results import MOST_VERSIONS, RESAMPLED, Privacy, Result, Results
from ...monitoring.privacy_statement import outside_the_limit
from ...monitoring.situation import situation_of
from ...monitoring.unused_events import why_no_answer
from ...pipeline import Pipeline

Tone = Literal["bad", "warn", "soft", "good", ""]

TONES: dict[Status, Tone] = {
    Status.WITHHELD: "soft",
    Status.COLLECTING: "soft",
    Status.WAITING: "soft",
    Status.DRIFTING: "bad",
    Status.DOUBTFUL: "warn",
    Status.NO_INTERVALS: "soft",
    Status.TOO_WIDE: "warn",
    Status.TRACKING: "good",
    Status.SETTLED: "good",
}
MOST_PLACES = 3
MUCH_UNUSED = 0.5


class Tile(NamedTuple):
    """One headline figure at the top of the page."""

    name: str
    figure: str
    remark: str
    tone: Tone = ""


class Notice(NamedTuple):
    """One warning at the top of the page, with `size` places: a group, a window and any detail."""

    tone: Tone
    text: str
    operator: str | None = None
    places: Sequence[tuple[str, str | None, str]] = ()
    size: int = 0
    key: str = ""

    def abridged(self) -> Notice:
        return self._replace(places=self.places[:MOST_PLACES])


def tone_of(warning: WarningCode) -> Tone:
    if warning is WarningCode.CHANGED:  # It casts no doubt, but is news.
        return "warn"
    return "soft" if warning.status is Status.SETTLED else TONES[warning.status]


def tiles(results: Results, leads: Sequence[Result], unused: int) -> list[Tile]:
    """The tiles about the results. `leads` has one for each estimator, group and window."""
    return [_answers(leads), *_privacy(results.privacy), _unused(results, unused)]


def notices(pipeline: Pipeline, results: Results, unused: int, command: Situation) -> list[Notice]:
    found = [*_about_the_stream(pipeline, results, unused), *_warnings(pipeline, results, command)]
    return sorted(found, key=lambda notice: ("bad", "warn", "soft").index(notice.tone))


def explain_epsilon(privacy: Privacy) -> str:
    if not (epsilon := privacy.epsilon):
        return ""
    if privacy.crowd:  # The promise has lines of its own.
        return f"The estimates are about {privacy.estimand}."
    odds = f"{math.exp(epsilon):,.{int(epsilon < 3)}f}" if epsilon < 20 else "many millions of"
    return (
        f"{privacy.promise} A smaller epsilon (ε) is more private: at ε\u00a0=\u00a0{epsilon:g}, "
        f"the reports are at most {odds} times as likely under one set of sensitive values as "
        f"under any other. The estimates are about {privacy.estimand}."
    )


def promises(privacy: Privacy) -> list[str]:
    """Under a crowd, one against the operator and one against readers."""
    return [privacy.promise, privacy.promise_to_readers] if privacy.promise_to_readers else []


def _answers(leads: Sequence[Result]) -> Tile:
    statuses = Counter(
        result.status for result in leads if result.n + result.skipped and result.status
    )
    collecting = statuses.pop(Status.COLLECTING, 0)
    waiting = [f"{collecting:,} to come once their window is final"] * bool(collecting)
    good = statuses.pop(Status.SETTLED, 0) + statuses.pop(Status.TRACKING, 0)
    if not good and statuses.keys() <= {Status.NO_INTERVALS}:
        remark = "no intervals to judge by" if statuses else "no answers yet"
        return Tile("Settled", "none", "; ".join([remark, *waiting]))
    others = [status for status in TONES if status in statuses]
    remark = ", ".join(f"{statuses[status]:,} {status.replace('_', ' ')}" for status in others)
    tone: Tone = "bad" if Status.DRIFTING in statuses else "warn" if others else "good"
    remark = "; ".join([remark or "every answer", *waiting])
    return Tile("Settled", f"{good:,} of {good + statuses.total():,}", remark, tone)


def _privacy(privacy: Privacy) -> list[Tile]:
    if not privacy.epsilon_per_event:
        return [Tile("Privacy", "none", "nothing is privatized")]
    caveat = privacy.caveat if privacy.holds else ", but void"
    remark = f"for each {privacy.scope}{caveat}"
    local = Tile("Privacy", f"ε = {privacy.epsilon:.4g}", remark, "warn" if caveat else "good")
    if not privacy.crowd:
        return [local]
    terms = f"at most, in crowds of {privacy.crowd:,} or more, at δ = {privacy.delta:g}"
    return [
        local._replace(
            name="Privacy from the operator", remark=f"{remark}, if clients add the noise"
        ),
        Tile(
            "Privacy from readers",
            f"ε = {privacy.epsilon_for_readers:.4g}",
            terms if privacy.holds else terms + caveat,
            "good" if privacy.holds else "warn",
        ),
    ]


def _unused(results: Results, unused: int) -> Tile:
    if not unused:
        return Tile("Not used", "0", "every event counts")
    parts = {
        "rejected": results.rejected,
        "filtered out": results.filtered,
        "expired": results.expired,
    }
    parts["skipped"] = unused - sum(parts.values())
    remark = ", ".join(f"{count:,} {cause}" for cause, count in parts.items() if count)
    is_meant = unused == results.filtered < results.events
    share = 100 * unused / results.events
    percent = f"{share:.2g}" if share < 10 else f"{math.floor(share)}"
    return Tile("Not used", f"{unused:,}", f"{percent}%: {remark}", "" if is_meant else "warn")


def _about_the_stream(pipeline: Pipeline, results: Results, unused: int) -> Iterator[Notice]:
    privacy, wanted = results.privacy, results.events - results.filtered
    if results.events and (reason := why_no_answer(pipeline, results)):
        yield Notice("warn", reason)
    elif unused - results.filtered > MUCH_UNUSED * wanted:
        yield Notice("warn", "most events are not used; the causes are at the foot of this page")
    if lost := sum(part.lost for part in results.partitions):
        yield Notice("warn", f"Kafka deleted {lost:,} messages before they were read")
    if unpublished := sum(part.unpublished for part in results.partitions):
        yield Notice("warn", f"the output topics lack {unpublished:,} of their records")
    if results.resampled:
        yield Notice("soft", RESAMPLED)
    if outside := outside_the_limit(results):
        yield Notice("warn", outside)
    if privacy.epsilon_per_event and not privacy.holds:
        if privacy.versions > MOST_VERSIONS:
            cause = f"some events were reported {privacy.versions} times, with new noise"
        elif results.resampled:
            cause = "each row is reported many times, and its noise would average out"
        else:
            cause = "the noise was seeded, or rows were resampled"
        yield Notice(
            "soft" if results.resampled else "warn",
            f"privacy is void, so ε promises nothing here: {cause}",
        )


def _warnings(pipeline: Pipeline, results: Results, command: Situation) -> Iterator[Notice]:
    """A notice for each estimator's warning, starting from the newest window's largest group."""
    warned: dict[tuple[str, WarningCode], dict[tuple[str, str | None], Result]] = {}
    for result in results.results:
        for code in map(WarningCode, result.warnings):
            place = result.group_label, result.window.start if result.window else None
            warned.setdefault((result.operator, code), {})[place] = result
    for (operator, code), own in warned.items():
        ranked = sorted(own, key=lambda place: (place[1] or "", own[place].n), reverse=True)
        places = [(*place, _detail(own[place], code)) for place in ranked]
        words = explained(code, situation_of(pipeline, operator, command))
        yield Notice(tone_of(code), words, operator, places, len(own), f"{code} {operator}")


def _detail(result: Result, code: WarningCode) -> str:
    if code == WarningCode.DRIFT and result.changes:
        return describe_places(result.changes)
    if code == WarningCode.CHANGED:
        return "; ".join(change.describe() for change in result.changes)
    if code == WarningCode.SMALL_SAMPLE:
        return str(result.method)
    features = dict.fromkeys(own.feature for own in result.outliers if own.warning == code)
    return quoted([*result.subjects_of(code), *features])
