"""Stops a worker that would skip a topic's messages because `--privatized` is wrongly on or off.

A report among raw events, or a raw event among reports, is a stray: it is rejected and counted. But
where most of the topic's latest messages are such, it is the flag that is wrong. That is judged
over the whole topic, so a stray that comes first, or has a partition to itself, stops nothing.
A wrong [input] envelope, or a missing database_timezone, is judged by the same messages.
"""

from heapq import nlargest
from operator import itemgetter

from ..decoding.batch import Batch
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.messages import MessageDecoder, Messages
from ..errors import HushstreamError, InputError
from ..kafka.cluster import Cluster
from ..kafka.interface import Outage
from ..kafka.ranges import read_ranges
from .job import Job

LATEST_MESSAGES = 100


class Strays:
    """Decides whether the messages of the other kind than a worker reads may be skipped."""

    def __init__(
        self, job: Job, cluster: Cluster, decoder: EnvelopeDecoder | MessageDecoder
    ) -> None:
        self._job, self._cluster, self._decoder = job, cluster, decoder
        self._ends: dict[int, int] = {}
        """The topic's, at the last look."""
        self._room = 0
        """How many more strays could follow those, and still be no majority."""
        self._suits_envelope = False

    def check(self, batch: Batch) -> None:
        """Raises before a batch is learned, so none of it is committed."""
        self._check_settings(batch)
        judged = self._ends.get(batch.partition, 0)
        self._room -= sum(offset >= judged for offset in batch.strays)
        if self._room >= 0 or self._job.accept_loss:
            return
        messages = self._latest()
        latest = self._decoder.decode(messages, range(len(messages)), "", "")
        latest = latest if latest.size or latest.strays else batch
        self._room = (latest.size - len(latest.strays)) // 2
        if self._room < 0:
            privatized = self._job.privatized
            found, change = ("raw events", "drop") if privatized else ("clients' reports", "add")
            raise InputError(
                f"most of the latest messages in {self._job.kafka.topic!r} are {found}; "
                f"{change} --privatized to count them, or add --accept-loss to skip them"
            )

    def _check_settings(self, batch: Batch) -> None:
        """When the first events lack some field, and whenever most times need a zone."""
        decoder = self._decoder
        if self._job.accept_loss or not batch.size or not isinstance(decoder, MessageDecoder):
            return
        if (decoder.absent and not self._suits_envelope) or decoder.bare_times.are_usual:
            name = f"the topic {self._job.kafka.topic!r}"
            ends, messages = self._ends, self._latest()
            self._ends = ends  # They were not searched for strays.
            decoder.bare_times.excess = 0
            decoder.decode(messages, range(len(messages)), "", "")
            decoder.bare_times.check(name)
            if decoder.absent:
                decoder.check_envelope(name, messages)
        self._suits_envelope = True

    def _latest(self) -> Messages:
        topic = self._cluster.require(self._job.kafka.topic)
        firsts = self._cluster.beginnings(topic)
        self._ends = dict(enumerate(self._cluster.ends(topic, committed=True)))
        tails = {n: range(firsts[n], end)[-LATEST_MESSAGES:] for n, end in self._ends.items()}
        try:
            found = read_ranges(self._job.kafka, tails, self._job.reads_schemas)
            latest = nlargest(LATEST_MESSAGES, found, key=itemgetter(2, 1))  # Timestamp, offset.
        except HushstreamError as error:
            raise Outage(str(error)) from None
        return [value for *_, value in latest]
