"""Parquet, read by batches of rows and only in the columns that are needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hushstream.operators.arrays import SECOND, Floats
from hushstream.operators.contract import Field

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch, Rejection
from ..decoding.formats import ReadValues, scattered
from ..decoding.logical_types import Epoch, meaning_or_none
from ..decoding.texts import Texts
from ..decoding.values import HASHED, read_array, read_tokens
from ..errors import InputError
from ..pipeline.slicing.filtering import marks_beside
from .reader import bounded_size, field_names, missing_columns

TEXTS = (pa.string(), pa.large_string())
BINARY_AS_TEXT = {pa.binary(): pa.string(), pa.large_binary(): pa.string()}


class Parquet:
    """Reads a Parquet file. `constants` are the columns that the names of its folders give."""

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        fields: Sequence[Field],
        constants: Mapping[str, str | None],
        read: ReadValues,
    ) -> None:
        if not stream.seekable():
            raise InputError(f"{name}: Parquet keeps its index at the end, so it cannot be piped")
        self.name, self._read = name, read
        with self._reading():
            self.file = pq.ParquetFile(
                stream,
                pre_buffer=False,
                buffer_size=2**20,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",
            )
        self.row_count: int = self.file.metadata.num_rows
        known = dict(_paths(self.file.schema_arrow))
        known |= {name: [name] for name in self.file.schema_arrow.names}
        self._constants = {key: value for key, value in constants.items() if key not in known}
        if missing := [f for f in field_names(fields) if f not in known and f not in constants]:
            raise missing_columns(name, missing, [*known, *constants])
        self.fields = [*fields, *(mark for mark in marks_beside(fields) if mark.name in known)]
        self.paths = {field.name: known[field.name] for field in self.fields if field.name in known}

    def batches(self, size: int) -> Iterator[Batch]:
        wanted = list(dict.fromkeys(path[0] for path in self.paths.values()))
        size = bounded_size(size, sum(field.length or 1 for field in self.fields))
        for rows in self._rows(size, wanted):
            yield Batch(len(rows), {field: self._column(rows, field) for field in self.fields})

    def messages(self) -> Iterator[bytes | Rejection]:
        encoder = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
        for rows in self._rows(DEFAULT_BATCH_SIZE, None):
            plain = pa.table(list(map(_plain, rows.columns)), rows.schema.names)
            yield from (encoder.encode(row | self._constants) for row in plain.to_pylist())

    def _rows(self, size: int, columns: list[str] | None) -> Iterator[Any]:
        with self._reading():
            yield from self.file.iter_batches(size, columns=columns, use_threads=False)

    def _column(self, rows: Any, field: Field) -> Floats:
        if field.name in self._constants:
            return np.repeat(self._read(field, [self._constants[field.name]]), len(rows), axis=0)
        head, *inner = self.paths[field.name]
        column = pc.struct_field(rows.column(head), inner) if inner else rows.column(head)
        if pa.types.is_string_view(column.type):  # Arrow cannot drop its nulls.
            column = column.cast(pa.large_string())
        if field.length and _holds_numbers(getattr(column.type, "value_type", pa.null())):
            lengths = pc.list_value_length(column).to_numpy(zero_copy_only=False)
            if (lengths == field.length).all():
                entries = column.flatten().to_numpy(zero_copy_only=False)
                return read_array(field, entries.reshape(len(column), field.length))
        if column.null_count:  # Or NumPy would make floats of whole numbers.
            present = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
            return scattered(field, len(rows), [(present, self._values(column.drop_null(), field))])
        return self._values(column, field)

    def _values(self, column: Any, field: Field) -> Floats:
        if pa.types.is_date32(kind := column.type):
            return Epoch("D", is_local=True).read(field, column.cast(pa.int32()).to_numpy())
        if pa.types.is_timestamp(kind) and field.kind == "time":
            return Epoch(kind.unit, not kind.tz).read(field, column.cast(pa.int64()).to_numpy())
        plain = getattr(kind, "value_type", None) if pa.types.is_dictionary(kind) else kind
        if field.kind in HASHED and (plain in TEXTS or pa.types.is_integer(plain)):
            return read_tokens(field, column)
        if plain in TEXTS:
            return self._read(field, Texts(column.cast(plain)))
        if (_holds_numbers(kind) or pa.types.is_boolean(kind)) and field.kind != "time":
            return read_array(field, column.to_numpy(zero_copy_only=False))
        if pa.types.is_timestamp(kind):  # Python's times have no nanoseconds, and end in 9999.
            column = column.cast(pa.timestamp("us", kind.tz), safe=False)
            with suppress(ValueError, OverflowError):
                return self._read(field, column.to_pylist())
            return self._read(field, [meaning_or_none(pa.TimestampScalar.as_py, t) for t in column])
        return self._read(field, _plain(column).to_pylist())

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"{self.name}: pyarrow cannot read this Parquet: {error}") from None
        except (pa.ArrowException, OSError, ValueError):
            raise InputError(f"{self.name}: this Parquet file is cut off or damaged") from None


def _plain(column: Any) -> Any:
    """A column with times and binary as text, and each float32 as the decimal it stands for."""
    if pa.types.is_duration(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False) / SECOND, from_pandas=True)
    texts = column.cast(_replaced(column.type, {pa.float32(): pa.string()}))
    column = texts.cast(_replaced(column.type, {pa.float32(): pa.float64()}))
    with suppress(pa.ArrowInvalid):  # Its binary may be no text.
        return column.cast(_replaced(column.type, BINARY_AS_TEXT))
    return column


def _replaced(kind: Any, types: Mapping[Any, Any]) -> Any:
    """An Arrow type with text for its times, and these other replacements, at any depth."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replaced(field.type, types)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _replaced(kind.item_type, types))
    if pa.types.is_nested(kind):
        return pa.large_list(_replaced(kind.value_type, types))
    return pa.string() if pa.types.is_temporal(kind) else types.get(kind, kind)


def _holds_numbers(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _paths(columns: Any, parents: Sequence[str] = ()) -> Iterator[tuple[str, list[str]]]:
    """The dotted name and the path of each column, nested ones too."""
    for column in columns:
        path = [*parents, column.name]
        yield ".".join(path), path
        if pa.types.is_struct(column.type):
            yield from _paths(column.type, path)
