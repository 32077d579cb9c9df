"""Under send = "at_end", makes one event of each person's period, as a client would have."""

from dataclasses import replace

import numpy as np

from hushstream.operators.arrays import Floats, Ints, Words
from hushstream.operators.contract import Field

from ..decoding.batch import Batch
from ..pipeline.columns import missing
from ..pipeline.limit import LARGEST_SUM, Limit
from ..pipeline.sections import Summary


def summarised(limit: Limit, events: Batch, hashes: Words, seed: int | None) -> Batch:
    """`hashes` tell each event's person and period. The order is that of the events drawn."""
    owners = np.unique(hashes, return_inverse=True)[1]
    shuffled = np.random.default_rng(seed).permutation(events.size)
    drawn = shuffled[np.unique(owners[shuffled], return_index=True)[1]]
    chosen = events.take(drawn)
    summaries = {
        field: _summary(field, values, owners, chosen.columns[field], limit.summaries[field.name])
        for field, values in events.columns.items()
        if field.name in limit.summaries
    }
    return replace(chosen, columns=chosen.columns | summaries).take(np.argsort(drawn))


def _summary(field: Field, values: Floats, owners: Ints, drawn: Floats, kind: Summary) -> Floats:
    """An event that has no value adds the field's default, or else nothing."""
    values = field.filled(values)
    rows = np.flatnonzero(values != "" if field.kind == "label" else ~missing(values))
    rows = rows[np.argsort(owners[rows], kind="stable")]
    answering, starts, counts = np.unique(owners[rows], return_index=True, return_counts=True)
    values, summary = values[rows], drawn.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        if kind == "last":
            summary[answering] = values[starts + counts - 1]
        elif kind == "mean":
            summary[answering] = np.add.reduceat(values / np.repeat(counts, counts), starts)
        elif kind == "sum":
            sums = np.add.reduceat(values.clip(-LARGEST_SUM, LARGEST_SUM), starts)
            summary[answering] = sums.clip(-LARGEST_SUM, LARGEST_SUM)
        else:
            summary[answering] = (np.maximum if kind == "max" else np.minimum).reduceat(
                values, starts
            )
    return summary
