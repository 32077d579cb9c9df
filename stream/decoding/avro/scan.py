"""Steps through Avro records by their schema's nodes. It allocates nothing."""

import numpy as np
from numpy.typing import NDArray

from hushstream.operators.arrays import Ints
from hushstream.operators.optimizers.compiled.compiling import compiled, inlined

RECORD, BLOCKS, UNION, FIXED, BYTES, VARINT = range(6)
"""The kinds of node. BLOCKS is an array or a map."""
ROOT, SKIPPED_VARINT = 0, 1
DEEPEST = 256
STEPS_PER_BYTE = 32  # Items of no size could otherwise be counted out for ever.


@inlined
def _varint(data: NDArray[np.uint8], at: int, end: int) -> tuple[int, int]:
    """The number and the next position, which is past the end if there is no number."""
    bits, shift = np.uint64(0), 0
    while at < end and shift < 64:
        byte, at = data[at], at + 1
        bits |= np.uint64(byte & 127) << np.uint64(shift)
        if byte < 128:
            return np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1)), at  # type: ignore[return-value]
        shift += 7
    return 0, end + 1


@compiled
def scan(
    data: NDArray[np.uint8],
    starts: Ints,
    ends: Ints,
    nodes: Ints,
    children: Ints,
    stack: Ints,
    hits: Ints,
    stops: Ints,
    must_end: bool,
) -> int:
    """Check each record, and note where its wanted values lie.

    A record whose start is negative follows the one before. `stops` gets its end, or -1 if bad.

    A node is its kind, its size, its first child, and whether it is wanted. For each wanted value,
    `hits` gets its node, record, position, and number or length. Returns how many there are.
    """
    count = 0
    for record in range(len(starts)):
        at = starts[record] if starts[record] >= 0 else stops[record - 1]
        end, earlier = ends[record], count
        steps, top = STEPS_PER_BYTE * (end - at + len(nodes)), 1
        stack[0, 0], stack[0, 1] = ROOT, 0
        while top and 0 <= at <= end and steps and top < DEEPEST - 2 and count < hits.shape[1]:
            steps -= 1
            node, left = stack[top - 1, 0], stack[top - 1, 1]
            kind, size, first = nodes[node, 0], nodes[node, 1], nodes[node, 2]
            # A record counts its fields up, and a block its items down.
            if (kind == RECORD and left < size) or (kind == BLOCKS and left):
                stack[top - 1, 1] += 1 if kind == RECORD else -1
                stack[top, 0], stack[top, 1] = children[first + left * (kind == RECORD)], 0
                top += 1
                continue
            number = size
            if kind not in (RECORD, FIXED):
                number, at = _varint(data, at, end)
            is_index = kind == UNION or (kind == VARINT and size > 0)
            if is_index and not 0 <= number < size:
                break
            if kind == UNION:
                stack[top - 1, 0] = children[first + number]
                continue
            if nodes[node, 3]:
                hits[0, count], hits[1, count] = node, record
                hits[2, count], hits[3, count] = at, number
                count += 1
            if kind in (FIXED, BYTES):
                if not 0 <= number <= end - at:
                    break
                at += number
            if kind != BLOCKS or not number:
                top -= 1
                continue
            stack[top - 1, 1] = abs(number)
            if number < 0:  # The block's size in bytes comes first.
                stack[top, 0], stack[top, 1] = SKIPPED_VARINT, 0
                top += 1
        is_good = not top and (at == end if must_end else at <= end)
        stops[record], count = (at, count) if is_good else (-1, earlier)
    return count
