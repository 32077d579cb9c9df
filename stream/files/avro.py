"""An Avro container file: a header with the schema, and then compressed blocks of records."""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import cramjam
import numpy as np

from hushstream.operators.contract import Field

from ..decoding.avro.format import AvroFormat
from ..decoding.avro.layout import Layout
from ..decoding.batch import Batch, Rejection
from ..decoding.debezium import AFTER, check_envelope, envelope_fields
from ..decoding.formats import Schema, field_paths
from ..errors import InputError
from .reader import bounded_size, field_names, missing_columns

SIGNATURE_BYTES, SYNC_BYTES = 4, 16
LARGEST_BLOCK = 2**27
BAD_COMPRESSION = OSError, zlib.error, lzma.LZMAError, cramjam.DecompressionError
BYTES_AT_ONCE = 2**20  # Blocks are usually small, and are read together.


def _inflate(make: Callable[[], Any], block: bytes) -> bytes:
    return bytes(make().decompress(block, LARGEST_BLOCK))


def _into_buffer(decompress: Callable[[Any, Any], int], block: bytes) -> bytes:
    buffer = np.empty(LARGEST_BLOCK, np.uint8)  # Its pages cost nothing until they are written.
    return buffer[: decompress(block, buffer)].tobytes()


def _unsnap(block: bytes) -> bytes:
    data = _into_buffer(cramjam.snappy.decompress_raw_into, block[:-4])
    if zlib.crc32(data) != int.from_bytes(block[-4:]):
        raise ValueError
    return data


CODECS: dict[bytes, Callable[[bytes], bytes]] = {
    b"null": bytes,
    b"deflate": partial(_inflate, partial(zlib.decompressobj, -15)),
    b"bzip2": partial(_inflate, bz2.BZ2Decompressor),
    b"xz": partial(_inflate, lzma.LZMADecompressor),
    b"snappy": _unsnap,
    b"zstandard": partial(_into_buffer, cramjam.zstd.decompress_into),
}


class AvroFile:
    """Reads an Avro container file."""

    def __init__(
        self, stream: IO[bytes], name: str, fields: Sequence[Field], envelope: str | None
    ) -> None:
        self.name, self._stream, metadata = name, stream, dict[bytes, bytes]()
        with self._reading():
            self._take(SIGNATURE_BYTES)
            while count := self._number():
                _ = count < 0 and self._number()
                metadata |= {self._bytes(): self._bytes() for _ in range(abs(count))}
            self._sync, paths = self._take(SYNC_BYTES), field_paths(fields, envelope)
            schema = Schema("AVRO", metadata[b"avro.schema"].decode())
            self._format = AvroFormat(paths, schema)
            if (codec := metadata.get(b"avro.codec", b"null")) not in CODECS:
                raise InputError(f"its codec must be one of {b', '.join(CODECS).decode()}")
        self._decompress, self._width = CODECS[codec], sum(f.length or 1 for f in fields)
        if missing := [field for field in field_names(fields) if field not in self._format.found]:
            leaves = Layout(field_paths(envelope_fields(missing)), schema).leaves
            is_text = any(leaf.type["type"] == "string" for leaf in leaves[AFTER])
            check_envelope(name, envelope, [f.name for f in leaves if leaves[f]], is_text)
            raise missing_columns(name, missing, self._format.names)

    def batches(self, size: int) -> Iterator[Batch]:
        size = bounded_size(size, self._width)
        with self._reading():
            for data, count in self._blocks(size):
                yield from map(Batch.of, self._format.read_records(data, count, size))

    def messages(self) -> Iterator[bytes | Rejection]:
        raise InputError(f"{self.name}: `produce` takes CSV, JSON and Parquet, but not Avro")

    def _blocks(self, size: int) -> Iterator[tuple[bytes, int]]:
        """Joined up to what `read_records` takes at once, so that no short batch is left."""
        parts, held, count = list[bytes](), 0, 0
        while first := self._stream.read(1):
            records = self._number(first)
            block = self._decompress(self._bytes())
            if self._take(SYNC_BYTES) != self._sync or not 0 <= records <= len(block):
                raise ValueError
            if held + len(block) > 2 * BYTES_AT_ONCE or count + records > size:
                yield b"".join(parts), count
                parts, held, count = [], 0, 0
            parts.append(block)
            held, count = held + len(block), count + records
        yield b"".join(parts), count

    def _bytes(self) -> bytes:
        return self._take(self._number())

    def _number(self, first: bytes = b"") -> int:
        """A zigzag varint, of which the `first` byte may have been read."""
        bits = 0
        for shift in range(0, 64, 7):
            (byte,), first = first or self._take(1), b""
            bits |= (byte & 127) << shift
            if byte < 128:
                return (bits >> 1) ^ -(bits & 1)
        raise ValueError

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= LARGEST_BLOCK or len(data := self._stream.read(count)) < count:
            raise ValueError
        return data

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except (ValueError, KeyError, *BAD_COMPRESSION):
            problem = "this Avro file is cut off or damaged, or has a block of over 128 MB"
            raise InputError(f"{self.name}: {problem}") from None
