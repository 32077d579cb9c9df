"""`hushstream predict`"""

import csv
import logging
import sys
from collections import Counter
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
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add prediction intervals of this level, such as 0.9."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, not CSV.")] = False,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    results = load_document(model, Results.from_json)
    predictor = Predictor(pipeline, results, operator, method, interval)
    names = [name for own in predictor.columns.values() for name in own]
    table, rejects = csv.writer(sys.stdout, lineterminator="\n"), RejectLog()
    rows, blanks = 0, 0
    reasons, firsts = Counter[tuple[str, str]](), dict[tuple[str, str], int]()
    # An empty row gets a line, so that the predictions stand beside the right rows.
    settings = msgspec.structs.replace(
        pipeline.input, empty_rows=pipeline.input.empty_rows or "keep"
    )
    for batch in FileSource(settings, files, predictor.fields).batches(DEFAULT_BATCH_SIZE):
        if not (batch.size or batch.rejections):
            continue
        rejects.observe(batch, 0.0)
        lines, why = predictor.rows(batch)
        if as_json:
            events = [dict(zip(names, line, strict=True)) for line in lines]
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(events))
        else:
            table.writerows(lines if rows else [names, *lines])
        sys.stdout.flush()  # The input may be a slow pipe.
        for row, own in why.items():
            blanks += None in lines[row][:: 3 if interval else 1]
            reasons.update(own.items())
            for pair in own.items():
                firsts.setdefault(pair, rows + row + 1)
        rows += len(lines)
    if blanks:
        log.warning("%s of %s rows lack a prediction", f"{blanks:,}", f"{rows:,}")
    for (name, reason), count in reasons.most_common():
        others = f" and {count - 1:,} more" * (count > 1)
        log.warning("%r has a blank in row %d%s: %s", name, firsts[name, reason], others, reason)
    if blanks == rows:
        raise InputError("no row has all its predictions")
    for name, warnings in predictor.warnings.items():
        for code in sorted(WarningCode):
            if code in warnings and code.status is not Status.SETTLED:
                log.warning("a fit of %r has the warning %s: %s", name, code, code.words)
