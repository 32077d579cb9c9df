"""Lays a separable region and a track out in tables, for the compiled kernels."""

from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Floats
from . import kernels as k
from .compiling import pointer_to
from .lanes import from_table, padded, to_table
from .losses.squared import Squared
from .problem import Problem
from .region import Extent, Region
from .track import Steps, Track

_TERMS: WeakKeyDictionary[Region, Floats] = WeakKeyDictionary()


class EventStepper:
    def __init__(self, problem: Problem) -> None:
        self.problem, region, size = problem, problem.region, problem.size
        squared = problem.loss.derivatives is Squared.derivatives  # Which is spared the call.
        self.derivatives = 0 if squared else pointer_to(problem.loss.derivatives).address
        self.fixed = _vectors(region, region.extent, k.EARLIER + 1)
        self.fixed[k.CORNERED, :size], self.fixed[k.RIDGE, :size] = region.cornered, problem.ridge
        self.fixed[k.MEAN, size] = -1.0
        self.rows = _rows(region, region.extent)

    def advance(self, track: Track, features: Floats, targets: Floats, published: Floats) -> Steps:
        problem, size = self.problem, self.problem.size
        vectors = (whole := self.fixed.copy())[:, : size + 1]
        vectors[k.Z], vectors[k.THETA], vectors[k.METRIC] = track.z, track.theta, track.metric
        vectors[k.OWED], vectors[k.TOTAL] = track.owed, track.total
        vectors[k.MEAN, :size], vectors[k.PUBLISHED] = track.mean, published
        if problem.loss.tilt:
            vectors[k.DRIFT] = problem.drift(track.mean)
        changes = k.advance(
            self.derivatives,
            problem.loss.parameter,
            features,
            targets,
            track.rate,
            track.curvature,
            track.repayment,
            track.lazy,
            bool(problem.ridge or problem.loss.tilt),
            table := to_table(whole),
            *self.rows,
            track.multipliers,
            track.deepest,
            track.tallies,
            track.face,
            track.steady,
            track.held,
            predictions := np.empty(len(targets)),
        )
        vectors = from_table(table)[:, : size + 1]
        track.z[:], track.theta[:] = vectors[k.Z if track.lazy else k.THETA], vectors[k.THETA]
        track.owed[:], track.total[:] = vectors[k.OWED], vectors[k.TOTAL]
        track.steps += len(targets)
        predictions += published[-1]
        return Steps(*changes, predictions)

    def finish_stage(self, track: Track) -> None:
        """Every event has been stepped on already."""


def project(
    region: Region, z: Floats, metric: Floats, extent: Extent, multipliers: Floats
) -> Floats:
    """It changes the `multipliers`."""
    vectors = _vectors(region, extent, k.THETA + 1)
    vectors[k.Z, : region.size], vectors[k.METRIC, : region.size] = z, metric
    k.project(table := to_table(vectors), *_rows(region, extent), multipliers)
    return from_table(table)[k.THETA, : region.size]


def _vectors(region: Region, extent: Extent, count: int) -> Floats:
    vectors, size = padded(count, region.size + 1), region.size
    vectors[k.LEAST], vectors[k.MOST] = -np.inf, np.inf
    vectors[k.LEAST, :size], vectors[k.MOST, :size] = extent.least[:size], extent.most[:size]
    return vectors


def _rows(region: Region, extent: Extent) -> tuple[Floats, Floats, np.ndarray]:
    size = region.size
    if region not in _TERMS:
        terms = np.array([region.linear, region.absolute, region.quadratic, region.members])
        whole = padded(len(terms) * len(region.rows), size + 1)
        whole[:, :size] = terms.reshape(-1, size)
        _TERMS[region] = to_table(whole.reshape(len(terms), whole.size // len(terms)))
    return _TERMS[region], np.array([extent.least[size:], extent.most[size:]]), region.curved[size:]
