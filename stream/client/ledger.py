"""What a client keeps for one person, as plain data for the application to store."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hushstream.operators.clusters import BUCKETS

from ..errors import InputError

LEDGER_VERSION = 1
MEMOIZED = ("secret", "paid")  # Old keys, from which a person's answers could be worked out.

Ledger = dict[str, Any]
"""One person's record of spent privacy budget; empty at first."""


class Held(Struct, omit_defaults=True):
    """What a person's events of one period come to so far, under send = "at_end"."""

    time: float
    """Of the event that is drawn."""
    due: float
    events: Annotated[int, Meta(ge=0)]
    values: dict[str, Any]
    counts: dict[str, int] = {}
    """For each mean, of how many values it is."""


class Spent(Struct, omit_defaults=True):
    """What one person has used of one pipeline's limit."""

    counted: list[float] = []
    """The times of the events that were reported in the latest periods."""
    closed: float | None = None
    """The last such time that was dropped. Its period and all earlier ones count as spent."""
    held: list[Held] = []


class Entries(Struct, omit_defaults=True):
    """A ledger's checked contents: what one person has spent, and what waits to be sent."""

    hushstream_budget: int
    sent: list[float]
    """When the reports that a `Budget` counts were made, in seconds since 1970."""
    epsilons: list[tuple[float, Annotated[float, Meta(ge=0)]]] = []
    """Those times again, each with what was spent then. The first release kept none."""
    cohort: Annotated[int, Meta(ge=0, lt=BUCKETS)] | None = None
    limits: dict[str, Spent] = {}
    """By the pipeline's name."""

    @classmethod
    def of(cls, ledger: Ledger) -> "Entries":
        try:
            entries = msgspec.convert(ledger, cls) if ledger != {} else cls(LEDGER_VERSION, [])
        except ValueError:
            raise InputError("the ledger is damaged, so what was spent is unknown") from None
        if entries.hushstream_budget != LEDGER_VERSION:
            raise InputError("the ledger is from a newer hushstream; upgrade it")
        return entries

    def under(self, pipeline: str, ledger: Ledger) -> Spent:
        """Of that pipeline's limit. Reports from before there were limits count too."""
        earlier = [] if self.limits else [*self.sent] or [0.0] * ("secret" in ledger)
        return self.limits.setdefault(pipeline, Spent(earlier))

    def write_to(self, ledger: Ledger) -> None:
        for key in (*self.__struct_fields__, *MEMOIZED):
            ledger.pop(key, None)
        ledger.update(msgspec.json.decode(msgspec.json.encode(self)))
