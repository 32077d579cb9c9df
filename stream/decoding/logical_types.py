"""Times and decimals that a format stores as integers or bytes, and its schema explains."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.contract import Field

from .times import EARLIEST, LATEST, from_microseconds, zone_of
from .values import read_array, read_values

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
LONGEST_DECIMAL, LARGEST_SCALE = 64, 1000  # Bytes, and digits.
VARIABLE_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


class Epoch(NamedTuple):
    """A type of time that is a count of a NumPy unit since 1970. A local one has no zone."""

    unit: str
    is_local: bool = False

    def read(self, field: Field, counts: Ints) -> Floats:
        if field.kind in ("number", "yes_no"):
            return read_array(field, counts)
        if self.unit == "ns":  # A float could round the last of a window into the next.
            return self._replace(unit="us").read(field, counts // 1000)
        seconds = 86_400.0 * counts if self.unit == "D" else counts / PER_SECOND[self.unit]
        usable = (seconds > EARLIEST) & (seconds < LATEST)
        moments = counts.astype(np.int64).astype(f"datetime64[{self.unit}]")
        moments[~usable] = np.datetime64("NaT", self.unit)  # type: ignore[call-overload]
        if field.kind != "time":
            return read_values(field, moments.tolist())
        zone = zone_of(field, self.unit == "D") if self.is_local else "UTC"
        return from_microseconds(moments.astype("M8[us]").view(np.int64), zone)


EPOCHS = {
    "date": Epoch("D", is_local=True),
    "timestamp-millis": Epoch("ms"),
    "timestamp-micros": Epoch("us"),
    "timestamp-nanos": Epoch("ns"),
    "local-timestamp-millis": Epoch("ms", is_local=True),
    "local-timestamp-micros": Epoch("us", is_local=True),
    "local-timestamp-nanos": Epoch("ns", is_local=True),
    "org.apache.kafka.connect.data.Date": Epoch("D", is_local=True),
    "org.apache.kafka.connect.data.Timestamp": Epoch("ms"),
    "io.debezium.time.Date": Epoch("D", is_local=True),
    "io.debezium.time.Timestamp": Epoch("ms", is_local=True),
    "io.debezium.time.MicroTimestamp": Epoch("us", is_local=True),
    "io.debezium.time.NanoTimestamp": Epoch("ns", is_local=True),
}
"""The types of time, by the names that Avro, Kafka Connect and Debezium give them."""


def meaning_or_none(meaning: Callable[[Any], Any], value: Any) -> Any:
    try:
        return meaning(value)
    except (ValueError, TypeError, KeyError, OverflowError):
        return None


def read_decimal(unscaled: bytes, scale: int) -> Decimal | None:
    """Read a decimal from two's complement, with the highest byte first."""
    if not 0 < len(unscaled) <= LONGEST_DECIMAL or abs(scale) > LARGEST_SCALE:
        return None
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}")
