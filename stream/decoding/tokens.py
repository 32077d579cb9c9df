"""Reads texts as tokens (operators/tokens.py), with no step of Python for an ordinary one."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hushstream.operators.arrays import Bools, Floats, Ints
from hushstream.operators.optimizers.compiled.compiling import compiled
from hushstream.operators.tokens import TOKEN_WIDTH, with_lists

BYTES_PER_FLOAT, LONGEST_NAME, CUT = 6, 24, 0xFF  # Repeated for the sake of numba's cache.
WRITTEN = re.compile(r"(.*)…\x1f([0-9]{1,16})", re.S)  # One that was cut, and its hash.
FILLING = "\0" * LONGEST_NAME  # So that its name is cut again.


def read_tokens(texts: Any, spelling: Callable[[Any], str], ignore_case: bool) -> Floats:
    """Read an Arrow array with no nulls as tokens. `spelling` gives a text's usual spelling."""
    if pa.types.is_signed_integer(texts.type):
        return _whole_numbers(texts.to_numpy().astype(np.int64))
    texts = texts if pa.types.is_large_binary(texts.type) else texts.cast(pa.large_string())
    tokens, is_odd = tokens_of(texts, ignore_case)
    if is_odd.any():
        odd = texts.filter(is_odd).cast(pa.large_binary()).dictionary_encode()
        usual = [spelling(text) for text in odd.dictionary.to_pylist()]
        rows, lists = _spelled_tokens(usual), dict[int, list[str | None]]()
        for at in (at for at, text in enumerate(usual) if text.startswith("[")):
            with suppress(ValueError, RecursionError):
                items = msgspec.json.decode(usual[at])
                lists[at] = [None if type(v) in (dict, list) else spelling(v) for v in items]
        if lists:
            rows, tokens = with_lists(rows, lists, _spelled_tokens), tokens.astype(object)
        tokens[is_odd] = rows[odd.indices.to_numpy()]
    return tokens


def _spelled_tokens(texts: list[str]) -> Floats:
    written = {at: found for at, text in enumerate(texts) if (found := WRITTEN.fullmatch(text))}
    names = [written[at][1] + FILLING if at in written else text for at, text in enumerate(texts)]
    rows, _ = tokens_of(pa.array(names, pa.large_string()), False)
    rows[[*written], 0] = [int(found[2]) for found in written.values()]
    return rows


def _whole_numbers(numbers: Ints) -> Floats:
    """The tokens of the numbers' texts. Arrow's cast to text would slow a sparse fit by a tenth."""
    starts, data = np.empty(len(numbers) + 1, np.int64), np.empty(20 * len(numbers), np.uint8)
    _write_digits(numbers, starts, data)
    starts.flags.writeable = data.flags.writeable = False  # So that one compilation serves.
    tokens = np.zeros((len(numbers), TOKEN_WIDTH))
    _fill(starts, data, False, tokens, np.zeros(len(numbers), np.bool_))
    return tokens


@compiled
def _write_digits(numbers: Ints, starts: Ints, data: NDArray[np.uint8]) -> None:
    at = starts[len(numbers)] = len(data)
    ten = np.uint64(10)
    for row in range(len(numbers) - 1, -1, -1):
        rest = np.uint64(abs(numbers[row]))
        while rest > 0 or at == starts[row + 1]:
            at -= 1
            data[at], rest = 48 + np.int64(rest % ten), rest // ten
        if numbers[row] < 0:
            at -= 1
            data[at] = 45
        starts[row] = at


def tokens_of(texts: Any, ignore_case: bool) -> tuple[Floats, Bools]:
    """Of the texts as they are spelled, and whether each one's usual spelling may differ."""
    tokens, is_odd = np.zeros((len(texts), TOKEN_WIDTH)), np.zeros(len(texts), np.bool_)
    if len(texts):
        _fill(*buffers_of(texts), ignore_case, tokens, is_odd)
    return tokens, is_odd


def buffers_of(texts: Any) -> tuple[Ints, NDArray[np.uint8]]:
    """Where each text starts, and the bytes of all."""
    _, starts, data = texts.buffers()
    starts = np.frombuffer(memoryview(starts).toreadonly(), np.int64)[texts.offset :]
    return starts, np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)


@compiled
def _fill(
    starts: Ints, data: NDArray[np.uint8], ignore_case: bool, tokens: Floats, is_odd: Bools
) -> None:
    """Write each text's token, by FNV-1a, and mark as odd any whose usual spelling may differ."""
    for row in range(len(tokens)):
        first, length = starts[row], starts[row + 1] - starts[row]
        digest, odd, has_upper, has_point = np.uint64(0xCBF29CE484222325), False, False, False
        for at in range(first, first + length):
            byte = data[at]
            digest = (digest ^ np.uint64(byte)) * np.uint64(0x100000001B3)
            odd |= not 32 <= byte < 127
            has_upper |= 65 <= byte <= 90
            has_point |= byte == 46
        if length == 0:
            tokens[row, :] = np.nan
            continue
        head, tail = data[first], data[first + length - 1]
        may_be_true = 4 <= length <= 5 and (head | 32 == 116 or head | 32 == 102)
        odd |= head == 32 or tail == 32 or head == 91 or (has_point and tail == 48)
        is_odd[row] = odd or (has_upper and (ignore_case or may_be_true))
        tokens[row, 0] = np.int64((digest ^ (digest << np.uint64(32))) >> np.uint64(12)) + 1
        for start in range(0, min(length, LONGEST_NAME), BYTES_PER_FLOAT):
            packed = np.int64(0)
            for at in range(start, min(start + BYTES_PER_FLOAT, length)):
                is_cut = at == LONGEST_NAME - 1 and length > LONGEST_NAME
                packed |= (CUT if is_cut else np.int64(data[first + at])) << (8 * (at - start))
            tokens[row, 1 + start // BYTES_PER_FLOAT] = packed
