"""The table of losses."""

from .logistic import Logistic
from .loss import Loss
from .squared import Squared

LOSSES: dict[str, type[Loss]] = {"squared": Squared, "logistic": Logistic}

__all__ = ["LOSSES", "Loss"]
