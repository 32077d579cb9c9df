"""The privatizer: the one place where a sensitive value becomes a report that may be shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError
from .randomized_response import RandomizedResponse


class PrivatizerSettings(Settings, frozen=True, tag="privatizer"):
    input: str
    epsilon: Annotated[float, Meta(ge=0.01, le=20)]
    mechanism: Literal["randomized_response"] = "randomized_response"
    default: bool | None = None

    def build(self, wiring: Wiring) -> Privatizer:
        default = None if self.default is None else float(self.default)
        source = wiring.source("input", Field(self.input, "yes_no", default=default))
        if isinstance(source, Privatizer):
            raise SettingError("input", f"{self.input!r} is private already")
        return Privatizer(source, RandomizedResponse(self.epsilon))


class Privatizer(Transform):
    def __init__(self, source: Field | Transform, mechanism: RandomizedResponse) -> None:
        self.inputs = (source,)
        self.mechanism = mechanism
        self.epsilon = mechanism.epsilon

    def describe(self) -> str:
        return f"randomized response: flips {self.mechanism.flip_chance:.1%} of answers"

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        (bits,) = columns
        words = context.noise.words(context.first_ordinal, len(bits.values))
        return Column(self.mechanism.privatize(bits.values, words), bits.plan)
