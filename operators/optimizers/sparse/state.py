"""What a sparse optimizer remembers."""

from __future__ import annotations

from msgspec import Struct, field

from ...arrays import Floats
from ..inference.residuals import Residuals
from .names import Names
from .race import Race
from .recent import Recent
from .share import Share

DWARFING = 1e3  # Times the mean size of a feature's other values.


class SparseFit(Struct):
    """A sparse optimizer's state: its share of the model, names, and signs of bad values."""

    share: Share
    names: Names
    magnitudes: Floats
    """For each dense feature, and the target: the largest size, their sum, how many were not 0."""
    negative_counts: int = 0
    residuals: Residuals = field(default_factory=Residuals.empty)
    race: Race | None = None
    """With one, `share` is the first candidate's."""
    recent: Recent | None = None
    """Only where there may be a parent."""

    @property
    def shares(self) -> list[Share]:
        return [self.share, *(self.race.rivals if self.race else [])]

    @property
    def has_outliers(self) -> bool:
        """Whether a wild value came too early to be skipped, and so set its feature's scale."""
        largest, total, count = self.magnitudes
        return bool((largest * (count - 1) > DWARFING * (total - largest)).any())
