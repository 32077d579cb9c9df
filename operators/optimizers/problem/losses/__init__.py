"""The table of losses."""

from dataclasses import fields
from typing import Any

from .huber import Huber
from .log_return import LogReturn
from .logistic import Logistic
from .loss import Loss
from .poisson import Poisson
from .quantile import Quantile
from .smooth import SmoothLoss
from .squared import Squared
from .variance import MeanVariance, MinVariance

LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "huber": Huber,
    "logistic": Logistic,
    "poisson": Poisson,
    "quantile": Quantile,
    "min_variance": MinVariance,
    "mean_variance": MeanVariance,
    "log_return": LogReturn,
}

LOSS_KEYS: dict[str, Any] = {key.name: key.type for own in LOSSES.values() for key in fields(own)}
"""The keys that any loss takes, each with its type."""

__all__ = ["LOSSES", "LOSS_KEYS", "Loss", "SmoothLoss"]
