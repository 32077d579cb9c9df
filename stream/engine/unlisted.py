"""Chooses the terms that a group is asked for because other groups of its window list them."""

from collections import Counter
from collections.abc import Mapping

from hushstream.operators.findings import Finding, Selection

from ..pipeline.slicing.groups import Groups
from .cell import Slice

MOST_SHARED = 100  # Terms of a window that all its groups measure, or the work would be quadratic.


def unlisted_terms(
    findings: Mapping[Slice, Finding], groups: Groups
) -> dict[Slice, dict[str, Selection]]:
    """For each place: its window's commonest terms, and all of any group that it is compared to."""
    shares: dict[int | None, Counter[str]] = {place.window: Counter() for place in findings}
    selections: dict[tuple[int | None, str], Selection] = {}
    partners: dict[Slice, list[Finding]] = {place: [] for place in findings}
    for place, found in findings.items():
        for name, selection in (found.selections or {}).items():
            own = selections.setdefault((place.window, name), selection)
            spellings = tuple(sorted({*own.spellings, *selection.spellings}))
            selections[place.window, name] = Selection(max(own.chance, selection.chance), spellings)
            shares[place.window][name] += round(found.n * (found.estimates[name].value or 0))
        base = groups.baseline and groups.baseline_of(place.group)
        if base and (baseline := place._replace(group=base)) in findings:
            partners[place].append(findings[baseline])
            partners[baseline].append(found)
    common = {window: dict(own.most_common(MOST_SHARED)) for window, own in shares.items()}
    return {
        place: {
            name: selections[place.window, name]
            for name in sorted(
                {*common[place.window]}.union(*(own.estimates for own in partners[place]))
            )
            if name not in found.estimates
        }
        for place, found in findings.items()
    }
