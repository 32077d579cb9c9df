"""Reads a range of each partition of a topic, and ends."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .clients import client
from .interface import PositionLost

GIVE_UP_SECONDS = 30


def read_ranges(
    kafka: KafkaSection, ranges: Mapping[int, range], framed: bool = False
) -> Iterator[tuple[Any, ...]]:
    """Each message's partition, offset, timestamp and value, as `Messages.values` gives it.

    Offsets have gaps, so the end of a range is known by the position and not by a message.
    """
    positions = {number: wanted.start for number, wanted in ranges.items() if wanted}
    with closing(client(kafka).consumer(kafka, kafka.topic)) as consumer:
        consumer.start_at(positions)
        progressed = time.monotonic()
        while positions:
            try:
                polled = consumer.poll(0.2)
            except PositionLost:
                raise HushstreamError("messages were deleted before they could be read") from None
            for number, messages in polled.items():
                parts = zip(
                    messages.parts("offset", "timestamp"), messages.values(framed), strict=True
                )
                yield from ((number, *at, value) for at, value in parts if at[0] in ranges[number])
            moved = {number: max(at, consumer.position(number)) for number, at in positions.items()}
            if moved != positions:
                progressed = time.monotonic()
            elif time.monotonic() - progressed > GIVE_UP_SECONDS:
                raise HushstreamError(f"Kafka at {kafka.brokers} has stopped answering")
            positions = {number: at for number, at in moved.items() if at < ranges[number].stop}
            consumer.pause(moved.keys() - positions.keys())
