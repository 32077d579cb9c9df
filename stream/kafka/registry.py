"""Fetches schemas from a registry that has the REST interface of Confluent's."""

import time
from typing import Literal
from urllib.parse import quote

import msgspec
from msgspec import Struct

from ..decoding.formats import Schema, Schemas
from ..pipeline.sections import KafkaSection, RegistrySection
from .http import ask
from .interface import Outage
from .security import password, tls_context

SCHEMA_NOT_FOUND = 40403
UNKNOWN_SECONDS = 5  # An id that it lacks is asked for again after this long.
MOST_KEPT = 1000


class Reference(Struct):
    """A schema's reference to another schema in the registry."""

    name: str
    subject: str
    version: int


class Answer(Struct, rename="camel"):
    """The schema registry's JSON response for one schema."""

    schema: str
    schema_type: Literal["AVRO", "PROTOBUF", "JSON"] = "AVRO"
    references: list[Reference] | None = None


class Registry:
    """A caching client of a schema registry; calling it with an id gives that schema."""

    def __init__(self, section: RegistrySection) -> None:
        self._section, self._name = section, f"the schema registry at {section.url}"
        self._trusted, _ = tls_context(section), section.username and password(section)
        self._known, self._unknown = dict[int, Schema](), dict[int, float]()

    def __call__(self, number: int) -> Schema | None:
        """None only if the registry says that there is no such schema."""
        if schema := self._known.get(number):
            return schema
        if time.monotonic() < self._unknown.get(number, 0):
            return None
        for kept in self._known, self._unknown:
            if len(kept) >= MOST_KEPT:
                kept.clear()
        if number >= 2**31 or not (answer := self._get(f"schemas/ids/{number}")):
            self._unknown[number] = time.monotonic() + UNKNOWN_SECONDS
            return None
        needed = dict[str, str]()
        if answer.schema_type != "JSON":  # JSON is read without its schema.
            self._gather(answer, needed, set())
        self._known[number] = Schema(answer.schema_type, answer.schema, tuple(needed.items()))
        return self._known[number]

    def _gather(self, answer: Answer, needed: dict[str, str], seen: set[str]) -> None:
        for own in answer.references or ():
            if own.name not in seen:
                seen.add(own.name)
                path = f"subjects/{quote(own.subject, safe='')}/versions/{own.version}"
                if not (found := self._get(path)):
                    raise Outage(f"{self._name} lacks {own.name!r}, which a schema refers to")
                self._gather(found, needed, seen)
                needed[own.name] = found.schema

    def _get(self, path: str) -> Answer | None:
        url = f"{self._section.url.rstrip('/')}/{path}?deleted=true"
        answer = self._answer(url)
        is_protobuf = answer and answer.schema_type == "PROTOBUF"
        return self._answer(f"{url}&format=serialized") if is_protobuf else answer

    def _answer(self, url: str) -> Answer | None:
        status, body = ask(self._name, url, self._section, self._trusted)
        if body.get("error_code") == SCHEMA_NOT_FOUND:
            return None
        try:
            return msgspec.convert(body, Answer)
        except ValueError:
            raise Outage(f"{self._name} gave no schema (status {status}); check its url") from None


def schemas_of(kafka: KafkaSection) -> Schemas | None:
    return Registry(kafka.schema_registry) if kafka.schema_registry else None
