"""The limits that every clock of a half-life by time keeps to.

compiled/refitting.py compiles them in, so edit that file too, or numba's cache keeps the old ones.
"""

FAR_AHEAD = 4  # Half-lives.
VOTES = 5  # So many events, if they are most of the latest, say what time it is.
MOST_HALF_LIVES = 60  # Nothing fades by more at once, lest its sums underflow.
