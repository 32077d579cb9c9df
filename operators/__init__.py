"""Mathematics on arrays. Nothing here knows of files, Kafka, HTTP or TOML.

These names are the Python interface to the optimizers. River's is in `hushstream.operators.river`.
"""

from .errors import SettingError
from .findings import Finding
from .optimizers.constraints import (
    Box,
    L1Ball,
    L2Ball,
    Linear,
    Nonnegative,
    Quadratic,
    Simplex,
    SmoothConstraint,
)
from .optimizers.losses import SmoothLoss
from .optimizers.online import OnlineOptimizer

__all__ = [
    "Box",
    "Finding",
    "L1Ball",
    "L2Ball",
    "Linear",
    "Nonnegative",
    "OnlineOptimizer",
    "Quadratic",
    "SettingError",
    "Simplex",
    "SmoothConstraint",
    "SmoothLoss",
]
