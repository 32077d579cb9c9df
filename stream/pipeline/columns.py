"""Computes an encoder's or a privatizer's column from the events' fields."""

from collections.abc import Mapping

import numpy as np

from hushstream.operators.arrays import Bools, Floats, as_floats
from hushstream.operators.contract import Column, Context, Field, Transform
from hushstream.operators.privacy.noise import Noise

Columns = Mapping[Field, Floats]

PUBLIC = Context(Noise().draws(0, 0), ())  # What feeds no privatizer needs no noise and no plan.


def evaluate(source: Field | Transform, events: Columns, context: Context = PUBLIC) -> Column:
    if isinstance(source, Field):
        return Column(source.filled(events[source]))
    return source.apply([evaluate(part, events, context) for part in source.inputs], context)


def missing(values: Floats) -> Bools:
    lacking: Bools = np.isnan(as_floats(values))
    return lacking if lacking.ndim == 1 else np.asarray(lacking.any(axis=1))


def unusable(field: Field, values: Floats) -> Bools:
    """Where a field of any kind is missing or unreadable, or has a list with such an item."""
    if field.kind == "label":
        return np.asarray(values == "")
    return ~(as_floats(values[:, 0]) > 0) if field.kind == "token" else missing(values)
