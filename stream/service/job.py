"""What a worker was asked to do."""

from typing import NamedTuple

from ..pipeline import Pipeline
from ..pipeline.sections import KafkaSection


class Job(NamedTuple):
    """The pipeline, the Kafka settings and the options with which a worker was started."""

    pipeline: Pipeline
    kafka: KafkaSection
    privatized: bool = False
    seed: int | None = None
    reset: tuple[str, ...] = ()
    accept_loss: bool = False

    @property
    def reads_schemas(self) -> bool:
        return bool(self.kafka.schema_registry) and not self.privatized
