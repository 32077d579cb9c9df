"""Fetches schemas from a registry that has the REST interface of Confluent's."""

import re
import time
from typing import Literal
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from ..decoding.formats import Schema, SchemaId, Schemas
from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection, RegistrySection
from .http import ask
from .interface import Outage
from .security import password, tls_context

FORBIDDEN, SCHEMA_NOT_FOUND = 403, 40403
LACKS_ACL = -403  # Redpanda's 403 to a login that it accepts, even for an id that it does not have.
ADVICE = {
    FORBIDDEN: "check [kafka.schema_registry] username, its rights and the password",
    LACKS_ACL: "grant Read on its subject, or Describe on the registry to pass ids that it lacks",
}
CONTEXT = re.compile(r":\.[^:]*:")  # A subject begins with its context, except in the default one.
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
    subject: str | None = None


class Withheld(HushstreamError):
    """The error for a schema that may exist, but that the login has no right to read."""

    def __init__(self, key: SchemaId, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Registry:
    """A caching client of a schema registry; calling it with an id gives that schema."""

    def __init__(self, section: RegistrySection, topic: str) -> None:
        self._section, self._name = section, f"the schema registry at {section.url}"
        self._trusted, _ = tls_context(section), section.username and password(section)
        self._subject, self._kept = f"{topic}-value", dict[SchemaId, tuple[Schema | None, float]]()

    def __call__(self, key: SchemaId) -> Schema | None:
        """None only if the registry shows that there is no such schema."""
        schema, until = self._kept.get(key, (None, 0))
        if not schema and time.monotonic() >= until:
            if len(self._kept) >= MOST_KEPT:
                self._kept.clear()
            self._kept[key] = (schema := self._fetch(key)), time.monotonic() + UNKNOWN_SECONDS
        return schema

    def _fetch(self, key: SchemaId) -> Schema | None:
        if isinstance(found := self._find(key), Answer):
            needed = dict[str, str]()
            if found.schema_type != "JSON":  # JSON is read without its schema.
                self._gather(found, needed, set())
            return Schema(found.schema_type, found.schema, tuple(needed.items()))
        if self._is_absent(key, found):
            return None
        if advice := ADVICE.get(found):
            raise Withheld(key, f"{self._name} withholds the schema {key} (403); {advice}")
        raise Outage(f"{self._name} gave no schema (status {found}); check its url")

    def _find(self, key: SchemaId) -> Answer | int:
        """Each context has its own ids, and the subject says which is meant. Some registries then
        search only that subject, which producers need not use."""
        if isinstance(key, str):
            return self._get(f"schemas/guids/{key}")
        if key >= 2**31:
            return SCHEMA_NOT_FOUND
        if isinstance(first := self._get(f"schemas/ids/{key}", subject=self._subject), Answer):
            return first
        found = self._get(f"schemas/ids/{key}")
        return first if first == FORBIDDEN and found == SCHEMA_NOT_FOUND else found

    def _is_absent(self, key: SchemaId, code: int) -> bool:
        if isinstance(key, str) and code == 404:  # It knows no GUIDs, unless the url is wrong.
            return self._get("schemas/types") == 200
        if code != LACKS_ACL:
            return code == SCHEMA_NOT_FOUND
        if (told := self._get(f"schemas/ids/{key}/versions")) != LACKS_ACL:  # It has Describe.
            return told == SCHEMA_NOT_FOUND
        may_read = isinstance(self._get(f"subjects/{self._subject}/versions/latest"), Answer)
        return may_read and self._find(key) == LACKS_ACL  # The right may be a moment old.

    def _gather(self, answer: Answer, needed: dict[str, str], seen: set[str]) -> None:
        for own in answer.references or ():
            if own.name not in seen:
                seen.add(own.name)
                context = not CONTEXT.match(own.subject) and CONTEXT.match(answer.subject or "")
                subject = context[0] + own.subject if context else own.subject
                path = f"subjects/{quote(subject, safe='')}/versions/{own.version}"
                if not isinstance(found := self._get(path), Answer):
                    raise Outage(f"{self._name} lacks or withholds the reference {own.name!r}")
                self._gather(found, needed, seen)
                needed[own.name] = found.schema

    def _get(self, path: str, **query: str) -> Answer | int:
        """The schema at a path, or else SCHEMA_NOT_FOUND, LACKS_ACL or the status."""
        url = f"{self._section.url.rstrip('/')}/{path}?{urlencode({'deleted': 'true'} | query)}"
        status, body = ask(self._name, url, self._section, self._trusted)
        if body.get("schemaType") == "PROTOBUF" and "format" not in query:
            return self._get(path, **query, format="serialized")
        if status == FORBIDDEN and "missing required ACLs" in str(body):
            return LACKS_ACL
        try:
            return msgspec.convert(body, Answer)
        except ValueError:
            return SCHEMA_NOT_FOUND if body.get("error_code") == SCHEMA_NOT_FOUND else status


def schemas_of(kafka: KafkaSection) -> Schemas | None:
    return Registry(kafka.schema_registry, kafka.topic) if kafka.schema_registry else None
