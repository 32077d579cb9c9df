from statistics import median_low

import numpy as np
import pytest

from hushstream.operators.contract import Column, DriftTest, Field
from hushstream.operators.estimators.drift import (
    FIRST_LENGTH,
    MOST_BLOCKS,
    BlockSums,
    add_to_blocks,
)
from hushstream.operators.estimators.proportion import Proportion

EVENTS = 30_000


def event_by_event(bits, times, test):
    blocks, firsts, length, filled = [], [], FIRST_LENGTH, 0
    for bit, time in zip(bits.tolist(), times.tolist(), strict=True):
        if not filled:
            blocks, firsts = [*blocks, 0], [*firsts, time]
        blocks[-1] += 0 if np.isnan(bit) else complex(1, bit)
        filled = (filled + 1) % length
        if not filled and len(blocks) == MOST_BLOCKS:
            seconds = median_low(firsts[-3:]) - median_low(firsts[:3])
            if length * MOST_BLOCKS >= test.memory or seconds >= test.memory_seconds:
                blocks, firsts = blocks[1:], firsts[1:]
            else:
                blocks = [a + b for a, b in zip(blocks[::2], blocks[1::2], strict=True)]
                firsts, length = firsts[::2], 2 * length
    return [[own.real, own.imag] for own in blocks], firsts, length, filled


@pytest.mark.parametrize("memory", [{}, {"memory": 3000}, {"memory_seconds": 1000}])
@pytest.mark.parametrize("batches", [1, 4, 300])
def test_streams_that_are_added_to_together_have_the_blocks_of_a_plain_loop(memory, batches):
    estimator, random = Proportion(Field("bit", "yes_no"), None), np.random.default_rng(batches)
    estimator.drift_test = DriftTest(2, **memory)
    bits = random.choice([0, 1, np.nan], (2, EVENTS))
    times = 20 * np.sqrt(np.arange(EVENTS)) + random.normal(0, 30, (2, EVENTS))  # It quickens.
    cuts = [np.sort(random.choice(EVENTS - 1, batches - 1, False)) + 1 for _ in bits]
    streams, usable = [BlockSums.empty(), BlockSums.empty()], 0
    for first, second in zip(*(np.split(np.arange(EVENTS), own) for own in cuts), strict=True):
        values, at = (np.append(own[0, first], own[1, second]) for own in (bits, times))
        edges = [0, len(first), len(values)]
        usable += add_to_blocks(estimator, streams, [Column(values)], at, edges)
    assert usable == np.isfinite(bits).sum()
    for own, *events in zip(streams, bits, times, strict=True):
        found = own.blocks.tolist(), own.times.tolist(), own.length, own.filled
        assert found == event_by_event(*events, estimator.drift_test)
