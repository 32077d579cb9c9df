"""Opens files one after another, as one stream."""

import dataclasses
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import IO, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from hushstream.operators.contract import Field

from ..decoding.batch import DEFAULT_BATCH_SIZE, IDLE, Batch, Rejection
from ..decoding.debezium import BareTimes
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.messages import MessageDecoder, with_change
from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.sections import InputSection
from ..pipeline.slicing.filtering import CHANGE
from .dates import Dates
from .folders import files_in, partition_values
from .json_lines import JsonLines
from .lines import BUFFER_BYTES
from .reader import FileReader
from .recording import SIGNATURE, Recording

T = TypeVar("T")

STANDARD_INPUT = "-"
# A smaller file is read before more processes could pay off. For events, each loads the scan.
LEAST_PARALLEL_BYTES, LEAST_PARALLEL_REPORT_BYTES = 5 * 10**8, 10**8
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[]{]")
TABLE_SUFFIXES = {".csv", ".tsv"}


class FileSource:
    """Reads files of any format, one after another, as one stream of events."""

    def __init__(
        self,
        pipeline: Pipeline | InputSection,
        files: Sequence[str | PathLike[str]],
        fields: Sequence[Field] = (),
        *,
        privatized: bool = False,
        jobs: int = 1,
    ) -> None:
        """With only a pipeline's settings for input, it needs the `fields`."""
        self.privatized, self.fields, self._jobs = privatized, fields, jobs
        self._envelopes, self._is_abreast = None, False
        if isinstance(pipeline, Pipeline):
            self.fields = fields or pipeline.fields
            self._envelopes = EnvelopeDecoder(pipeline) if privatized else None
            self._is_abreast = pipeline.takes_steps and not fields
        self.settings = pipeline.input if isinstance(pipeline, Pipeline) else pipeline
        if not (isinstance(pipeline, Pipeline) and pipeline.counts_empty_events):
            self.settings = replace(self.settings, empty_rows=self.settings.empty_rows or "ignore")
        self.files = [own for file in files for own in _expanded(fspath(file))]
        # A missing file is better named now than after the others have been read.
        self.sizes = [_size(file) for file in self.files]
        self.total_bytes = sum(self.sizes) if all(self.sizes) else None
        self.bytes_read = self.files_opened = 0

    def batches(self, size: int) -> Iterator[Batch]:
        batches = self._read(lambda reader: self._of_its_kind(reader.batches(size), reader.name))
        return map(_as_inserts, batches) if self.settings.envelope else batches

    def survey(self) -> tuple[float, bool]:
        """About how many events there are, if all files are like the first, and whether that is
        text."""

        def first(reader: FileReader) -> Iterator[tuple[int | None, int]]:
            rows = getattr(reader, "row_count", None)
            yield rows, 0 if rows else next(reader.batches(DEFAULT_BATCH_SIZE), IDLE).size

        rows, read = next(self._read(first))
        part = self.sizes[0] if rows else self.bytes_read
        return (rows or read) * sum(self.sizes) / (part or 1), rows is None

    def partitions(self) -> set[int]:
        """Those of its recordings, which are read an extra time for this. A pipe cannot be."""

        def of(reader: FileReader) -> Iterator[int]:
            return reader.partitions() if isinstance(reader, Recording) else iter([0])

        return set(self._read(of)) if self.total_bytes else set()

    def messages(self) -> Iterator[bytes | Rejection]:
        return self._read(lambda reader: reader.messages())

    def _of_its_kind(self, batches: Iterator[Batch], name: str) -> Iterator[Batch]:
        """Refuse a file that has only reports where raw events are read, or the reverse."""
        has_events = has_strays = False
        for batch in batches:
            yield batch
            has_events, has_strays = has_events or batch.size > 0, has_strays or bool(batch.strays)
        if has_strays and not has_events:
            raise InputError(
                f"{name}: these are events, not reports; drop --privatized"
                if self.privatized
                else f"{name}: these are reports, not events; use --privatized"
            )

    def _read(self, items: Callable[[FileReader], Iterator[T]]) -> Iterator[T]:
        # JSON may leave out a rare flag for a whole file. One that no file has is misspelt.
        optional = {f.name for f in self.fields} - {
            f.name for f in self.fields if f.default is None
        }
        unseen, last = set(optional), None
        for index, file in enumerate(self.files):
            name = "standard input" if file == STANDARD_INPUT else file
            self.files_opened, before = index + 1, sum(self.sizes[:index])
            try:
                with _opened(file) as raw:
                    reader = self._reader(cast(io.BufferedReader, raw), name, optional)
                    for item in items(reader):
                        if self.total_bytes:
                            self.bytes_read = before + raw.tell()
                        yield item
                    if not isinstance(reader, JsonLines):
                        unseen.clear()
                    elif reader.has_events:
                        unseen, last = unseen & reader.decoder.absent, reader
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise InputError(f"{name}: this gzip file is cut off or damaged") from None
            except UnicodeError:
                raise InputError(f"{name}: not {self.settings.encoding} text") from None
            except OSError as error:
                raise InputError(f"{name}: {error.strerror}") from None
        if last:
            last.require_all_but(optional - unseen)

    def _reader(self, raw: io.BufferedReader, name: str, optional: set[str]) -> FileReader:
        opened = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        start, stream = opened.peek(4096), cast(IO[bytes], opened)
        fields, envelope = self.fields, self.settings.envelope
        dates = Dates(name, partial(self._texts, name) if Path(name).is_file() else None)
        read = partial(BareTimes(dates.read).read_checked, name) if envelope else dates.read
        if start.startswith(b"PAR1") and not self.privatized:
            from .parquet import Parquet  # Imports pyarrow.

            return Parquet(stream, name, fields, partition_values(name), read)
        if start.startswith(b"Obj\x01") and not self.privatized:
            from .avro import AvroFile  # Imports numba.

            return AvroFile(stream, name, with_change(fields, envelope), envelope)
        if start.startswith(b"PK\x03\x04"):
            raise InputError(f"{name}: this is a workbook or a zip archive; save it as CSV")
        if start.startswith(SIGNATURE):
            decoders = self._envelopes or partial(MessageDecoder, fields, self.settings)
            return Recording(stream, name, decoders, self._is_abreast)
        suffix = Path(name.lower().removesuffix(".gz")).suffix
        first, *others = start.lstrip(b"\xef\xbb\xbf \t\r\n").split(b"\n", 2)
        has_objects = any(line.startswith(b"{") for line in (first, *others[:1]))
        is_array = bool(ARRAY.match(start))
        if suffix in JSON_SUFFIXES or ((has_objects or is_array) and suffix not in TABLE_SUFFIXES):
            if start.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise InputError(f"{name}: this is UTF-16, and JSON Lines must be UTF-8")
            if b"}\r{" in first:
                raise InputError(f"{name}: its lines end in CR alone; JSON Lines must end in LF")
            if first.strip() == b"{":
                raise InputError(
                    f"{name}: this is one JSON document; write one object on each line"
                )
            decoder = self._envelopes or MessageDecoder(fields, self.settings, read=dates.read)
            least = LEAST_PARALLEL_REPORT_BYTES if self.privatized else LEAST_PARALLEL_BYTES
            is_large = self.sizes[self.files_opened - 1] >= least
            is_shared = is_large and opened is raw and not is_array and os.name == "posix"
            jobs = self._jobs if is_shared else 1
            return JsonLines(stream, name, decoder, is_array, jobs, optional)
        if self.privatized:
            found = "this is not JSON Lines" if start else "the file is empty"
            raise InputError(f"{name}: {found}, and --privatized takes reports from `privatize`")
        from .delimited import CsvFile  # Imports pyarrow.

        return CsvFile(stream, name, fields, self.settings, dates, read if envelope else None)

    def _texts(self, file: str, column: str) -> Iterator[str]:
        """Read one column's texts anew, with the others, which may help to find the header."""
        label = Field(column, "label")
        others = [replace(f, kind="unit", length=None) for f in self.fields if f.name != column]
        source = FileSource(self.settings, [file], [label, *others])
        for batch in source.batches(DEFAULT_BATCH_SIZE):
            yield from batch.columns[label].tolist()


def _opened(file: str) -> AbstractContextManager[IO[bytes]]:
    is_piped = file == STANDARD_INPUT
    return nullcontext(sys.stdin.buffer) if is_piped else Path(file).open("rb", BUFFER_BYTES)


def _expanded(file: str) -> list[str]:
    return files_in(Path(file)) if file != STANDARD_INPUT and Path(file).is_dir() else [file]


def _as_inserts(batch: Batch) -> Batch:
    """Mark rows as inserts, where the file is a table and has no change events."""
    if CHANGE not in batch.columns and any(f.name.startswith("after.") for f in batch.columns):
        raise InputError(
            "[input] envelope does not open change events in CSV or Parquet; "
            'remove it, and learn only new rows with where = { op = ["c", "r"] }'
        )
    return dataclasses.replace(batch, columns={CHANGE: np.zeros(batch.size)} | batch.columns)


def _size(file: str) -> int:
    """A file's size in bytes, or 0 for a pipe."""
    if file == STANDARD_INPUT and sys.stdin is None:
        raise InputError("standard input is closed")
    try:
        return 0 if file == STANDARD_INPUT else Path(file).stat().st_size
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
