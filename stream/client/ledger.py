"""What a client keeps for one person, as plain data for the application to store."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hushstream.operators.clusters import BUCKETS

from ..errors import InputError

LEDGER_VERSION = 1

Ledger = dict[str, Any]
"""One person's record of spent privacy budget; empty at first."""


class Entries(Struct, omit_defaults=True):
    """A ledger's checked contents: what one person has spent, their cohort and their secret."""

    hushstream_budget: int
    sent: list[float]
    """When the latest reports were made, in seconds since 1970."""
    epsilons: list[tuple[float, Annotated[float, Meta(ge=0)]]] = []
    """Those times again, each with what was spent then. The first release kept none."""
    cohort: Annotated[int, Meta(ge=0, lt=BUCKETS)] | None = None
    secret: Annotated[str, Meta(min_length=32)] | None = None
    """The key of memoized noise."""
    paid: list[str] = []
    """Keyed hashes of the memoized answers that have had their epsilon."""

    @classmethod
    def of(cls, ledger: Ledger) -> "Entries":
        try:
            entries = msgspec.convert(ledger, cls) if ledger != {} else cls(LEDGER_VERSION, [])
        except ValueError:
            raise InputError("the ledger is damaged, so what was spent is unknown") from None
        if entries.hushstream_budget != LEDGER_VERSION:
            raise InputError("the ledger is from a newer hushstream; upgrade it")
        return entries

    def write_to(self, ledger: Ledger) -> None:
        for key in self.__struct_fields__:
            ledger.pop(key, None)
        ledger.update(msgspec.json.decode(msgspec.json.encode(self)))
