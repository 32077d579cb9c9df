"""An ellipsoid: theta' matrix theta <= upper."""

import numpy as np

from ....arrays import unit_scales
from ....errors import SettingError
from ..rows import UPPER, QuadraticForm, Row, SmoothRow
from .constraint import Constraint, Features, Positive


class Quadratic(Constraint, frozen=True, tag="quadratic"):
    """The constraint theta' `matrix` theta <= `upper`, for a positive semidefinite matrix.

    >>> from hushstream.operators import OnlineOptimizer
    >>> rule = Quadratic(matrix=[[2, 1], [1, 2]], upper=6)
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[rule], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, 3])
    >>> optimizer.coefficients().round(3).tolist()
    [1.0, 1.0]
    """

    matrix: tuple[tuple[float, ...], ...]
    upper: Positive

    def parts(self, features: Features) -> list[Row]:
        covered, size = self.covered(features), len(features.names)
        if {len(self.matrix), *map(len, self.matrix)} != {len(covered)}:
            raise SettingError(
                "matrix", f"must be {len(covered)} by {len(covered)}, as the features"
            )
        hessian = np.zeros((size, size))
        hessian[np.ix_(covered, covered)] = np.add(self.matrix, np.transpose(self.matrix))
        diagonal = np.diag(hessian).copy()
        scales = unit_scales(np.abs(diagonal))
        if not hessian.any() or np.linalg.eigvalsh(hessian / np.outer(scales, scales))[0] < -1e-9:
            raise SettingError("matrix", "must be positive semidefinite, or the set is not convex")

        names = {UPPER: self.row_name("quadratic", "<=", self.upper)}
        if np.array_equal(hessian, np.diag(diagonal)):
            return [Row.of(names, upper=self.upper, quadratic=diagonal)]
        return [SmoothRow.of_function(names, self.upper, QuadraticForm(hessian), diagonal > 0)]
