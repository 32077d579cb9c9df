"""Steps a track event by event, in compiled code. This needs a separable region."""

import numpy as np

from ..arrays import Floats
from . import kernels
from .problem import Problem
from .region import Extent
from .track import Changes, Track


class EventStepper:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def advance(self, track: Track, features: Floats, targets: Floats) -> Changes:
        changes = kernels.advance(
            kernels.pointer_to(self.problem.loss.derivatives),
            self.problem.loss.parameter,
            features,
            targets,
            track.mean,
            track.metric,
            self.problem.ridge,
            self.problem.drift(track.mean),
            track.rate,
            track.curvature,
            self._rows(self.problem.region.extent),
            track.lazy,
            track.deepest,
            track.repayment,
            track.owed,
            track.z,
            track.theta,
            track.multipliers,
            track.total,
            track.tallies,
            track.face,
            track.steady,
            track.held,
        )
        track.steps += len(targets)
        return Changes(*changes)

    def finish_stage(self, track: Track) -> None:
        """Every event has been stepped on already."""

    def project(self, z: Floats, metric: Floats, extent: Extent) -> Floats:
        theta, multipliers = np.empty(self.problem.size), np.zeros(len(self.problem.region.rows))
        kernels.project(z, metric, self._rows(extent), multipliers, theta)
        return theta

    def _rows(self, extent: Extent) -> kernels.Rows:
        region = self.problem.region
        return kernels.Rows(
            region.linear, region.absolute, region.quadratic, region.cornered, *extent
        )
