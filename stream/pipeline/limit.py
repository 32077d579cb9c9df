"""[privacy]: how much one person may send, and what the estimates are then about."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..errors import InputError, problem_at
from .fingerprints import short_hash
from .sections import InputSection, PrivacySection, Summary
from .slicing.windows import Windows

SUMMARIES: dict[str, tuple[Summary, ...]] = {
    "number": ("max", "min", "sum", "mean", "last"),
    "yes_no": ("max", "min", "last"),
}
LIMIT_KEYS = ("reports", "period", "send", "summarise", "person")
LARGEST_SUM = 1e300  # JSON has no infinity.
SUMMARY_WORDS = {"max": "largest", "min": "smallest", "sum": "total"}


class Limit:
    """The most envelopes that one person sends in a period, and which events they are made from.

    `fields` are all that the pipeline reads, and `epsilon` is what one envelope costs.
    """

    def __init__(
        self,
        section: PrivacySection,
        settings: InputSection,
        fields: Sequence[Field],
        epsilon: float,
    ) -> None:
        self.is_stated = any(getattr(section, key) for key in LIMIT_KEYS)
        self.reports = None if section.reports == "unlimited" else section.reports or 1
        """None for no limit."""
        if not (epsilon or self.is_stated):
            self.reports = None
        self.at_end, self.summaries = section.send == "at_end", section.summarise
        length = section.period or (settings.window if self.reports else None)
        self.periods = Windows(settings, length, "privacy.period") if length else None
        """None if the limit is for ever."""
        self.person = Field(section.person, "id") if section.person else None
        """The field by which the limit is applied to raw events."""
        self._settings = settings
        self._check(section)
        if section.person:
            _check_person(section.person, fields, settings)
        for name, summary in self.summaries.items():
            _check_summary(name, summary, fields, settings)
        self.fingerprint = short_hash([self.manifest(), epsilon]) if self.reports else None
        """By which an envelope says that it was made under this limit, and at this epsilon."""

    def manifest(self) -> dict[str, object]:
        return {
            "reports": self.reports,
            "period": self.periods and self.periods.manifest(),
            "send": "at_end" if self.at_end else "first",
            "summarise": self.summaries,
        }

    def allows_repeats(self, windows: Windows | None) -> bool:
        """Whether it lets one result have several envelopes of one person."""
        if self.reports != 1 or not self.periods:
            return self.reports not in (1, None)
        return not (windows and self.periods.holds_whole(windows))

    def most_reports(self, windows: Windows | None, window: int | None) -> float:
        """That it lets one person have in the result of this window."""
        if not (self.reports and self.periods):
            return self.reports or math.inf
        if not windows or window is None:
            return math.inf
        start, end = windows.start_seconds(window), windows.start_seconds(window + 1)
        return self.reports * (self.periods.number(end - 0.5) - self.periods.number(start) + 1)

    @property
    def meaning(self) -> list[object]:
        """The settings that say who is one person, and in which period an event falls."""
        periods = self.periods and [self.periods.manifest(), self.periods.field.name]
        return [self.person and self.person.name, periods]

    @property
    def kept_periods(self) -> int:
        """How many periods before the present one may never be forgotten: those of the windows."""
        if not (periods := self.periods):
            return 0
        window = self._settings.window
        span = Windows(self._settings, window, "input.window") if window else periods
        return math.ceil(span.kept * span.seconds / periods.seconds)

    def refuse_raw_events(self) -> None:
        """Where the service would have to hold sensitive values until their period ends."""
        if self.person and self.at_end:
            raise InputError(
                'send = "at_end" would keep raw values in the saved state, so the service takes '
                "only reports: make them with a client or `privatize`, and add --privatized; or "
                'set send = "first"'
            )

    @property
    def estimand(self) -> str:
        """What the estimates are about, as the end of a sentence."""
        if self.periods and self.at_end:
            summaries = [f"the {SUMMARY_WORDS.get(s, s)} `{n}`" for n, s in self.summaries.items()]
            drawn = f"{'otherwise ' * bool(summaries)}one event drawn at random"
            return f"each person's {self.periods.noun}: {', '.join([*summaries, drawn])}"
        events = "event" if self.reports == 1 else f"{self.reports} events"
        return f"each person's first {events}" + (
            f" of the {self.periods.noun}" if self.periods else ""
        )

    def _check(self, section: PrivacySection) -> None:
        for key in ("period", "send", "person") if self.reports is None else ():
            if getattr(section, key):
                raise problem_at(f"privacy.{key}", 'has no use beside reports = "unlimited"')
        if self.summaries and not self.at_end:
            raise problem_at("privacy.summarise", 'needs send = "at_end"')
        if self.at_end and not self.periods:
            raise problem_at("privacy.send", '"at_end" needs `period`, or [input] window')
        if self.at_end and self.reports != 1:
            raise problem_at("privacy.reports", 'must be 1, as "at_end" sends one for each period')


def _check_person(name: str, fields: Sequence[Field], settings: InputSection) -> None:
    if name == settings.unit:
        raise problem_at("input.unit", "delete it, as [privacy] person does its job for that field")
    if any(field.name == name for field in fields):
        problem = f"{name!r} names a person, so no operator and no key of [input] may read it"
        raise problem_at("privacy.person", problem)


def _check_summary(
    name: str, summary: Summary, fields: Sequence[Field], settings: InputSection
) -> None:
    key, readings = f"privacy.summarise.{name}", [field for field in fields if field.name == name]
    if not readings:
        hint = suggestion(name, [field.name for field in fields])
        raise problem_at(key, f"no operator reads {name!r}{hint}")
    if name in (*settings.where, settings.time):
        raise problem_at(key, "the fields of `where` and `time` belong to each event")
    for field in readings:
        allowed = ("last",) if field.length else SUMMARIES.get(field.kind, ("last",))
        if summary not in allowed:
            raise problem_at(key, f"as the pipeline reads it, it can have: {', '.join(allowed)}")
