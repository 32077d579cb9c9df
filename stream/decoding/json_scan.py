"""Steps through JSON objects, and notes where their wanted values lie. It allocates nothing.

It passes only what is plain: strict JSON, with no escape in a key and no wanted key twice. So it
never decides that a message is bad, or why; json_format.py parses all that it does not pass.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushstream.operators.arrays import Bools, Ints
from hushstream.operators.optimizers.compiled.compiling import compiled, inlined

Bytes = NDArray[np.uint8]

ABSENT, CONVERTED, LONG_NUMBER, TEXT, ESCAPED_TEXT, NESTED, BAD = range(7)
"""The kinds of value. CONVERTED is true, false, null or a short number, whose float is noted."""
IN_ARRAY, UNWANTED, ROOT = -1, 0, 1
"""What encloses a value: an array, or else an object, by its state in the trie of keys."""
DEEPEST, MOST_DIGITS = 32, 100
EXACT_DIGITS = 15  # So many are a float exactly, as is their divisor, so the quotient rounds once.
DIVISORS = np.array([[sign * float(10**n) for n in range(EXACT_DIGITS)] for sign in (1, -1)])
QUOTE, BACKSLASH, COMMA, COLON, MINUS, POINT, ZERO, NINE, SPACE = b'"\\,:-.09 '
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY, SMALL_U = b"{}[]u"
TRUE, FALSE, NULL = tuple(b"true"), tuple(b"false"), tuple(b"null")
IS_SPACE, IS_ESCAPE, IS_HEX, IS_EXPONENT, IS_SIGN, IS_OPENING = (
    np.isin(range(256), [*members])
    for members in (b" \t\n\r", b'"\\/bfnrtu', b"0123456789abcdefABCDEF", b"eE", b"-+", b"{[")
)


class Keys(NamedTuple):
    """The wanted keys, as a trie of their bytes and closing quotes. Inner follow outer."""

    following: NDArray[np.int32]
    """The next state, by state and byte."""
    slots: Ints
    """For each state, the row of `Found` for the key that ends there, or -1."""
    refused: Ints
    """For each slot, the first kind of value that makes its message not plain."""


class Found(NamedTuple):
    """What the scan found, with a row for each wanted key and a column for each message."""

    kinds: NDArray[Any]
    starts: NDArray[Any]
    ends: NDArray[Any]
    numbers: NDArray[Any]


@inlined
def _byte(data: Bytes, at: int, end: int) -> Any:
    """Past the end it is 0, which JSON allows nowhere. An unsigned index is quicker."""
    return data[np.uint64(at)] if at < end else np.uint8(0)


@inlined
def _past_spaces(data: Bytes, at: int, end: int) -> int:
    while IS_SPACE[_byte(data, at, end)]:
        at += 1
    return at


@inlined
def _digits(data: Bytes, at: int, end: int, whole: int) -> tuple[int, int]:
    """The position after some digits, and `whole` with them appended."""
    while ZERO <= _byte(data, at, end) <= NINE:
        whole &= 2**59 - 1  # A long number must not overflow, though its value is not used.
        at, whole = at + 1, whole * 10 + (_byte(data, at, end) - ZERO)
    return at, whole


@inlined
def _number(data: Bytes, at: int, end: int) -> tuple[int, int, float]:
    """The position after a number, its kind, and its value if it is short."""
    is_negative = int(_byte(data, at, end) == MINUS)
    first = at + is_negative
    at, whole = _digits(data, first, end, 0)
    count, decimals = at - first, 0
    if count == 0 or (count > 1 and _byte(data, first, end) == ZERO):
        return at, BAD, 0.0
    if _byte(data, at, end) == POINT:
        point = at
        at, whole = _digits(data, point + 1, end, whole)
        decimals = at - point - 1
        if decimals == 0:
            return at, BAD, 0.0
    elif whole == 0:
        is_negative = 0  # -0 is a whole number, which has no sign.
    if IS_EXPONENT[_byte(data, at, end)]:
        exponent = at + 1 + IS_SIGN[_byte(data, at + 1, end)]
        at, _ = _digits(data, exponent, end, 0)
        if not 0 < at - exponent <= 3:
            return at, BAD, 0.0
    elif count + decimals <= EXACT_DIGITS:
        return at, CONVERTED, whole / DIVISORS[is_negative, decimals]
    return at, LONG_NUMBER if count + decimals <= MOST_DIGITS else BAD, np.nan


@inlined
def _text(data: Bytes, at: int, end: int, highest: int) -> tuple[int, int, float]:
    """The position after a string, and its kind."""
    kind, at = TEXT, at + 1
    while _byte(data, at, end) != QUOTE:
        byte = _byte(data, at, end)
        if byte < SPACE or byte > highest:
            return at, BAD, 0.0
        if byte == BACKSLASH:
            kind, at = ESCAPED_TEXT, at + 1
            byte = _byte(data, at, end)
            if not IS_ESCAPE[byte]:
                return at, BAD, 0.0
            for later in range(at + 1, at + 1 + 4 * (byte == SMALL_U)):
                if not IS_HEX[_byte(data, later, end)]:
                    return at, BAD, 0.0
        at += 1
    return at + 1, kind, np.nan


@inlined
def _word(data: Bytes, at: int, end: int, word: Any, number: float) -> tuple[int, int, float]:
    kind = CONVERTED
    for index in range(len(word)):
        if _byte(data, at + index, end) != word[index]:
            kind = BAD
    return at + len(word), kind, number


@inlined
def _value(data: Bytes, at: int, end: int, highest: int) -> tuple[int, int, float]:
    """The position after a value or its opening bracket, its kind, and its number."""
    byte = _byte(data, at, end)
    if byte == QUOTE:
        return _text(data, at, end, highest)
    if byte < COLON:
        return _number(data, at, end)
    if IS_OPENING[byte]:
        return at + 1, NESTED, np.nan
    if byte == TRUE[0]:
        return _word(data, at, end, TRUE, 1.0)
    if byte == FALSE[0]:
        return _word(data, at, end, FALSE, 0.0)
    return _word(data, at, end, NULL, np.nan)


@inlined
def _key(data: Bytes, at: int, end: int, highest: int, keys: Keys, state: int) -> tuple[int, int]:
    """The position after a key and its colon, or the end if it is not plain; and its state."""
    if _byte(data, at, end) != QUOTE:
        return end, UNWANTED
    byte = np.uint8(0)
    while byte != QUOTE:
        at += 1
        byte = _byte(data, at, end)
        if byte < SPACE or byte > highest or byte == BACKSLASH:
            return end, UNWANTED
        state = keys.following[np.uint64(state), byte]
    at = _past_spaces(data, at + 1, end)
    return _past_spaces(data, at + 1, end) if _byte(data, at, end) == COLON else end, state


@compiled
def scan(
    data: Bytes, bounds: Ints, highest: int, keys: Keys, stack: Ints, found: Found, is_plain: Bools
) -> None:
    """Fill in `found` and `is_plain`, which start as zeros. No plain byte is over `highest`."""
    for message in range(len(is_plain)):
        end, state, depth = bounds[message + 1], ROOT, 0
        at = _past_spaces(data, bounds[message], end)
        if _byte(data, at, end) != OPEN_OBJECT:
            continue
        while True:
            start, slot = at, keys.slots[np.uint64(state)]
            at, kind, number = _value(data, start, end, highest)
            if kind == BAD or depth == DEEPEST:
                break
            if slot >= 0:
                if kind >= keys.refused[slot] or found.kinds[slot, message] != ABSENT:
                    break
                found.kinds[slot, message], found.numbers[slot, message] = kind, number
                found.starts[slot, message], found.ends[slot, message] = start, at
            is_first = kind == NESTED
            if is_first:
                stack[depth] = IN_ARRAY if data[start] == OPEN_ARRAY else state
                depth += 1
            at = _past_spaces(data, at, end)
            while depth and _byte(data, at, end) == (
                CLOSE_ARRAY if stack[depth - 1] == IN_ARRAY else CLOSE_OBJECT
            ):
                at, depth, is_first = _past_spaces(data, at + 1, end), depth - 1, False
            if not depth:
                is_plain[message] = at == end
                break
            if not is_first:
                if _byte(data, at, end) != COMMA:
                    break
                at = _past_spaces(data, at + 1, end)
            state = UNWANTED
            if stack[depth - 1] != IN_ARRAY:
                at, state = _key(data, at, end, highest, keys, stack[depth - 1])
