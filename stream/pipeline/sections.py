"""The parts of the pipeline file that are not operators."""

from __future__ import annotations

import re
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from ..errors import problem_at

Name = Annotated[str, Meta(min_length=1)]
Topic = Annotated[str, Meta(min_length=1, max_length=249)]
Value = bool | int | float | str
Values = Annotated[tuple[Value, ...], Meta(min_length=1, max_length=4096)]

TIME_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
DAY_ZERO = {"days": datetime(1970, 1, 1), "spreadsheet": datetime(1899, 12, 30)}
TOPIC_CHARACTERS = "a-zA-Z0-9._-"
FILE_KEYS = ("ca_file", "cert_file", "key_file", "password_file")
NEEDS = [
    ("ca_file", "tls"),
    ("cert_file", "tls"),
    ("key_file", "cert_file"),
    ("username", "sasl"),
    ("password_env", "sasl"),
    ("password_file", "sasl"),
    ("token_url", "username"),
    ("scope", "token_url"),
]
MOST_WINDOWS = 10_000
REPLICAS = "replication.factor"
SASL_OF_KEY = {
    "token_url": "OAUTHBEARER",
    "sasl_extensions": "OAUTHBEARER",
    "region": "AWS_MSK_IAM",
}

Url = Annotated[str, Meta(pattern=r"^https?://[^\s@/]+(/\S*)?$")]
Summary = Literal["max", "min", "sum", "mean", "last"]
Partitioner = Literal["murmur2", "crc32"]
TopicKind = Literal["state", "results", "windows", "reports", "rejects", "predictions"]


class Credentials(Struct, frozen=True, kw_only=True):
    """The keys for TLS and logins that both [kafka] and its schema registry take."""

    TABLE: ClassVar[str]
    PASSWORD_VARIABLE: ClassVar[str]

    ca_file: Name | None = None
    cert_file: Name | None = None
    key_file: Name | None = None
    strict_certificates: bool = True
    username: Name | None = None
    password_env: Name | None = None
    password_file: Name | None = None

    def located(self, folder: Path) -> Self:
        if self.password_env and self.password_file:
            raise problem_at(f"{self.TABLE}.password_file", "give only one of it and password_env")
        return replace(self, **{k: str(folder / p) for k in FILE_KEYS if (p := getattr(self, k))})


class RegistrySection(Credentials, frozen=True):
    """The keys of [kafka.schema_registry]."""

    TABLE, PASSWORD_VARIABLE = "kafka.schema_registry", "HUSHSTREAM_REGISTRY_PASSWORD"

    url: Url


class KafkaSection(Credentials, frozen=True):
    """The keys of [kafka]: the topics, and how to reach the brokers."""

    TABLE, PASSWORD_VARIABLE = "kafka", "HUSHSTREAM_KAFKA_PASSWORD"

    topic: Topic
    brokers: Name = "localhost:9092"
    client: Literal["kafka-python", "confluent-kafka"] = "kafka-python"
    partitioner: Partitioner = "murmur2"
    compression: Literal["zstd", "gzip"] = "zstd"
    group: Name | None = None
    state_topic: Topic | None = None
    results_topic: Topic | None = None
    windows_topic: Topic | None = None
    reports_topic: Topic | None = None
    rejects_topic: Topic | None = None
    predictions_topic: Topic | None = None
    commit_seconds: Annotated[float, Meta(ge=0.01, le=60)] = 1.0
    session_timeout_seconds: Annotated[float, Meta(ge=1, le=900)] = 10.0
    tls: bool = False
    sasl: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    token_url: Url | None = None
    scope: Name | None = None
    sasl_extensions: dict[str, str] = field(default_factory=dict)
    region: Name | None = None
    schema_registry: RegistrySection | None = None
    topic_settings: dict[TopicKind, dict[str, Value]] = field(default_factory=dict)

    @property
    def uses_tokens(self) -> bool:
        return self.sasl in ("OAUTHBEARER", "AWS_MSK_IAM")

    def completed(self, pipeline: str, folder: Path) -> KafkaSection:
        """Checked, with the names that follow from the pipeline's, and paths from its folder."""
        legal = re.sub(f"[^{TOPIC_CHARACTERS}]", "-", pipeline)[:200]
        suffix = "" if legal == pipeline else f"-{sha256(pipeline.encode()).hexdigest()[:8]}"
        group = self.group or f"hushstream.{legal}{suffix}"
        state_topic = self.state_topic or f"hushstream.{legal}{suffix}.state"
        registry = self.schema_registry and self.schema_registry.located(folder)
        section = replace(
            self.located(folder), group=group, state_topic=state_topic, schema_registry=registry
        )
        section._check()
        return section

    def _check(self) -> None:
        for key, needed in NEEDS:
            if getattr(self, key) and not getattr(self, needed):
                raise problem_at(f"kafka.{key}", f"needs `{needed}` too")
        for key, sasl in SASL_OF_KEY.items():
            if getattr(self, key) and self.sasl != sasl:
                raise problem_at(f"kafka.{key}", f'needs sasl = "{sasl}"')
        needs = {"AWS_MSK_IAM": ("region", "tls"), "OAUTHBEARER": (), None: ()}
        for needed in needs.get(self.sasl, ("username",)):
            if not getattr(self, needed):
                raise problem_at("kafka.sasl", f"needs `{needed}` too")
        for kind, settings in self.topic_settings.items():
            if type(replicas := settings.get(REPLICAS, 1)) is not int or not 0 < replicas < 100:
                raise problem_at(f"kafka.topic_settings.{kind}", f"{REPLICAS} must be from 1 to 99")
        topics: dict[str, str] = {}
        for key in ("topic", *(f"{kind}_topic" for kind in get_args(TopicKind))):
            if (topic := getattr(self, key)) is None:
                continue
            if not re.fullmatch(f"[{TOPIC_CHARACTERS}]+", topic):
                raise problem_at(f"kafka.{key}", "may hold only a-z, A-Z, 0-9, '.', '_' and '-'")
            if topics.setdefault(topic, key) != key:
                raise problem_at(f"kafka.{key}", f"must differ from {topics[topic]}")


class PrivacySection(Struct, frozen=True):
    """The keys of [privacy]: how much one person may send, and among how many they are shown."""

    reports: Annotated[int, Meta(ge=1, le=1000)] | Literal["unlimited"] | None = None
    period: Name | None = None
    send: Literal["first", "at_end"] | None = None
    summarise: dict[str, Summary] = field(default_factory=dict)
    person: Name | None = None
    epsilon: Annotated[float, Meta(ge=0.01, le=1000)] | None = None
    crowd: Annotated[int, Meta(ge=2, le=10**9)] | None = None
    delta: Annotated[float, Meta(ge=1e-15, le=1e-3)] | None = None


class InputSection(Struct, frozen=True):
    """The keys of [input]: how events are read, filtered, grouped and put in windows."""

    unprotected: tuple[str, ...] = ()
    arrays: dict[str, Annotated[int, Meta(ge=1, le=100_000)]] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    separator: Annotated[str, Meta(min_length=1, max_length=1)] | None = None
    columns: tuple[str, ...] = ()
    empty_rows: Literal["keep", "ignore"] | None = None
    envelope: Literal["debezium"] | None = None
    not_null: tuple[Name, ...] = ()
    ignore_case: bool = False
    where: dict[str, Value | Values] = field(default_factory=dict)
    group_by: tuple[Name, ...] | dict[str, Values] = ()
    max_groups: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    total: bool = False
    compare: dict[str, Value] = field(default_factory=dict)
    min_group_size: Annotated[int, Meta(ge=1)] | None = None
    time: Name | None = None
    time_format: Name | None = None
    window: Name | None = None
    timezone: Name | None = None
    database_timezone: Name | None = None
    grace: Name | None = None
    keep_windows: Annotated[int, Meta(ge=1, le=MOST_WINDOWS)] | None = None
    unit: Name | None = None
    independent: bool = False
    remembered_ids: Annotated[int, Meta(ge=1, le=10**7)] = 10**6
    valid: dict[str, tuple[float, float]] = field(default_factory=dict)
