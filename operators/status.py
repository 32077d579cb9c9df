"""Whether an answer can be trusted, in one word. Every view shows this, and none works it out."""

from collections.abc import Iterable
from typing import Literal, get_args

Status = Literal[
    "withheld",
    "waiting",
    "drifting",
    "doubtful",
    "no_intervals",
    "too_wide",
    "tracking",
    "settled",
]
"""The first that applies."""

DOUBTS = (
    *("outlier", "unsettled", "not_converged", "stale_plan", "far_from_newton", "approximate"),
    *(
        "ties",
        "small_delta",
        "partial",
        "incomplete",
        "pooled",
        "heterogeneous",
        "doubtful_baseline",
    ),
    *("similar_labels", "only_true", "times_in_1970"),
)
STATUS_OF_WARNING: dict[str, Status] = {
    "drift": "drifting",
    **dict.fromkeys(DOUBTS, "doubtful"),
    "undetermined": "too_wide",
}
"""The other warnings leave an answer as good as its interval says."""

FEWEST_EVENTS = 100
RELATIVE_WIDTH = 2 / 3  # Of its value. A narrow interval's ends are within a factor of two.
NARROW_SHARE, WIDE_SHARE = 0.02, 0.1  # Of a range: always narrow, and never.
NARROW_EFFECT = 0.25  # Of a feature's standard deviation, in those of the target or in log odds.


def with_warnings(status: Status, warnings: Iterable[str]) -> Status:
    implied = (STATUS_OF_WARNING[code] for code in warnings if code in STATUS_OF_WARNING)
    return min([status, *implied], key=get_args(Status).index)
