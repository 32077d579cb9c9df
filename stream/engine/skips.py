"""Finds the cause of each event that an estimator skipped for its inputs."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from hushstream.operators.arrays import Bools
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Field

from ..decoding.batch import Batch, Fault
from ..pipeline import Pipeline
from ..pipeline.boundary import fields_behind
from ..pipeline.columns import missing


def unusable_inputs(
    pipeline: Pipeline, name: str, batch: Batch, out_of_range: Mapping[Field, Bools]
) -> Counter[SkipCause]:
    """An event with several faults counts once, under the first that is found."""
    faults: list[tuple[SkipCause, Bools]] = []
    for source in pipeline.estimators[name].inputs:
        if sent := (batch.reports or {}).get(pipeline.names.get(source, "")):  # type: ignore[arg-type]
            faults += [(fault.cause, sent.faults == fault) for fault in Fault]
            continue
        for field in (field for field in fields_behind([source]) if field.default is None):
            faults.append((SkipCause.MISSING, missing(batch.columns[field])))
            if field in out_of_range:
                faults.append((SkipCause.OUT_OF_RANGE, out_of_range[field]))
    counts, counted = Counter[SkipCause](), np.zeros(batch.size, np.bool_)
    for cause, rows in faults:
        counts[cause] += int(np.count_nonzero(rows & ~counted))
        counted |= rows
    return +counts
