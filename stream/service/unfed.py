"""Messages that were polled and are not yet fed, and which of them to feed next."""

from collections.abc import Iterable, Mapping

from ..kafka.interface import Messages

MOST_EXTRA_POLLS = 40  # In one assignment. It bounds the messages held, and the wait for them.
MOST_BYTES, MOST_BYTES_IN_GROUPS = 2**24, 2**27
MOST_SECONDS_EACH, MOST_SECONDS = 2, 8  # Of work. A stop waits for one, and a rebalance for all.
MESSAGE_BYTES = 200  # What one costs in memory, beside its value.
BACKLOG = 100  # Messages. A partition with fewer to go is not waited for.


class Unfed:
    """Each partition's queue of messages that were polled and are not yet fed.

    A client gives a backlog a partition at a time. A history of that order would show the end of
    one partition before the start of the next, so partitions can be kept abreast instead.
    """

    def __init__(self) -> None:
        self._queues: dict[int, Messages] = {}
        self._extra_polls = 0
        self.pace = 0.0
        """Messages for each second of processor time, when the last were fed."""

    def __bool__(self) -> bool:
        return bool(self._queues)

    def is_enough(self, has_groups: bool) -> bool:
        """Whether to feed what it holds, before more is polled."""
        counts = [*map(len, self._queues.values())]
        size = MESSAGE_BYTES * sum(counts) + sum(own.bytes for own in self._queues.values())
        return (
            size >= (MOST_BYTES_IN_GROUPS if has_groups else MOST_BYTES)
            or max(counts) >= MOST_SECONDS_EACH * self.pace
            or sum(counts) >= MOST_SECONDS * self.pace
        )

    def add(self, polls: Iterable[Mapping[int, Messages]]) -> None:
        self._extra_polls += bool(self._queues)
        for polled in polls:
            for number, messages in polled.items():
                self._queues[number] = self._queues.get(number, Messages()) + messages

    def next_partition(self, progress: Mapping[int, tuple[int, int]]) -> int | None:
        """The partition least far along, by its events so far and to go; None means poll again."""
        may_wait = self._extra_polls < MOST_EXTRA_POLLS
        shares = {
            number: done / max(done + left, 1)
            for number, (done, left) in progress.items()
            if number in self._queues or (may_wait and left > BACKLOG)
        }
        number = min(shares, key=shares.__getitem__, default=next(iter(self._queues), None))
        return number if number in self._queues else None

    def take(self, number: int, most: int) -> Messages:
        messages, self._queues[number] = self._queues[number].split(most)
        if not self._queues[number]:
            del self._queues[number]
        return messages
