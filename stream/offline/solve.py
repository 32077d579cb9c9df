"""The batch solution of a pipeline's optimizers, from several passes over files."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

import msgspec
import numpy as np

from hushstream.operators.codes import SkipCause, WarningCode
from hushstream.operators.contract import Column
from hushstream.operators.errors import not_one_of
from hushstream.operators.estimators.drift import BlockSums, changes
from hushstream.operators.findings import Change, Finding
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
from hushstream.operators.optimizers.problem.events import Events

from ..decoding.batch import DEFAULT_BATCH_SIZE, EVENT_NUMBER, Batch
from ..engine.counts import Counts
from ..engine.results import Privacy, Result, Results
from ..engine.skips import unusable_inputs
from ..errors import HushstreamError, InputError, PipelineError
from ..files import FileSource
from ..pipeline import Pipeline
from ..pipeline.boundary import fields_behind
from ..pipeline.columns import evaluate, missing, unit_buckets

log = logging.getLogger("hushstream")

# Of one value in one pass, in multiplications within a matrix product.
PARQUET_COST, TEXT_COST = 400, 5000


class Watcher:
    """Is told how `solve` gets on."""

    def reading(self, source: FileSource, batch: Batch, first_pass: bool) -> None: ...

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
    rows = _Rows(pipeline, FileSource(pipeline, files, fields), watcher)
    for name, optimizer in optimizers.items():
        own = options
        if auto and (options.sketch_size or sketching_pays(optimizer.problem, *rows.extent())):
            own = replace(options, method="iterative_sketch")
        last = None
        try:
            for number, last in enumerate(
                Solver(optimizer.problem, rows.of(name, optimizer), own).steps(), 1
            ):
                watcher.stepped(name, own.method, number, last)
        except Unsolved as error:
            raise HushstreamError(f"{name}: {error}") from None
        found = _finding(optimizer, own.method, last).changed(rows.changes(name, optimizer))
        skipped = rows.counts.parsed - rows.counts.filtered - found.n
        results.append(
            Result(
                operator=name,
                skipped=skipped,
                skipped_by_cause=rows.skips(skipped),
                epsilon=None,
                **msgspec.structs.asdict(found),
            )
        )
    counts, rejected = rows.counts, sum(rows.counts.rejected.values())
    return Results(
        pipeline=pipeline.name,
        events=counts.parsed + rejected,
        rejected=rejected,
        filtered=counts.filtered,
        rejected_by_reason=counts.rejected,
        unusable_by_field=counts.unusable,
        privacy=Privacy(0.0, True, tuple(dict.fromkeys(field.name for field in fields))),
        results=tuple(results),
    )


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
    for name in (name for name, optimizer in optimizers.items() if optimizer.problem.forgets):
        raise PipelineError(
            f"operators.{name}.half_life: solve weighs all rows equally; leave it out"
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


class _Rows:
    """Reads the files again and again, and counts their events once."""

    def __init__(self, pipeline: Pipeline, source: FileSource, watcher: Watcher) -> None:
        self.filter, self.source, self.watcher = pipeline.slicing.filter, source, watcher
        self.pipeline, self.counts, self._counted = pipeline, Counts(), 0
        self._skips = Counter[SkipCause]()
        self._block_sums: dict[str, tuple[BlockSums, int]] = {}

    def of(self, name: str, optimizer: Optimizer) -> Callable[[], Iterator[Events]]:
        def read() -> Iterator[Events]:
            self._skips, earlier, block_sums = Counter(), 0, BlockSums.empty()
            tests_drift = name not in self._block_sums and not self.pipeline.input.independent
            clock = self.pipeline.slicing.clock
            for batch in self._batches():
                valid, out_of_range = self.pipeline.valid.applied(batch.columns)
                buckets = unit_buckets(self.pipeline.slicing.unit, valid, earlier, batch.size)
                columns = [evaluate(source, valid) for source in optimizer.inputs]
                gathered = optimizer.gather(
                    [*columns, Column(valid[EVENT_NUMBER]), Column(buckets)]
                )
                events, earlier = Events(*(c.values for c in gathered)), earlier + batch.size
                self._skips += unusable_inputs(self.pipeline, name, batch, out_of_range)
                negative = events.targets < optimizer.problem.loss.least_target
                self._skips[SkipCause.NEGATIVE_COUNT] += int(
                    np.isfinite(events.features[negative]).all(axis=1).sum()
                )
                if (weight := optimizer.problem.extras.weight) is not None:
                    usable = np.isfinite(optimizer.matrix(columns)).all(axis=1)
                    usable &= ~missing(columns[-1].values)
                    self._skips[SkipCause.NEGATIVE_WEIGHT] += int(
                        (events.features[usable, weight] < 0).sum()
                    )
                if tests_drift:
                    block_sums.add(optimizer, gathered, valid[clock.field] if clock else None)
                yield events
            if tests_drift:
                self._block_sums[name] = block_sums, earlier

        return read

    def changes(self, name: str, optimizer: Optimizer) -> list[Change]:
        if name not in self._block_sums:
            return []
        clock = self.pipeline.slicing.clock
        return changes(optimizer, [self._block_sums[name]], clock.zone if clock else UTC)

    def skips(self, skipped: int) -> dict[str, int]:
        """By cause, in the latest pass."""
        return dict(sorted((self._skips + Counter(wild=skipped - self._skips.total())).items()))

    def extent(self) -> tuple[float, float]:
        """About how many events there are, and what reading a value costs."""
        events, text = self.source.survey()
        return events, TEXT_COST if text else PARQUET_COST

    def _batches(self) -> Iterator[Batch]:
        earlier = 0
        for number, read in enumerate(self.source.batches(DEFAULT_BATCH_SIZE), 1):
            batch, earlier = read.numbered(earlier), earlier + read.size + len(read.rejections)
            passing = self.filter.passes(batch.columns)
            wanted = batch if passing is None else batch.only(passing)
            if new := number > self._counted:
                self._counted = number
                self.counts.add(batch, wanted, batch.columns.keys() - set(self.filter.fields))
            self.watcher.reading(self.source, batch, new)
            if wanted.size:
                yield wanted
