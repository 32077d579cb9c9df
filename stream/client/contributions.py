"""Applies the pipeline's limit to one person's ledger."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from typing import Any

from hushstream.operators.contract import Field
from hushstream.operators.durations import SECONDS
from hushstream.operators.tokens import LISTS

from ..decoding.values import plain_value, read_number, read_text, read_values
from ..pipeline.limit import LARGEST_SUM, Limit
from .events import Values
from .ledger import Held, Spent

MOST_PERIODS = 32  # That a ledger tells apart.
BACKLOG_SECONDS = 600  # For which a period that is already over waits for its other events.


class Contributions:
    """Counts a person's envelopes by period, and under "at_end" sums up each period's events.

    Nothing that it decides depends on a value: only on the events' times, and on chance.
    """

    def __init__(self, limit: Limit, fields: Sequence[Field]) -> None:
        self._limit = limit
        # Of a field's readings, one that has a default.
        self._fields = {f.name: f for f in sorted(fields, key=lambda f: f.default is not None)}

    def has_room(self, spent: Spent, moment: float) -> bool:
        period = self._period(moment)
        if spent.closed is not None and period <= self._period(spent.closed):
            return False
        used = sum(self._period(own) == period for own in spent.counted)
        return not self._limit.reports or used < self._limit.reports

    def count(self, spent: Spent, moment: float) -> None:
        if not (self._limit.reports and self.has_room(spent, moment)):
            return
        spent.counted = sorted([*spent.counted, moment])
        periods = [self._period(own) for own in spent.counted]
        if len(distinct := sorted({*periods})) > MOST_PERIODS:
            kept = periods.index(distinct[-MOST_PERIODS])
            spent.closed, spent.counted = spent.counted[kept - 1], spent.counted[kept:]

    def hold(self, spent: Spent, values: Values, moment: float) -> None:
        """Add an event to its period's summary, unless that has been sent."""
        if not self.has_room(spent, moment):
            return
        period = self._period(moment)
        held = next((own for own in spent.held if self._period(own.time) == period), None)
        if not held:
            held = Held(moment, self._due_time(period), 0, {})
            spent.held = sorted([*spent.held, held], key=lambda own: own.time)[-MOST_PERIODS:]
        self._add(held, values, moment)

    def _add(self, held: Held, values: Values, moment: float) -> None:
        held.events += 1
        is_drawn = secrets.randbelow(held.events) == 0  # Which leaves each event equally likely.
        held.time = moment if is_drawn else held.time
        for name, value in values.items():
            if name in self._limit.summaries:
                self._summarise(held, self._fields[name], value)
            elif is_drawn:
                held.values[name] = _plain(self._fields[name], value)

    def _summarise(self, held: Held, field: Field, value: object) -> None:
        """An event that has no value adds the field's default, or else nothing."""
        if value is None and field.default is None:
            return
        name, summary = field.name, self._limit.summaries[field.name]
        if summary == "last":
            held.values[name] = _plain(field, value)
            return
        new = float(field.filled(read_values(field, [value]))[0])
        old = new if (is_first := held.values.get(name) is None) else read_number(held.values[name])
        if summary == "mean":
            count = held.counts[name] = held.counts.get(name, 0) + 1
            new = old * (1 - 1 / count) + new / count
        elif summary == "sum":
            new = min(max(new + old * (not is_first), -LARGEST_SUM), LARGEST_SUM)
        else:
            new = max(old, new) if summary == "max" else min(old, new)
        held.values[name] = new

    def _period(self, moment: float) -> int:
        return self._limit.periods.number(moment) if self._limit.periods else 0

    def _due_time(self, period: int) -> float:
        """At random within a day of its end, so that devices do not all send at once."""
        periods = self._limit.periods
        assert periods
        delay = secrets.SystemRandom().uniform(0, min(periods.seconds, SECONDS["d"]))
        end, now = periods.start_seconds(period + 1), time.time()
        return delay + (end if now < end else now + min(periods.seconds, BACKLOG_SECONDS))


def _plain(field: Field, value: Any) -> object:
    """As JSON can hold it, and reads the same."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if field.length:
        return read_values(field, [value])[0].tolist()
    if isinstance(value := plain_value(field, value), LISTS):
        return [read_text(plain_value(field, item)) for item in value]
    return read_text(value)
