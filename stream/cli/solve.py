"""`hushstream solve`"""

import logging
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import typer

from hushstream.operators.advice import Situation
from hushstream.operators.optimizers.batch.solver import Options, Step

from ..decoding.batch import Batch
from ..files import FileSource
from ..monitoring.rejects import RejectLog
from ..offline.solve import Watcher, solve_watched
from ..pipeline import load_pipeline
from .options import PipelinePath
from .output import AsCsv, AsJson, printer, report
from .progress import progress_bar

log = logging.getLogger("hushstream")


def solve(
    pipeline_path: PipelinePath,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="CSV, JSON Lines, Avro or Parquet.")
    ],
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    method: Annotated[
        Literal["auto", "newton", "iterative_sketch", "hessian_sketch", "classical_sketch"],
        typer.Option(help="auto takes the quicker of newton and iterative_sketch."),
    ] = "auto",
    sketch: Annotated[
        Literal["sparse", "hadamard", "gaussian"], typer.Option(help="The kind of sketch.")
    ] = "sparse",
    sketch_size: Annotated[
        int | None,
        typer.Option(metavar="M", min=1, help="Its rows. By default, from the constraints."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="X", help="Stop once a pass changes the fit by less.")
    ] = 1e-9,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Seed the sketches.")] = 0,
) -> None:
    print_out = printer(as_json, as_csv)
    pipeline = load_pipeline(pipeline_path, wide=True)
    options = Options(
        "newton" if method == "auto" else method, sketch, sketch_size, tolerance, seed
    )
    with progress_bar(1000) as show:
        results = solve_watched(pipeline, files, options, method == "auto", _Progress(show))
    report(pipeline, results, print_out, Situation.FILES | Situation.SOLVE)


class _Progress(Watcher):
    def __init__(self, show: Callable[[int, int], None]) -> None:
        self.show, self.rejects, self.batches_seen = show, RejectLog(), 0

    def batches(self, source: FileSource) -> Iterator[Batch]:
        events = 0
        for number, batch in enumerate(super().batches(source), 1):
            if number > self.batches_seen:  # Each rejection is logged once.
                self.rejects.observe(batch, 0.0)
                self.batches_seen = number
            events += batch.size
            self.show(1000 * source.bytes_read // (source.total_bytes or 1), events)
            yield batch

    def stepped(self, operator: str, method: str, number: int, step: Step) -> None:
        method += f" of {step.sketch_size:,} rows" if step.sketch_size else ""
        log.info("%s: pass %d by %s changed the fit by %.1e", operator, number, method, step.change)
