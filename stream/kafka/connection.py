"""What every Kafka client shares: its settings, and plain words for its failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import KafkaError

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection

PATIENCE_MS = 10_000


def client_settings(kafka: KafkaSection) -> dict[str, Any]:
    return {
        "bootstrap_servers": [broker.strip() for broker in kafka.brokers.split(",")],
        "bootstrap_timeout_ms": PATIENCE_MS,
        "client_id": "hushstream",
    }


@contextmanager
def connecting(kafka: KafkaSection) -> Iterator[None]:
    try:
        yield
    except (KafkaError, OSError, ValueError) as error:
        raise HushstreamError(
            f"cannot reach Kafka at {kafka.brokers} ({type(error).__name__}); "
            "check [kafka] brokers or --brokers"
        ) from None


@contextmanager
def talking(kafka: KafkaSection) -> Iterator[None]:
    """The client's own messages may quote records, so only the kind of error is passed on."""
    try:
        yield
    except KafkaError as error:
        problem = (
            f"Kafka at {kafka.brokers} failed on topic {kafka.topic!r}: {type(error).__name__}"
        )
        raise HushstreamError(problem) from None
