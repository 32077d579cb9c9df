"""The exact fit of a table in memory, with its finding, for the scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ..arrays import Floats, Ints
from ..codes import WarningCode
from ..contract import Column
from ..estimators.drift import BlockSums, changes
from ..findings import Finding
from ..optimizers.batch.in_memory import ExactFit, solve_in_memory
from ..optimizers.batch.solver import MOST_FEATURES_WITH_INTERVALS
from ..optimizers.inference.findings import FindingBuilder
from ..optimizers.inference.outliers import reference_of
from ..optimizers.inference.pooled_fit import PooledFit
from ..optimizers.methods.newton import Minimum
from ..optimizers.methods.summary import Summary
from ..optimizers.optimizer import Optimizer
from ..optimizers.problem.constraints import Constraint, Features, L1Ball, L2Ball, Nonnegative
from ..optimizers.problem.events import Events
from ..optimizers.settings import OptimizerSettings, build_problem
from ..schema import convert, plain
from .online import Constraints, OnlineOptimizer, checked
from .refitting import mentioned_features

DENSE_ROWS = 4096  # Of a sparse matrix, at a time.


def fit_exactly(
    names: Sequence[str],
    constraints: Constraints,
    rows: Any,
    targets: Floats,
    weights: Floats | None,
    **keys: Any,
) -> tuple[Floats, Finding]:
    """The coefficients and then the intercept, and the finding. Any weights are positive."""
    settings, limits = convert(plain(keys), OptimizerSettings), checked(constraints)
    point, used = np.zeros(len(names) + 1), _columns_that_matter(names, limits, rows)
    if len(used) < len(names):
        names, rows = [names[column] for column in used.tolist()], rows[:, used]
    features, intercept = Features(dict.fromkeys(names, ())), settings.intercept is not False
    loss, has_l1 = settings.named_loss(), bool(settings.l1)
    problem = settings.varied(build_problem(loss, features, limits, intercept, 0.0, (), has_l1))
    counts = np.ones(len(targets)) if weights is None else weights
    fit = solve_in_memory(problem, rows, targets, counts)
    point[np.append(used, -1)] = fit.point

    if len(names) <= MOST_FEATURES_WITH_INTERVALS:
        keys |= {} if weights is None else {"weight": "weight"}
        own = OnlineOptimizer(names, constraints=limits, methods=["newton"], **keys)
        extras = [] if weights is None else [weights / weights.mean()]
        extras += [np.full(len(targets), fit.bandwidth)] * len(loss.own_columns)
        found = _with_intervals(own._operator, fit, _blocks(rows, extras, targets))
    else:
        active_set = problem.feasible_set.active_set_at(fit.point[:-1])
        builder = FindingBuilder(problem, names)
        found = builder.finding("newton", len(targets), fit.point, active_set, None, [])
    found = found.warned(WarningCode.UNDETERMINED, fit.is_separated)
    found = found.warned(WarningCode.NOT_CONVERGED, not fit.solution.converged)
    return point, replace(found, convergence=UNSET)


def dense_blocks(rows: Any) -> Iterator[tuple[slice, Floats]]:
    """The rows a few thousand at a time, each block with its place."""
    for start in range(0, rows.shape[0], DENSE_ROWS):
        block = rows[place := slice(start, start + DENSE_ROWS)]
        yield place, block if isinstance(block, np.ndarray) else block.toarray()


def _columns_that_matter(names: Sequence[str], limits: Sequence[Constraint], rows: Any) -> Ints:
    """Of a wide table, such as a hashed one, the empty columns whose coefficient must be 0 go."""
    allow_zero = all(c.features or isinstance(c, Nonnegative | L1Ball | L2Ball) for c in limits)
    if len(names) <= MOST_FEATURES_WITH_INTERVALS or not allow_zero:
        return np.arange(len(names))
    matters = np.asarray((rows != 0).sum(axis=0) > 0)
    if mentioned := mentioned_features(limits):
        matters |= [name in mentioned for name in names]
    matters[0] |= not matters.any()
    return np.flatnonzero(matters)


def _blocks(rows: Any, extras: Sequence[Floats], targets: Floats) -> Iterator[Events]:
    for place, block in dense_blocks(rows):
        numbers = place.start + 1.0 + np.arange(len(block))
        features = np.column_stack([block, *(extra[place] for extra in extras)])
        yield Events(features, targets[place], numbers, np.nan * numbers)


def _with_intervals(optimizer: Optimizer, fit: ExactFit, blocks: Iterator[Events]) -> Finding:
    """From one more pass, which also looks for drift and dependence, as `solve` does."""
    problem, summary, block_sums = optimizer.problem, None, BlockSums.empty()
    point = np.insert(fit.point, [-1] * len(problem.extras.columns), 0.0)
    for events in blocks:
        summary = summary or Summary.at(problem.origin_of(events.features), point, moves=False)
        summary.add(problem, events)
        block_sums.add(optimizer, [Column(events.features), Column(events.targets)])
    assert summary
    minimum = Minimum(point, fit.solution._replace(theta=point[:-1]))
    reference = reference_of(PooledFit(problem, [summary], minimum=minimum), False)
    active_set = reference.inference.active_set
    found = optimizer.findings.finding("newton", summary.events, point, active_set, reference, [])
    return found.changed(changes(optimizer, [(block_sums, summary.events)]))
