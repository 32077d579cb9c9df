"""The tables of statuses, warnings and skip causes. Results, metrics and the page all use these."""

from enum import StrEnum
from typing import Self


class Code(StrEnum):
    """A word that the results use, with the `words` that explain it to a person."""

    words: str
    __repr__ = str.__repr__  # To a user of the results, it is plain text.

    def __new__(cls, code: str, words: str = "", *_: object) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.words = code, words
        return member


class Status(Code):
    """Whether an answer can be trusted, in one word. The first that applies is given."""

    WITHHELD = "withheld", "showing it could give someone away, as in too small a group"
    COLLECTING = (
        "collecting",
        "under [privacy] crowd, a window shows only its count until it is final",
    )
    WAITING = "waiting", "it has used no event yet"
    DRIFTING = "drifting", "the stream has changed, so no one answer holds for all of it"
    DOUBTFUL = "doubtful", "a warning casts doubt on it"
    NO_INTERVALS = "no_intervals", "this method gives no intervals, so nothing says how sure it is"
    TOO_WIDE = "too_wide", "the intervals are still too wide for this to be an answer"
    TRACKING = "tracking", "the intervals are narrow, and it follows the recent events"
    SETTLED = "settled", "the intervals are narrow, and no warning casts doubt on them"


class WarningCode(Code):
    """Something to know about a result, and the best `status` that the result can then have.

    Advice that does not fit every pipeline and command is in advice.py.
    """

    DRIFT = (
        "drift",
        "the stream has changed, so this blends past and present and its interval means little",
        Status.DRIFTING,
    )
    IMPOSSIBLE_REPORTS = (
        "impossible_reports",
        "no values could have given these reports, so there is no interval; look for a client "
        "that adds no noise, the wrong noise, or sends invented reports",
        Status.DOUBTFUL,
    )
    WRONG_FAMILY = (
        "wrong_family",
        "the values do not follow this family, or its known scale or location, so the estimate may "
        "be far off and has no interval; use `quantile`, which needs no family",
        Status.DOUBTFUL,
    )
    OTHER_COVARIATES = (
        "other_covariates",
        "the stream's features are unlike those in the covariates file, so the estimate may be far "
        "off and has no interval; give a sample of the same population",
        Status.DOUBTFUL,
    )
    APPROXIMATE = (
        "approximate",
        "one pass of a sketch is several standard errors from the best fit",
        Status.DOUBTFUL,
    )
    STALE_PLAN = (
        "stale_plan",
        "most reports follow an old plan, so this cannot improve; have clients fetch /plan sooner",
        Status.DOUBTFUL,
    )
    OUTLIER = (
        "outlier",
        "a few events with extreme values decide the answer; if they are errors, set [input] valid",
        Status.DOUBTFUL,
    )
    SMALL_SAMPLE = (
        "small_sample",
        "for so many features, the events are too few, or differ too much by time or partition",
        Status.DOUBTFUL,
    )
    PARTIAL = (
        "partial",
        "some of this group's events may have gone to the overflow group",
        Status.DOUBTFUL,
    )
    INCOMPLETE = (
        "incomplete",
        "time went back to this window after some of its events had expired",
        Status.DOUBTFUL,
    )
    CATCHING_UP = (
        "catching_up",
        "the service is still reading a backlog, so this window may lack many of its events",
        Status.DOUBTFUL,
    )
    POOLED = (
        "pooled",
        "it adds up groups without their events' order: drift or dependence may be missed",
        Status.DOUBTFUL,
    )
    HETEROGENEOUS = (
        "heterogeneous",
        "the partitions differ, and each counts a half_life in its own events; give a length of "
        'time instead, such as half_life = "7d"',
        Status.DOUBTFUL,
    )
    UNKEYED = (
        "unkeyed",
        "many events were outside their person's partition, so those who send more count for more; "
        "key the topic by [privacy] person, and see [kafka] partitioner",
        Status.DOUBTFUL,
    )
    DOUBTFUL_BASELINE = (
        "doubtful_baseline",
        "the baseline drifts or is in doubt, and so are the differences from it",
        Status.DOUBTFUL,
    )
    SIMILAR_LABELS = (
        "similar_labels",
        "groups differ only in letter case; [input] ignore_case = true joins them",
        Status.DOUBTFUL,
    )
    ONLY_TRUE = (
        "only_true",
        "a yes/no was only ever true or absent; if absent means no, set default = false",
        Status.DOUBTFUL,
    )
    TIMES_IN_1970 = (
        "times_in_1970",
        "small numbers were read as seconds of 1970; set [input] time_format",
        Status.DOUBTFUL,
    )
    UNSETTLED = (
        "unsettled",
        "the fit has moved too far to be trusted",
        Status.DOUBTFUL,
    )
    TIES = (
        "ties",
        "many targets equal the quantile, so the fit is only near it, and has no intervals",
        Status.DOUBTFUL,
    )
    SMALL_DELTA = (
        "small_delta",
        "hardly any residual is within delta; set delta to about the size of the noise",
        Status.DOUBTFUL,
    )
    NOT_CONVERGED = (
        "not_converged",
        "the solver did not converge, so this is the last estimate that it found",
        Status.DOUBTFUL,
    )
    UNDETERMINED = (
        "undetermined",
        "the data so far leave some estimate open, on one side or on both",
        Status.TOO_WIDE,
    )
    NOT_SEEN = (
        "not_seen",
        "a feature has been 0 in every event, so the data say nothing of its coefficient",
    )
    COLLINEAR = (
        "collinear",
        "some features follow from others, so they have no intervals, though predictions hold; "
        "with an intercept, leave one category of a one_hot unlisted",
    )
    CHANGED = (
        "changed",
        "an estimate has moved since an earlier window; each window's own answer still holds",
    )
    AT_RANGE_EDGE = "at_range_edge", "an estimate is at, or past, an end of its range"
    DEPENDENT = (
        "dependent",
        "events depend on each other, so the intervals are widened (see design_effect)",
    )
    WILD_VALUES = (
        "wild_values",
        "events with values far too large to be believed are left out; [input] valid sets the line",
    )
    TOO_MANY_GROUPS = (
        "too_many_groups",
        "some groups had no room, and are counted here; see [input] max_groups",
    )
    SMALL_GROUPS = (
        "small_groups",
        "groups under [input] min_group_size or [privacy] crowd are pooled, and withheld if still "
        "too few",
    )
    CHANGED_CROWD = (
        "changed_crowd",
        "a restore, a reset or an expiry has changed this window's crowd, and a second result "
        "could show who came or went",
    )
    NO_BASELINE = (
        "no_baseline",
        "the group that [input] compare names is empty here, or too small to be shown",
    )
    STARTED_LATE = (
        "started_late",
        "it was added or reset after the stream began, and skipped the earlier events",
    )

    def __init__(self, code: str, words: str = "", status: Status = Status.SETTLED) -> None:
        self.status = status


class SkipCause(Code):
    """Why an estimator did not use an event."""

    MISSING = "missing", "a value was missing or unreadable"
    OUT_OF_RANGE = "out_of_range", "a value was outside [input] valid"
    WILD = "wild", "a value was far too large"
    NEGATIVE_COUNT = "negative_count", "a count was negative"
    NEGATIVE_WEIGHT = "negative_weight", "a weight was negative"
    OTHER_SETTINGS = "other_settings", "the report was made under other settings"
    INVALID = "invalid", "the report was invalid"
    STALE_PLAN = "stale_plan", "the report followed a plan that was too old"
    TOO_MANY_CENTRES = "too_many_centres", "the report's centre was one too many to keep"
    NO_TIME = "no_time", "the time was missing or unreadable"
    AHEAD = "ahead", "its time was far ahead of the other events'"
    NO_PERSON = "no_person", "the field of [privacy] person was missing or unreadable"
    WRONG_PARTITION = (
        "wrong_partition",
        "it was outside its person's partition (key the topic by [privacy] person)",
    )
    OLD_PERIOD = "old_period", "its period was long over, and who had counted in it was forgotten"
    NO_ROOM = "no_room", "the group had no room"
    SMALL_GROUP = "small_group", "its group was too small to be shown"
    OUTSIDE_LIMIT = (
        "outside_limit",
        "it was not sent under this pipeline's limit and questions, so it cannot join the crowd",
    )
    STARTED_LATE = "started_late", "the operator had not yet been added or reset"
    UNRECORDED = "unrecorded", "an older release recorded no cause"
