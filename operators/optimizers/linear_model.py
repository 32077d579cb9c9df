"""Predictions from the findings of a linear model."""

from collections.abc import Sequence

import numpy as np
from msgspec import UNSET

from ..arrays import Floats, side_by_side
from ..contract import Column
from ..findings import Finding
from ..protocols import Predict, Predicts
from .inference.findings import FindingBuilder
from .problem.problem import Problem


def link_mismatch(finding: Finding, link: str) -> str | None:
    """The first release's results name no link."""
    differs = finding.link not in (link, UNSET)
    return "the model and the pipeline differ on the loss" if differs else None


class LinearModel(Predicts):
    """The base of the dense optimizers, which predicts from the coefficients in a finding."""

    problem: Problem
    findings: FindingBuilder
    methods: Sequence[str]

    def summary(self, loss: str) -> str:
        limits = len(self.problem.feasible_set.named)
        constraints = "1 constraint" if limits == 1 else f"{limits or 'no'} constraints"
        return f"{loss} under {constraints}, by {', '.join(self.methods)}"

    def mismatch(self, finding: Finding) -> str | None:
        differing = sorted(finding.estimates.keys() ^ set(self.findings.names))
        differing += ["offset"] * (finding.offset != self.findings.offset)
        if differing:
            return f"the model and the pipeline differ on {differing[0]!r}"
        return link_mismatch(finding, self.findings.link)

    def predictor(self, finding: Finding) -> Predict:
        point = np.append(self.problem.feasible, 0.0)
        values = {name: own.value for name, own in finding.estimates.items()}
        values |= (finding.served and finding.served.coefficients) or {}
        point[self.findings.places] = [values[name] for name in self.findings.names]
        return lambda columns: self.problem.responses(point, self.matrix(columns))

    def matrix(self, columns: Sequence[Column]) -> Floats:
        """From the features and any weight. What else the loss needs is left at 0."""
        given = len(self.features) + (self.problem.extras.weight is not None)
        matrix = side_by_side([column.values for column in columns[:given]])
        lacking = self.problem.size - matrix.shape[1]
        return np.pad(matrix, [(0, 0), (0, lacking)]) if lacking else matrix
