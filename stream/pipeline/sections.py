"""The parts of the pipeline file that are not operators."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Name = Annotated[str, Meta(min_length=1)]


class KafkaSection(Struct, frozen=True):
    topic: Name
    brokers: Name = "localhost:9092"


class InputSection(Struct, frozen=True):
    unprotected: tuple[str, ...] = ()
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
