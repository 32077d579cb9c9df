"""Steps a track event by event, in compiled code. This needs a separable region."""

from ..arrays import Floats
from . import kernels
from .problem import Problem
from .track import Changes, Track


class EventStepper:
    def __init__(self, problem: Problem) -> None:
        self.problem, region = problem, problem.region
        self.rows = kernels.Rows(
            region.linear, region.absolute, region.quadratic, region.cornered, *region.extent
        )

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
            self.rows,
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
