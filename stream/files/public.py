"""Reads a public file that a pipeline names, such as a sample of covariates."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from hushstream.operators.contract import Column, Field, PublicFile, Transform, fields_behind
from hushstream.operators.errors import SettingError

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.columns import evaluate
from ..pipeline.sections import InputSection
from .source import FileSource

log = logging.getLogger("hushstream")

MOST_ROWS = 100_000  # Every reading of the results goes through them all.


def load_public_files(pipeline: Pipeline) -> None:
    def read(file: PublicFile) -> list[Column]:
        try:
            return _read(file.path, file.sources, pipeline.input)
        except InputError as error:
            raise SettingError(file.key, str(error)) from None

    pipeline.load_files(read)


def _read(path: Path, sources: Sequence[Field | Transform], settings: InputSection) -> list[Column]:
    """Read a public file, which has its own header but is otherwise saved as the events are."""
    source = FileSource(
        replace(settings, columns=(), empty_rows=None), [path], fields_behind(sources)
    )
    batches, rows = [], 0
    for batch in source.batches(DEFAULT_BATCH_SIZE):
        if batch.rejections:
            first = batch.rejections[0]
            raise InputError(f"{path}, {first.unit} {first.position}: {first.reason}")
        batches.append(batch.take(slice(MOST_ROWS - rows)))
        if (rows := rows + batch.size) > MOST_ROWS:
            log.warning(
                "only the first %s rows of %s are used; if it is sorted, give a random sample",
                f"{MOST_ROWS:,}",
                path,
            )
            break
    if not rows:
        raise InputError(f"{path} has no rows")
    columns = Batch.join(batches).columns
    return [evaluate(part, columns) for part in sources]
