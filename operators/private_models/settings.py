"""The `optimizer` of a pipeline file, which may read private gradients in place of events."""

from __future__ import annotations

from dataclasses import replace

from ..contract import Operator, Wiring
from ..errors import SettingError, refuse_repeats
from ..optimizers.settings import USUAL_METHODS, OptimizerSettings, build_problem
from ..privacy.privatizer import privatized_encoder
from .descent import PrivateDescent
from .gradient import Gradient


class AnyOptimizerSettings(OptimizerSettings, frozen=True, tag="optimizer"):
    """The keys of an `optimizer` operator, which reads private gradients if it has an `input`."""

    input: str | None = None

    def build(self, wiring: Wiring) -> Operator:
        if self.input is None:
            return super().build(wiring)
        loss = self.named_loss()
        privatizer, gradient = privatized_encoder(wiring, self.input, Gradient, "a gradient")
        for key in ("features", "target"):
            if getattr(self, key):
                raise SettingError(key, "belongs on the gradient")
        methods = ("rda",) if self.methods is USUAL_METHODS else self.methods
        refuse_repeats("methods", methods)
        if "newton" in methods:
            raise SettingError("methods", "newton needs the features, and a gradient hides them")
        for key in ("equal_weights", "l1", "weight", "offset", "default"):
            if getattr(self, key):
                raise SettingError(key, "does not apply to private gradients")
        for key in self.raced:
            raise SettingError(key, "takes one value, as private gradients show no loss to race on")
        if isinstance(self.half_life, str):
            raise SettingError("half_life", "must be a number of events for private gradients")
        rows = gradient.rows
        _, ridge = self.penalties
        problem = build_problem(loss, rows.features, self.constraints, rows.intercept, ridge)
        problem = replace(problem, half_life=self.half_life_events)
        return PrivateDescent(privatizer, gradient, problem, methods)
