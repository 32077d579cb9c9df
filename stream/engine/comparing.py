"""`compare`: each group's difference from its baseline, within one window."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from hushstream.operators.codes import Status, WarningCode
from hushstream.operators.estimators.differences import differences
from hushstream.operators.estimators.intervals import one_look

from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Groups
from .results import Result


def compared(results: Sequence[Result], pipeline: Pipeline) -> list[Result]:
    with one_look(bool(pipeline.crowd)):
        return [*_compared(results, pipeline.slicing.groups)]


def _compared(results: Sequence[Result], groups: Groups) -> Iterator[Result]:
    """A group's baseline has the same values of the fields that `compare` does not name."""
    places = [(r.operator, r.method, r.window) for r in results]
    own = [tuple(result.group.values()) for result in results]
    by_place = dict(zip(zip(places, own, strict=True), results, strict=True))
    bases = [groups.baseline_of(group) for group in own]
    counts = Counter(place for place, base in zip(places, bases, strict=True) if base)
    for result, place, base in zip(results, places, bases, strict=True):
        if not base:
            yield result
        elif baseline := by_place.get((place, base)):
            found = replace(result, differences=differences(result, baseline, counts[place]))
            yield found.warned(
                WarningCode.DOUBTFUL_BASELINE, baseline.status in (Status.DRIFTING, Status.DOUBTFUL)
            )
        else:
            yield replace(result, differences={}).warned(WarningCode.NO_BASELINE)
