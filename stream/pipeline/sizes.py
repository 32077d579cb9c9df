"""Bounds on the bytes that a pipeline's state and events take."""

from hushstream.operators.clusters import BUCKETS
from hushstream.operators.contract import Field
from hushstream.operators.estimators.drift import most_block_sums_bytes

from .chain import Pipeline

BYTES_PER_REPORT = 8  # Under [privacy] person, for each that was counted.
FEWEST_BITS, MOST_BITS = 2**8, 2**16


def headcount_bits(pipeline: Pipeline) -> int:
    """Of a map that counts a group's people: enough for few to share a bit, too few to name one."""
    if not (fewest := pipeline.input.min_group_size):
        return 0
    return min(max(FEWEST_BITS, 1 << (4 * fewest - 1).bit_length()), MOST_BITS)


def most_record_bytes(pipeline: Pipeline) -> list[int]:
    """For each estimator, in one group and window of one partition."""
    buckets = BUCKETS if pipeline.has_cohorts else 0
    headcounts = 2 * headcount_bits(pipeline) // 8 if buckets or pipeline.limit.person else 0
    return [
        e.most_state_bytes()
        + most_block_sums_bytes(e.drift_test)
        + 8 * buckets * e.drift_test.size
        + headcounts
        for e in pipeline.estimators.values()
    ]


def event_bytes(pipeline: Pipeline) -> int:
    """Of all the estimators' inputs."""
    sources = (source for e in pipeline.estimators.values() for source in e.inputs)
    return 8 * sum(s.row_length or 1 if isinstance(s, Field) else s.width for s in sources)
