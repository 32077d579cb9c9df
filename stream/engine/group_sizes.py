"""[input] min_group_size: whether the events of some cells come from enough people to be shown."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from hushstream.operators.contract import Estimator
from hushstream.operators.estimators.histogram import Histogram

from ..pipeline import Pipeline
from .cell import Cell
from .headcounts import Headcount, fewest_people, merged


def is_small(pipeline: Pipeline, cells: Sequence[Cell]) -> bool:
    """By all their events."""
    events = sum(cell.events for cell in cells)
    if pipeline.crowd:
        return events < pipeline.crowd.size
    return _are_few(pipeline, cells, [cell.senders for cell in cells], events)


def has_few_users(
    pipeline: Pipeline, cells: Sequence[Cell], name: str, used: int, longer_than: int = -1
) -> bool:
    """By the events that an estimator has `used`, or those under a longer list of categories."""
    by_length = (own for cell in cells for own in cell.users.get(name, {}).items())
    return _are_few(pipeline, cells, [own for n, own in by_length if n > longer_than], used)


def hiding_new_categories(pipeline: Pipeline, cells: Sequence[Cell], name: str) -> Estimator[Any]:
    """The estimator, set to withhold the added categories that too few people were asked about."""
    if isinstance(estimator := pipeline.estimators[name], Histogram):
        states = [cell.learners[name].state for cell in cells]
        listing = sum(state.reports for state in states)
        earlier = sum((Counter(state.earlier) for state in states), Counter[int]())
        for length, reports in sorted(earlier.items()):
            before = min(length, estimator.mechanism.size - 2)  # See `under_shorter_list`.
            if has_few_users(pipeline, cells, name, listing := listing - reports, before):
                stricter = copy(estimator)
                stricter.fewest_reports = max(estimator.fewest_reports, listing + 1)
                return stricter
    return estimator


def under_shorter_list(
    users: Mapping[int, Headcount], histogram: Histogram
) -> dict[int, Headcount]:
    """Once categories are taken back, nobody so far has been asked about today's `other`."""
    last = histogram.mechanism.size - 2
    shorter = {length: own for length, own in users.items() if length < last}
    return shorter | {last: merged(own for length, own in users.items() if length >= last)}


def _are_few(
    pipeline: Pipeline, cells: Sequence[Cell], headcounts: Sequence[Headcount], events: int
) -> bool:
    fewest = pipeline.input.min_group_size or 0
    if not fewest or events < fewest:
        return events < fewest
    within = sum(cell.within_limit for cell in cells)
    outside = sum(cell.events for cell in cells) - within
    limited = min(within, max(0, events - outside))
    window = cells[0].place.window if cells else None
    return fewest_people(pipeline, headcounts, events, limited, window) < fewest
