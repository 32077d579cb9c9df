"""Signs that the input meant something other than what was read."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hushstream.operators.codes import SkipCause, WarningCode
from hushstream.operators.findings import Finding
from hushstream.operators.spelling import usual_spelling

from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group
from .counts import Counts
from .results import Window

FEWEST = 5  # Both of true and of absent values.


class Misreadings:
    """Warns of results whose input may have meant something other than what was read."""

    def __init__(
        self, pipeline: Pipeline, counts: Sequence[Counts], groups: Iterable[Group]
    ) -> None:
        self._pipeline = pipeline
        self._folded = {g: tuple(usual_spelling(label, True) for label in g) for g in set(groups)}
        self._spellings = Counter(self._folded.values())
        self._absent = sum((Counter(own.unusable) for own in counts), Counter[str]())
        for own in counts:
            self._absent.update(
                {n: f.get(SkipCause.MISSING, 0) for n, f in own.unusable_reports.items()}
            )
        trues = {
            name: [own.only_true.get(name, 0) for own in counts]
            for name, absent in self._absent.items()
            if absent >= FEWEST
        }
        self._only_true = {n for n, own in trues.items() if min(own) >= 0 and sum(own) >= FEWEST}

    def warned(self, name: str, found: Finding, group: Group, window: Window | None) -> Finding:
        settings = self._pipeline.input
        in_1970 = window and window.start < "1971" and window.end >= "1970"
        return (
            found.warned(WarningCode.SIMILAR_LABELS, self._spellings[self._folded[group]] > 1)
            .warned(WarningCode.ONLY_TRUE, self._is_only_true(name, found))
            .warned(
                WarningCode.TIMES_IN_1970,
                bool(in_1970 and settings.time and not settings.time_format),
            )
        )

    def _is_only_true(self, name: str, found: Finding) -> bool:
        """Of a sensitive field, only the estimate may be used, and which values were missing."""
        pipeline = self._pipeline
        has_hidden = bool(found.answered and (found.answered.upper or 0) < 1)
        if not (self._absent or has_hidden):
            return False
        fields = pipeline.fields_of(name)
        if any(field.name in self._only_true and field.default is None for field in fields):
            return True
        reports = [
            n for n, o in pipeline.privatizers.items() if o in pipeline.estimators[name].inputs
        ]
        absent = sum(self._absent[own] for own in (*reports, *(field.name for field in fields)))
        return (
            bool(reports and found.estimates)
            and (absent >= FEWEST or has_hidden)
            and all(field.kind == "yes_no" for field in fields)
            and all((e.lower or 0) > 0.5 and (e.upper or 0) >= 1 for e in found.estimates.values())
        )
