"""Brings all partitions to one rule for people's homes, before any of them counts a person.

Workers learn of added partitions at different moments, and meanwhile two could each take itself for
a person's home. So a worker first commits the rule that it means to follow, and reads events only
once every partition has committed the same. By then, all that was counted under the old rule is in
the snapshots that it has read.
"""

from ..engine.people import People
from ..kafka.homes import Homes
from ..state.run_state import RunState
from ..state.snapshots import saved_people
from .committed import Committed, naming_the_state_topic


class Move:
    """One attempt of a worker to agree on the homes, from the snapshots that are committed."""

    def __init__(self, state: RunState, homes: Homes, committed: Committed) -> None:
        self._homes = homes
        self._own = {n: own.people for n, own in state.partitions.items() if own.people}
        with naming_the_state_topic(committed.job):
            found = {n: saved_people(state, committed.snapshot(n), n) for n in committed.numbers}
        self._saved = {number: people for number, people in found.items() if people}
        # Hashes can be compared only under one key.
        first = max([*self._saved.values(), *self._own.values()], key=_has_counted)
        self._salt = first.register.salt

    def propose(self) -> list[int]:
        """Set the worker's own partitions to the rule. Returns those that must commit it."""
        return [n for n, people in self._own.items() if people.move(self._homes, self._salt)]

    def complete(self) -> bool:
        """If all have agreed, let each of its own partitions know the people of the others."""
        registers = {number: people.register for number, people in self._saved.items()}
        agreed = {n for n, own in registers.items() if (own.homes, own.salt) == self._rule}
        if not agreed.issuperset(range(self._homes.partitions)):
            return False
        for number in self._saved.keys() - agreed:  # The topic was made again, with fewer.
            self._saved[number].move(*self._rule)
        everyone = [own for own in (self._saved | self._own).values() if own.register.moved]
        for people in self._own.values():
            people.others = [other for other in everyone if other is not people]
        return True

    @property
    def _rule(self) -> tuple[Homes, bytes]:
        return self._homes, self._salt


def _has_counted(people: People) -> bool:
    return people.register.counted > 0
