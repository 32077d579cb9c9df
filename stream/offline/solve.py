"""The batch solution of a pipeline's optimizers, from several passes over files."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

import msgspec

from hushstream.operators.codes import WarningCode
from hushstream.operators.contract import fields_behind
from hushstream.operators.errors import not_one_of
from hushstream.operators.findings import Finding
from hushstream.operators.optimizers.batch.sketch_sizes import sketching_pays
from hushstream.operators.optimizers.batch.sketches import SKETCHES
from hushstream.operators.optimizers.batch.solver import (
    Method,
    Options,
    Solver,
    Step,
    Unsolved,
)
from hushstream.operators.optimizers.inference.outliers import reference_of
from hushstream.operators.optimizers.inference.pooled_fit import PooledFit
from hushstream.operators.optimizers.methods.newton import Minimum
from hushstream.operators.optimizers.optimizer import Optimizer

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..engine.counts import Counts
from ..engine.results import Privacy, Results
from ..errors import HushstreamError, InputError, PipelineError
from ..files import FileSource
from ..pipeline import Pipeline
from .passes import Passes

log = logging.getLogger("hushstream")

# Of one value in one pass, in multiplications within a matrix product.
PARQUET_COST, TEXT_COST = 400, 5000


class Watcher:
    """Follows the progress of `solve`. This one shows nothing."""

    def batches(self, source: FileSource) -> Iterator[Batch]:
        """One pass over the files."""
        return source.batches(DEFAULT_BATCH_SIZE)

    def stepped(self, operator: str, method: str, number: int, step: Step) -> None: ...


def solve(
    pipeline: Pipeline,
    *files: str | PathLike[str],
    method: Method | Literal["auto"] = "auto",
    sketch: str = "sparse",
    sketch_size: int | None = None,
    tolerance: float = 1e-9,
    seed: int = 0,
) -> Results:
    """The batch fit of each optimizer that reads no report. It raises rather than fall short.

    >>> from hushstream.stream import parse_pipeline
    >>> from hushstream.stream.demo import RAND_ROWS
    >>> pipeline = parse_pipeline('''
    ...     name = "visits"
    ...     [operators.fit]
    ...     type = "optimizer"
    ...     loss = "poisson"
    ...     target = "mdvis"
    ...     features = ["disea"]
    ... ''')
    >>> round(solve(pipeline, RAND_ROWS).of("fit").estimates["disea"].value, 3)
    0.041
    """
    for key, value, known in (
        ("method", method, ("auto", *get_args(Method))),
        ("sketch", sketch, SKETCHES),
    ):
        if value not in known:
            raise PipelineError(str(not_one_of(key, value, known)))
    options = Options(
        "newton" if method == "auto" else method, sketch, sketch_size, tolerance, seed
    )
    return solve_watched(pipeline, [*map(str, files)], options, method == "auto", Watcher())


def solve_watched(
    pipeline: Pipeline, files: list[str], options: Options, auto: bool, watcher: Watcher
) -> Results:
    if options.sketch_size is not None and options.sketch_size < 1:
        raise PipelineError("sketch_size: must be at least 1")
    if options.seed < 0:
        raise PipelineError("seed: must be at least 0")
    if not 1e-12 <= options.tolerance <= 0.1:
        raise PipelineError("tolerance: must be from 1e-12 to 0.1")
    optimizers, results = _solvable(pipeline), []
    for file in files:
        if file == "-" or (
            Path(file).exists() and not (Path(file).is_file() or Path(file).is_dir())
        ):
            name = "standard input" if file == "-" else file
            raise InputError(f"solve reads its input several times; save {name} to a file first")
    sources = [source for optimizer in optimizers.values() for source in optimizer.inputs]
    fields = list(dict.fromkeys([*fields_behind(sources), *pipeline.slicing.fields]))
    read = [*fields, *filter(None, [pipeline.limit.person])]
    source, counts = FileSource(pipeline, files, read), Counts()
    for name, optimizer in optimizers.items():
        own, passes = options, Passes(pipeline, name, optimizer, partial(watcher.batches, source))
        if auto and (options.sketch_size or sketching_pays(optimizer.problem, *_extent(source))):
            own = replace(options, method="iterative_sketch")
        last = None
        try:
            for number, last in enumerate(Solver(optimizer.problem, passes.read, own).steps(), 1):
                watcher.stepped(name, own.method, number, last)
        except Unsolved as error:
            raise HushstreamError(f"{name}: {error}") from None
        results.append(passes.result(_finding(optimizer, own.method, last)))
        counts = passes.counts
    return Results(
        pipeline=pipeline.name,
        events=counts.read,
        rejected=sum(counts.rejected.values()),
        filtered=counts.filtered,
        over_limit=counts.over_limit,
        rejected_by_reason=counts.rejected,
        unusable_by_field=counts.unusable,
        privacy=Privacy(0.0, True, tuple(dict.fromkeys(field.name for field in fields))),
        results=tuple(results),
    )


def _extent(source: FileSource) -> tuple[float, float]:
    """About how many events there are, and what reading a value costs."""
    events, text = source.survey()
    return events, TEXT_COST if text else PARQUET_COST


def _solvable(pipeline: Pipeline) -> dict[str, Optimizer]:
    if pipeline.slicing.divides:
        raise PipelineError("solve takes no group_by or window; pick one slice with [input] where")
    optimizers = {
        name: estimator
        for name, estimator in pipeline.estimators.items()
        if isinstance(estimator, Optimizer) and not estimator.privatizer
    }
    reason = "solve runs no privatizer, since each pass would spend epsilon again"
    if not optimizers:
        raise PipelineError(
            reason if pipeline.privatizers else "the pipeline has no dense optimizer"
        )
    if others := [repr(name) for name in pipeline.estimators if name not in optimizers]:
        log.warning(
            "left out %s: solve fits only optimizers, and runs no privatizer", ", ".join(others)
        )
    for name in (name for name in optimizers if name in pipeline.forgetting):
        raise PipelineError(
            f"operators.{name}.half_life: solve weighs all rows equally; leave it out"
        )
    for name in (name for name, own in optimizers.items() if own.races):
        raise PipelineError(
            f"operators.{name}: solve runs no race; give `l1` and `ridge` one value"
        )
    return optimizers


def _finding(optimizer: Optimizer, method: Method, step: Step | None) -> Finding:
    if step is None:
        return optimizer.findings.nothing(method)
    problem, point, reference = optimizer.problem, step.point, None
    if summary := step.evaluation.summary:
        fit = PooledFit(problem, [summary], minimum=Minimum(point, step.solution))
        reference = reference_of(fit, optimizer.reader.independent)
    active_set = problem.feasible_set.active_set_at(point[:-1])
    found = optimizer.findings.finding(method, step.evaluation.n, point, active_set, reference, [])
    found = msgspec.structs.replace(found, convergence=msgspec.UNSET)
    return found.warned(WarningCode.APPROXIMATE, method in ("hessian_sketch", "classical_sketch"))
