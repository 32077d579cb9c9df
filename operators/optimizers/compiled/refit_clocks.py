"""What refitting.py counts beside each half-life's sums. Importing this does not import numba."""

CLOCK_ENTRIES = 8
WEIGHT = 0  # The events' summed weights.
ADDED, SINCE = 1, 2  # The weight and the count of those since the last solve.
BASE, NOW = 3, 4  # The time at which an event weighs 1, and the latest time.
AHEAD = 5  # The run of events that are far ahead of that.
OUTSIDE = 6  # What is left of the outside sums' weight.
SPREAD = 7  # The recent mean absolute error.
