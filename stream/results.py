"""The results document: one shape for `--json`, `/results` and Python."""

from __future__ import annotations

import json

import msgspec
from msgspec import Struct

from hushstream.operators.findings import Finding

from .errors import InputError


class Result(Finding, frozen=True, kw_only=True):
    """What one method of one estimator has found."""

    operator: str
    group: dict[str, str] = msgspec.field(default_factory=dict)
    window: None = None
    skipped: int
    epsilon: float | None


class Privacy(Struct, frozen=True):
    epsilon_per_event: float
    holds: bool
    """False, for good, once noise was seeded or rows were resampled."""
    exposed: tuple[str, ...]


class Freshness(Struct, frozen=True):
    """A Kafka partition's part in the results: all before `offset`, as of `committed_at`."""

    partition: int
    offset: int
    lost: int
    committed_at: float


class Results(Struct, frozen=True, kw_only=True):
    pipeline: str
    events: int
    rejected: int
    filtered: int = 0
    expired: int = 0
    rejected_by_reason: dict[str, int] = msgspec.field(default_factory=dict)
    unusable_by_field: dict[str, int] = msgspec.field(default_factory=dict)
    unusable_reports: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    privacy: Privacy
    partitions: tuple[Freshness, ...] = ()
    results: tuple[Result, ...]

    @property
    def unused(self) -> int:
        """Events that were rejected, or skipped by the estimator that skipped most."""
        return self.rejected + max((result.skipped for result in self.results), default=0)

    def of(self, operator: str, method: str | None = None) -> Result:
        """An operator's result: that of its first method, unless another is named."""
        for result in self.results:
            if result.operator == operator and method in (None, result.method):
                return result
        raise KeyError(f"{operator}/{method}" if method else operator)

    @classmethod
    def from_json(cls, text: str | bytes) -> Results:
        try:
            return msgspec.convert(json.loads(text), cls)
        except (ValueError, RecursionError):
            raise InputError(
                "not a results document, as `replay --json` and /results give"
            ) from None

    def to_json(self, indent: int = 2) -> str:
        """A negative `indent` gives one line with no spaces."""
        return msgspec.json.format(msgspec.json.encode(self), indent=indent).decode()
