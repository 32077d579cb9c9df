"""The parts of the pipeline file that are not operators."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Name = Annotated[str, Meta(min_length=1)]


class KafkaSection(Struct, frozen=True):
    topic: Name
    brokers: Name = "localhost:9092"


class InputSection(Struct, frozen=True):
    unprotected: tuple[str, ...] = ()
    arrays: dict[str, Annotated[int, Meta(ge=1, le=100_000)]] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
