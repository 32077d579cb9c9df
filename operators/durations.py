"""Lengths of time, as a pipeline file writes them."""

import re
from typing import NamedTuple

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
EXAMPLES = '"30s", "15m", "6h", "1d" or "1w"'


class Duration(NamedTuple):
    """A whole number of seconds, minutes, hours, days or weeks."""

    number: int
    unit: str

    @property
    def seconds(self) -> int:
        return self.number * SECONDS[self.unit]


def parse_duration(text: str) -> Duration | None:
    """None unless it is like one of the `EXAMPLES`, and above zero."""
    parsed = re.fullmatch(r" *([0-9]{1,9}) *([smhdw]) *", text)
    return Duration(int(parsed[1]), parsed[2]) if parsed and int(parsed[1]) else None
