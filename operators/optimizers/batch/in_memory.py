"""The exact fit of rows that are all in memory, dense or sparse, at any width.

It takes Newton's steps with a line search. Unlike a pass over files, a product with the rows is
cheap here, so a wide Hessian is never formed (solvers/hessian.py).

Where some features separate the outcomes, the loss has no minimum. Each coefficient then gets a
normal prior, whose standard deviation is one log odds for a usual change of its feature.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy

from ...arrays import Floats
from ..methods.expansion import CANCELLED
from ..problem.losses.quantile import Quantile
from ..problem.problem import Problem, uncentred
from ..problem.smoothing import FIRST_BANDWIDTHS, NARROWING
from ..solvers.hessian import RowHessian
from ..solvers.projected_gradient import minimise_wide
from ..solvers.quadratic_program import Solution, minimise

MOST_STEPS, MOST_HALVINGS, MOST_NARROWINGS = 300, 60, 6
WIDEST_QP = 1000
ROUNDS = 2  # Of the wide solver in each step. The next step goes on from there.
FIRST_DAMPING = 1e-2
ROUNDING = 1e-15


class ExactFit(NamedTuple):
    """The best point, and how it was found."""

    point: Floats
    solution: Solution
    bandwidth: float
    """By which a quantile loss was rounded."""
    is_separated: bool


def solve_in_memory(problem: Problem, rows: Any, targets: Floats, weights: Floats) -> ExactFit:
    """Minimise the weighted mean loss and its penalties. The problem has no extra columns, `rows`
    is an array or a CSR array, and the weights are positive."""
    search, loss = _Search(problem, rows, targets, weights), problem.loss
    if isinstance(loss, Quantile):

        def wanted() -> float:
            return loss.bandwidth(search.predictions() - targets, weights / weights.mean())

        search.bandwidth = FIRST_BANDWIDTHS * wanted()
        for _ in range(MOST_NARROWINGS):
            search.run()
            search.bandwidth = max(least := wanted(), search.bandwidth / NARROWING)
            if search.bandwidth == least:
                break
    solution = None if search.has_separating_column(rows) else search.run()
    if is_separated := solution is None:
        search.restart_with_prior(max(weights.sum(), len(weights)))
        solution = search.run()
    assert solution
    point = uncentred(np.append(search.theta, search.level), search.origin)
    return ExactFit(point, solution._replace(theta=search.theta), search.bandwidth, is_separated)


class _Search:
    """Newton's method on centred rows. `level` is the prediction at their `origin`."""

    theta: Floats
    level: float

    def __init__(self, problem: Problem, rows: Any, targets: Floats, weights: Floats) -> None:
        self.problem, self.targets, self.shares = problem, targets, weights / weights.sum()
        self.present = self.shares @ (rows != 0)
        self.origin = (self.shares @ rows) * problem.intercept
        if not isinstance(rows, np.ndarray):  # Only a column that is mostly there has a high level.
            self.origin *= self.present > 0.5
            ones = scipy.sparse.csr_array(np.ones((len(targets), 1)))
            self.rows = rows - ones @ scipy.sparse.csr_array(self.origin[None])
        else:
            self.rows = rows - self.origin
        whole = RowHessian(self.rows, self.shares, problem.intercept, 0 * self.origin)
        self.variances = whole.diagonal()
        self.rows *= self.variances > CANCELLED * whole.squares
        if not isinstance(rows, np.ndarray):
            self.rows = self.rows.tocsr()
        self.ridge, self.bandwidth = np.full(problem.size, problem.ridge), 1.0
        self.may_run_away = problem.loss.link != "identity" and not (problem.ridge or problem.l1)
        self._start()

    def predictions(self) -> Floats:
        return np.asarray(self.rows @ self.theta + self.level)

    def restart_with_prior(self, events: float) -> None:
        self.ridge = self.variances / np.where(self.present > 0, self.present, 1.0) / events
        self.may_run_away = False
        self._start()

    def has_separating_column(self, rows: Any) -> bool:
        """The usual cause among many rare features, which is far quicker to find than by steps."""
        if not self.may_run_away:
            return False
        limits, (never_up, never_down) = self.problem.feasible_set, self._hurt_by_moves()
        above, below = rows > 0, rows < 0
        rises = (never_up @ above + never_down @ below == 0) & np.isinf(limits.upper)
        falls = (never_down @ above + never_up @ below == 0) & np.isinf(limits.lower)
        return bool(((rises | falls) & (self.present > 0) & ~limits.members.any(axis=0)).any())

    def run(self) -> Solution | None:
        """Move to the minimum, or return None if there is none."""
        problem, shares, width = self.problem, self.shares, self.bandwidth
        loss, hessian, floor = problem.loss, None, None
        damping = 0.0 if loss.quadratic else FIRST_DAMPING
        for _ in range(MOST_STEPS):
            u = self.predictions()
            slopes, curvatures = loss.derivatives(u / width, self.targets / width, loss.parameter)
            if not (hessian and loss.quadratic):
                curvatures = shares * (curvatures + damping) / width
                hessian = RowHessian(self.rows, curvatures, problem.intercept, self.ridge)
            solution, shift = self._step(hessian, shares * slopes)
            step = solution.theta - self.theta
            moves = self.rows @ step + shift
            if self._runs_away(step, moves) or self._runs_away(self.theta, u):
                return None

            before, size = self._objective(self.theta, u)
            floor = 1e-7 * size if floor is None else floor  # For a fit that has no residuals.
            slope = (shares * slopes) @ moves + (self.ridge * self.theta) @ step
            slope += problem.l1 * (abs(solution.theta) - abs(self.theta)).sum()
            if -slope <= ROUNDING * (size + floor):
                self.theta, self.level = solution.theta, self.level + shift
                return solution
            for share in 0.5 ** np.arange(MOST_HALVINGS):
                after, _ = self._objective(self.theta + share * step, u + share * moves)
                if after <= before + 0.1 * share * slope + 100 * ROUNDING * (size + floor):
                    break
            self.theta = solution.theta if share == 1 else self.theta + share * step
            self.level += share * shift
            damping = damping / 16 if share == 1 else damping / share
        return solution._replace(converged=False)

    def _start(self) -> None:
        self.theta, self.level = self.problem.feasible, 0.0
        if self.problem.intercept and self.problem.loss.link == "identity":
            self.level = float(np.median(self.targets))

    def _step(self, hessian: RowHessian, slopes: Floats) -> tuple[Solution, float]:
        """The best coefficients by the quadratic model, and how the level moves with them."""
        limits, l1, theta = self.problem.feasible_set, self.problem.l1, self.theta
        gradient = slopes @ self.rows - hessian.means * slopes.sum() + self.ridge * theta
        if limits.size <= WIDEST_QP or (l1 and limits.rows):
            solution = minimise(limits, hessian.whole, gradient, theta, l1=l1)
        else:
            solution = minimise_wide(limits, hessian, gradient, theta, ROUNDS, l1)
            solution = solution._replace(converged=True)  # `run` judges that, by what it gains.
        shift = -slopes.sum() / hessian.curvatures.sum() - hessian.means @ (solution.theta - theta)
        return solution, float(shift) * self.problem.intercept

    def _objective(self, theta: Floats, u: Floats) -> tuple[float, float]:
        """And the size of its terms, against which rounding is judged."""
        width = self.bandwidth
        losses = width * self.problem.loss.value(u / width, self.targets / width)
        penalty = self.ridge @ theta**2 / 2 + self.problem.l1 * abs(theta).sum()
        return float(self.shares @ losses + penalty), float(self.shares @ abs(losses) + penalty)

    def _hurt_by_moves(self) -> tuple[Floats, Floats]:
        """1 for the rows whose loss grows without end as their predictions rise, and fall."""
        has_no_ceiling = self.problem.loss.link == "log"
        never_up, never_down = (self.targets < 1) | has_no_ceiling, self.targets > 0
        return never_up.astype(np.float64), never_down.astype(np.float64)

    def _runs_away(self, direction: Floats, moves: Floats) -> bool:
        """Whether it could go on this way for ever, helping some rows and hurting none."""
        if not self.may_run_away or (largest := abs(moves).max()) < 0.5:
            return False
        never_up, never_down = self._hurt_by_moves()
        harm = max((never_up * moves).max(), (never_down * -moves).max())
        far = self.theta + 1e6 * direction * (abs(direction) * self.variances**0.5 > 1e-6 * largest)
        return bool(harm <= 1e-9 * largest) and self.problem.feasible_set.contains(far)
