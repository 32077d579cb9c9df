"""The gradient encoder: an event's gradient at the published iterate, scaled into a box."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..contract import Column, Context, Plan, PlanShape, Transform, Wiring
from ..domains import Ranges
from ..errors import SettingError
from ..optimizers.problem.losses import Loss
from ..optimizers.settings import OptimizerSettings
from .rows import BoundedRows, RowSettings

LOSSES = ("squared", "huber", "logistic")
GRID, GRID_STEP = range(2**48 + 1), 2.0**-32
ZERO = 2**47


class GradientSettings(RowSettings, frozen=True, tag="gradient"):
    """The keys of a `gradient` operator."""

    def build(self, wiring: Wiring) -> Gradient:
        optimizer = wiring.settings_downstream()
        if not isinstance(optimizer, OptimizerSettings):
            raise SettingError("type", "a gradient must feed a privatizer, and that an optimizer")
        if optimizer.loss not in LOSSES:
            raise SettingError("type", f"its optimizer's loss must be one of {', '.join(LOSSES)}")
        loss = optimizer.named_loss()
        return Gradient(
            self.rows(wiring, loss.target or "number", optimizer.intercept is not False),
            optimizer.loss,
            loss,
        )


class Gradient(Transform):
    """Encodes an event as its loss's gradient at the published iterate, scaled into a box.

    A plan is a round's number and then its iterate, as coefficients of the bounded design, in units
    of `unit` and about the prediction `level`. A report carries the round as its centre.

    The gradient is divided by the most that it can be at that iterate. Clipping it would bias the
    fit, and a weight that varied with the features would move the solution where constraints bind.
    """

    def __init__(self, rows: BoundedRows, loss_name: str, loss: Loss) -> None:
        self.inputs, self.rows, self.loss = rows.inputs, rows, loss
        self.loss_name = loss_name
        self.labels = tuple(f"[{name}]" for name in rows.names)
        self.domain = Ranges(rows.names, -np.ones(len(rows.names)), np.ones(len(rows.names)))
        self.follows = PlanShape(
            range(len(rows.names) + 1, len(rows.names) + 2), GRID, GRID, "optimizer"
        )
        numeric = loss.target == "number"
        self.level = float(rows.middles[-1]) if numeric else 0.0
        self.unit = float(rows.reaches[-1]) if numeric else 1.0

    def describe(self) -> str:
        return "the loss's gradient at the optimizer's iterate, scaled into a box"

    def meaning(self) -> list[object]:
        return [self.loss_name, self.loss.parameter, self.rows.intercept]

    def plan(self, round_number: int, iterate: Floats) -> Plan:
        steps = np.clip(np.round(iterate / GRID_STEP), -ZERO, ZERO).astype(np.int64)
        return round_number, *(steps + ZERO).tolist()

    def bound(self, iterate: Floats) -> float:
        """The steepest slope that the loss can have at this iterate, which is at a corner."""
        size = len(self.rows.features.names)
        middle, reach = iterate[size:].sum(), abs(iterate[:size]).sum()
        targets = np.array([self.rows.lowest[-1], self.rows.highest[-1]])
        return float(abs(self._slopes(middle + np.array([reach, -reach]), targets)).max())

    def manifest(self) -> dict[str, object]:
        delta = {"delta": self.loss.parameter} if self.loss_name == "huber" else {}
        return self.rows.manifest() | {"loss": self.loss_name, **delta}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        iterate = (np.array(context.plan[1:]) - ZERO) * GRID_STEP
        x = self.rows.design(columns[:-1])
        y = np.clip(columns[-1].values, self.rows.lowest[-1], self.rows.highest[-1])
        x *= (self._slopes(x @ iterate, y) / self.bound(iterate))[:, None]
        return Column(x, np.broadcast_to(np.int64(context.plan[0]), len(x)))

    def _slopes(self, predictions: Floats, targets: Floats) -> Floats:
        raw = self.level + self.unit * predictions
        return np.asarray(self.loss.derivatives(raw, targets, self.loss.parameter)[0] / self.unit)
