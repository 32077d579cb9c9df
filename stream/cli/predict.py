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
    rows, blanks, reasons = 0, 0, Counter[tuple[str, str]]()
    for batch in FileSource(pipeline, files, predictor.fields).batches(DEFAULT_BATCH_SIZE):
        if not (batch.size or batch.rejections):
            continue
        rejects.observe(batch, 0.0)
        lines = predictor.rows(batch)
        if as_json:
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))
        else:
            table.writerows([names] * (not rows) + [[*map(line.get, names)] for line in lines])
        sys.stdout.flush()  # The input may be a slow pipe.
        rows += len(lines)
        for line in (line for line in lines if len(line) > len(names)):
            blanks += any(line[name] is None for name in predictor.optimizers)
            reasons.update(line["why"].items())
    if 0 < blanks < rows:
        log.warning("%s of %s rows lack a prediction", f"{blanks:,}", f"{rows:,}")
    for (name, reason), count in reasons.most_common():
        log.warning("%r has a blank in %s: %s", name, f"{count:,} row{'s' * (count > 1)}", reason)
    if blanks == rows:
        raise InputError("no row could be predicted")
    for name, warnings in predictor.warnings.items():
        for code in sorted(WarningCode):
            if code in warnings and code.status is not Status.SETTLED:
                log.warning("a fit of %r has the warning %s: %s", name, code, code.words)
