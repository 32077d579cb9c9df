"""[privacy]: how much one person may send, and what the estimates are then about."""

from __future__ import annotations

from collections.abc import Sequence

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..errors import problem_at
from .fingerprints import short_hash
from .sections import InputSection, PrivacySection, Summary
from .slicing.windows import Windows

SUMMARIES: dict[str, tuple[Summary, ...]] = {
    "number": ("max", "min", "sum", "mean", "last"),
    "yes_no": ("max", "min", "last"),
}
SUMMARY_WORDS = {"max": "largest", "min": "smallest", "sum": "total"}


class Limit:
    """The most envelopes that one person sends in a period, and which events they are made from.

    `fields` are all that the pipeline reads.
    """

    def __init__(
        self,
        section: PrivacySection,
        settings: InputSection,
        fields: Sequence[Field],
        is_private: bool,
    ) -> None:
        self.is_stated = section != PrivacySection()
        self.reports = None if section.reports == "unlimited" else section.reports or 1
        """None for no limit."""
        if not (is_private or self.is_stated):
            self.reports = None
        self.at_end, self.summaries = section.send == "at_end", section.summarise
        length = section.period or (settings.window if self.reports else None)
        self.periods = Windows(settings, length, "privacy.period") if length else None
        """None if the limit is for ever."""
        self._check(section)
        for name, summary in self.summaries.items():
            _check_summary(name, summary, fields, settings)
        self.fingerprint = short_hash(self.manifest()) if self.reports else None
        """By which an envelope says that it was made under this limit."""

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
        return not windows or self.periods.seconds % windows.seconds > 0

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
