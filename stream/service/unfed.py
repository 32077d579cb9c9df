"""Messages that were polled and are not yet fed, and which of them to feed next."""

from collections import deque
from collections.abc import Mapping

from ..kafka.interface import Messages

MOST_EXTRA_POLLS = 40  # In one assignment. It bounds the messages held, and the wait for them.
BACKLOG = 100  # Messages. A partition with fewer to go is not waited for.


class Unfed:
    """Each partition's queue of messages that were polled and are not yet fed.

    A client gives a backlog a partition at a time. A history of that order would show the end of
    one partition before the start of the next, so partitions can be kept abreast instead.
    """

    def __init__(self) -> None:
        self._queues: dict[int, deque[Messages]] = {}
        self._extra_polls = 0

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, polled: Mapping[int, Messages]) -> None:
        self._extra_polls += bool(self._queues)
        for number, messages in polled.items():
            self._queues.setdefault(number, deque()).append(messages)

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
        queue = self._queues[number]
        messages, rest = queue.popleft().split(most)
        if rest.raw:
            queue.appendleft(rest)
        if not queue:
            del self._queues[number]
        return messages
