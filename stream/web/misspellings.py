"""Finds the keys of a request's rows that look like misspelt fields."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hushstream.operators.errors import nearest

from ..decoding.batch import Batch
from ..decoding.json_format import parse_leniently
from ..pipeline.columns import missing

MOST_KEYS, LONGEST_KEY = 256, 100  # Comparing names is slow.


def misspellings(
    messages: Sequence[bytes], batch: Batch, known: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """By row, each key that the pipeline does not know, with a field like it that the row lacks."""
    needed = [field.name for field in batch.columns]
    gaps = [own == "" if f.kind == "label" else missing(own) for f, own in batch.columns.items()]
    meant: dict[str, str | None] = dict.fromkeys(known)
    for row in np.flatnonzero(np.any(gaps, axis=0)).tolist():
        event = parse_leniently(messages[row])
        keys = dict.fromkeys(_keys(event, needed) if isinstance(event, dict) else ())
        for key in keys:
            if key not in meant and len(meant) < len(known) + MOST_KEYS and len(key) <= LONGEST_KEY:
                meant[key] = nearest(key, needed)
        if found := {key: name for key in keys if (name := meant.get(key)) and name not in keys}:
            yield row, found


def _keys(event: Mapping[str, Any], needed: Sequence[str], prefix: str = "") -> Iterator[str]:
    """With dots, in the objects that hold needed fields."""
    for key, value in event.items():
        inner = f"{prefix}{key}."
        if isinstance(value, dict) and any(name.startswith(inner) for name in needed):
            yield from _keys(value, needed, inner)
        else:
            yield prefix + key
