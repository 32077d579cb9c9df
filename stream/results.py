"""The results document: one shape for `--json`, `/results` and Python."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from hushstream.operators.findings import Finding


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


class Results(Struct, frozen=True, kw_only=True):
    pipeline: str
    events: int
    rejected: int
    filtered: int = 0
    expired: int = 0
    rejected_by_reason: dict[str, int]
    unusable_by_field: dict[str, int]
    privacy: Privacy
    results: tuple[Result, ...]

    def of(self, operator: str, method: str | None = None) -> Result:
        """An operator's result: that of its first method, unless another is named."""
        for result in self.results:
            if result.operator == operator and method in (None, result.method):
                return result
        raise KeyError(f"{operator}/{method}" if method else operator)

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=2).decode()
