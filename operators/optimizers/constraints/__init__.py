"""The table of constraints."""

from .box import Box, Nonnegative
from .constraint import Constraint
from .l1_ball import L1Ball
from .l2_ball import L2Ball
from .simplex import Simplex

AnyConstraint = Nonnegative | Box | Simplex | L1Ball | L2Ball

__all__ = ["AnyConstraint", "Box", "Constraint", "L1Ball", "L2Ball", "Nonnegative", "Simplex"]
