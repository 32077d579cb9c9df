"""`hushstream predict`"""

import csv
import logging
import sys
from typing import Annotated

import msgspec
import typer

from hushstream.operators.codes import Status, WarningCode

from ..decoding.batch import DEFAULT_BATCH_SIZE
from ..engine.results import Results
from ..errors import InputError
from ..files import FileSource
from ..monitoring.rejects import RejectLog
from ..offline.predict import Predictor
from ..pipeline import load_pipeline
from .documents import load_document
from .options import Files, PipelinePath

log = logging.getLogger("hushstream")


def predict(
    pipeline_path: PipelinePath,
    files: Files,
    model: Annotated[
        str, typer.Option(metavar="RESULTS", help="A saved results document, or a /model URL.")
    ],
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use only this optimizer.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this method instead of the first.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, not CSV.")] = False,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    predictor = Predictor(pipeline, load_document(model, Results.from_json), operator, method)
    names, table = list(predictor.optimizers), csv.writer(sys.stdout, lineterminator="\n")
    rejects, rows, blanks = RejectLog(), 0, 0
    for batch in FileSource(pipeline, files, predictor.fields).batches(DEFAULT_BATCH_SIZE):
        if not (batch.size or batch.rejections):
            continue
        rejects.observe(batch, 0.0)
        lines = predictor.rows(batch)
        if as_json:
            events = [dict(zip(names, line, strict=True)) for line in lines]
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(events))
        else:
            table.writerows(lines if rows else [names, *lines])
        sys.stdout.flush()  # The input may be a slow pipe.
        rows, blanks = rows + len(lines), blanks + sum(None in line for line in lines)
    if blanks == rows:
        raise InputError("no row had a usable value for every feature")
    if blanks:
        log.warning("%s of %s rows lack a prediction", f"{blanks:,}", f"{rows:,}")
    for name, warnings in predictor.warnings.items():
        for code in sorted(WarningCode):
            if code in warnings and code.status is not Status.SETTLED:
                log.warning("a fit of %r has the warning %s: %s", name, code, code.words)
