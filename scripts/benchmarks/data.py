"""The events that every contestant gets."""

import io
from collections.abc import Iterator
from typing import Any

import fastavro
import msgspec
import numpy as np

from experiments.fleet import CLINIC

FEATURES = [f"x{index}" for index in range(10)]
AVRO_TYPES = {"f": "double", "i": "long", "b": "boolean"}


def regression(events: int, size: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Half of the true coefficients are negative, and the rest exceed any unit ball."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((events, size))
    return x, x @ np.linspace(-1, 1, size) + random.standard_normal(events)


def chain(top: str = "") -> str:
    """The clinic example's operators, over `FEATURES`."""
    head, _, rest = CLINIC.read_text().partition("features = [")
    operators = head[head.index("[operators.") :]
    return f"{top}\n{operators}features = {FEATURES}{rest.partition(']')[2]}"


def columns(events: int) -> dict[str, np.ndarray]:
    (x, y), random = regression(events, len(FEATURES)), np.random.default_rng(1)
    return {
        "hlthf": (random.random(events) < 0.1).astype(int),
        "wait_minutes": random.exponential(20, events).round(2),
        "mdvis": y.round(4),
        **{f"x{index}": column.round(4) for index, column in enumerate(x.T)},
    }


def messages(table: dict[str, np.ndarray]) -> Iterator[bytes]:
    return map(msgspec.json.encode, _events(table))


def avro_messages(table: dict[str, np.ndarray]) -> Iterator[bytes]:
    """Framed for a registry in which their schema has the id 1."""
    schema = fastavro.parse_schema(avro_schema(table))
    for event in _events(table):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, event)
        yield (1).to_bytes(5) + body.getvalue()


def _events(table: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return (dict(zip(table, row, strict=True)) for row in rows)


def avro_schema(table: dict[str, np.ndarray]) -> dict[str, Any]:
    fields = [{"name": name, "type": AVRO_TYPES[own.dtype.kind]} for name, own in table.items()]
    return {"type": "record", "name": "Event", "fields": fields}
