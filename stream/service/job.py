"""What a worker was asked to do."""

from typing import NamedTuple

from ..pipeline import Pipeline
from ..pipeline.sections import KafkaSection


class Job(NamedTuple):
    pipeline: Pipeline
    kafka: KafkaSection
    privatized: bool = False
    seed: int | None = None
    reset: tuple[str, ...] = ()
    accept_loss: bool = False
