"""The interval of any level around a prediction, from the quantiles of a model's errors."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...errors import SettingError
from ...findings import ErrorQuantiles, Finding
from ..inference.residuals import log_odds, stabilised

HIGHEST_LEVEL = 0.999
SHOWN_LEVEL, SHOWN_COUNTS = 0.9, (1.0, 10.0, 100.0)


class PredictionInterval(NamedTuple):
    """Predictions, and for each the range in which its target should fall. NaN where unknown."""

    value: Floats
    lower: Floats
    upper: Floats


def check_level(level: object) -> None:
    if not (isinstance(level, float | np.floating) and 0 < level <= HIGHEST_LEVEL):
        raise SettingError("interval", f"expected a share up to {HIGHEST_LEVEL}, such as 0.9")


def errors_needed(level: float) -> int:
    """A new error falls outside n earlier ones with the chance 2 / (n + 1)."""
    return math.ceil(round(2 / (1 - level), 6)) - 1


def around(values: Floats, errors: ErrorQuantiles | None, level: float) -> PredictionInterval:
    """The target is as likely to fall below it as above."""
    if errors is None or errors.n < errors_needed(level):
        return PredictionInterval(values, values + np.nan, values + np.nan)
    wanted = log_odds(np.array([1 - level, 1 + level]) / 2)
    gaps = np.interp(wanted, log_odds(np.array(errors.shares)), errors.values)[:, None]
    if not (dispersion := errors.dispersion):
        return PredictionInterval(values, *(values + gaps))
    with np.errstate(over="ignore"):
        scores = (stabilised(values, dispersion) + gaps).clip(0)
        ends = np.sinh(math.sqrt(dispersion) * scores) ** 2 / dispersion
    # A lower end of 0.01 would shut out 0, however likely that is.
    return PredictionInterval(values, *(ends.round() if errors.are_whole else ends))


class Reach(NamedTuple):
    """The interval around one `prediction`, from `n` errors.

    A prediction of None stands for any, and the ends are then to be added to it.
    """

    level: float
    prediction: float | None
    lower: float
    upper: float
    n: int


def reaches(finding: Finding, level: float = SHOWN_LEVEL) -> list[Reach]:
    """How wide a fit's intervals are now, if it has any. Those of counts grow with the prediction,
    so they are given for a few."""
    errors = finding.served.errors if finding.served and finding.served.is_ready else None
    if errors is None or errors.n < errors_needed(level):
        return []
    predictions = SHOWN_COUNTS if errors.dispersion else (None,)
    found = around(np.array([own or 0.0 for own in predictions]), errors, level)
    ends = zip(predictions, found.lower.tolist(), found.upper.tolist(), strict=True)
    return [Reach(level, *own, errors.n) for own in ends if math.isfinite(own[2])]
