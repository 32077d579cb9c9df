"""States as bytes: MessagePack, sealed with the format's version and a checksum."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import cramjam
import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from .errors import SnapshotError

T = TypeVar("T")
Arrays = list[NDArray[Any]]

LARGE_ARRAY = 2**18  # Bytes. One that is larger, and mostly 0, is compressed.
FORMAT_VERSION = 3
"""Each format only adds to the one before. So an older body decodes, and migrations.py then
completes it."""


class Seal(Struct):
    """The outside of every stored value: its format's version, a checksum and the encoded body."""

    hushstream_snapshot: int
    sha256: bytes = b""
    body: bytes = b""


class Label(Struct):
    """A `Seal` without its body, which is quicker to decode."""

    hushstream_snapshot: int
    sha256: bytes = b""


def checksum_of(sealed: bytes) -> bytes:
    """The one that it states, which `unseal` checks."""
    return decode_state(sealed, Label).sha256


def version_of(sealed: bytes) -> int:
    return decode_state(sealed, Label).hushstream_snapshot


def seal(body: Struct, version: int = FORMAT_VERSION) -> bytes:
    encoded = encode_state(body)
    return msgspec.msgpack.encode(Seal(version, hashlib.sha256(encoded).digest(), encoded))


def unseal(sealed: bytes, kind: type[T]) -> T:
    outside = decode_state(sealed, Seal)
    if not 1 <= outside.hushstream_snapshot <= FORMAT_VERSION:
        raise SnapshotError(
            f"the snapshot has format version {outside.hushstream_snapshot}, and this "
            f"hushstream reads up to version {FORMAT_VERSION}; upgrade it"
        )
    if hashlib.sha256(outside.body).digest() != outside.sha256:
        raise SnapshotError("the snapshot is damaged: its checksum does not match")
    return decode_state(outside.body, kind)


def encode_state(state: Struct) -> bytes:
    return msgspec.msgpack.encode(state, enc_hook=_plain)


def decode_state(encoded: bytes | msgspec.Raw, kind: type[T]) -> T:
    return _decoded(encoded, kind, _array)


def arrays_in(state: Struct) -> Arrays:
    """In the order in which they are encoded."""
    found: list[Any] = []
    msgspec.msgpack.encode(state, enc_hook=found.append)
    return [value for value in found if isinstance(value, np.ndarray)]


def encode_changes(state: Struct, earlier: Arrays) -> bytes:
    """The state, but of each array only the entries that differ from its `earlier` self."""
    olds = iter(earlier)

    def plain(value: Any) -> Any:
        old = next(olds, None) if isinstance(value, np.ndarray) else None
        if old is None or (old.shape, old.dtype) != (value.shape, value.dtype):
            return _plain(value)
        places = np.flatnonzero(value.view(bits := f"u{value.itemsize}") != old.view(bits))
        return {"at": _plain(places.astype(np.uint32)), "values": _plain(value.take(places))}

    return msgspec.msgpack.encode(state, enc_hook=plain)


def decode_changes(encoded: msgspec.Raw, kind: type[T], earlier: Arrays) -> T:
    """The inverse of `encode_changes`. The new state takes over the `earlier` arrays."""
    olds = iter(earlier)

    def array(kind: type, plain: Any) -> Any:
        old = next(olds, np.zeros(0))
        if not isinstance(plain, dict):
            return _array(kind, plain)
        old.put(_array(kind, plain["at"]), _array(kind, plain["values"]))
        return old

    return _decoded(encoded, kind, array)


def _decoded(encoded: bytes | msgspec.Raw, kind: type[T], array: Callable[[type, Any], Any]) -> T:
    try:
        return msgspec.msgpack.decode(encoded, type=kind, dec_hook=array)
    except (ValueError, RecursionError):
        raise SnapshotError("the snapshot is cut off, damaged or not a snapshot") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        data = value.tobytes()
        if len(data) > LARGE_ARRAY and np.count_nonzero(value) < value.size / 2:
            return value.dtype.str, value.shape, bytes(cramjam.zstd.compress(data, 1)), "zstd"
        return value.dtype.str, value.shape, data
    return value.item()


def _array(_: type, plain: Any) -> Any:
    dtype, shape, data, *codec = plain
    data = bytes(cramjam.zstd.decompress(data)) if codec else data
    return np.frombuffer(data, dtype).reshape(shape).copy()
