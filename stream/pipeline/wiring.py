"""Says what the names in an operator's settings stand for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hushstream.operators.contract import Field, Operator, Settings, Transform
from hushstream.operators.errors import SettingError
from hushstream.operators.privacy.privatizer import PrivatizerSettings


@dataclass(frozen=True)
class ChainWiring:
    reader: str
    all_operators: Mapping[str, Settings]
    earlier: Mapping[str, Operator]
    arrays: Mapping[str, int]

    def source(self, key: str, field: Field) -> Field | Transform:
        source = self.feature(key, field.name)
        if source.labels:
            raise SettingError(
                key, f"{field.name!r} is a vector, which only a feature or a privatizer takes"
            )
        if isinstance(source, Field):
            return field
        if field.default is not None:
            raise SettingError("default", "belongs on the operator that reads the event field")
        return source

    def field(self, key: str, field: Field) -> Field:
        if self.source(key, field) != field:
            raise SettingError(key, f"must be an event field, not the operator {field.name!r}")
        return field

    def epsilon_downstream(self) -> float:
        privatizers = [s for s in self.all_operators.values() if isinstance(s, PrivatizerSettings)]
        reading = [s.epsilon for s in privatizers if s.input in (self.reader, (self.reader,))]
        return min(reading, default=math.inf)

    def feature(self, key: str, name: str) -> Field | Transform:
        if name == self.reader or name not in self.all_operators:
            return Field(name, "number", length=self.arrays.get(name))
        operator = self.earlier.get(name)
        if isinstance(operator, Transform):
            return operator
        fault = "is an estimator, which feeds nothing" if operator else "comes later in the file"
        remedy = "if you mean an event field of that name, rename the operator"
        raise SettingError(key, f"the operator {name!r} {fault}; {remedy}")
