"""Findings as people read them: rounded figures, the warnings in words, HTML and data frames."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

MOST_ROWS = 200  # Of a table that is only looked at.
NUMBERS = {"value", "stderr", "lower", "upper", "projected", "epsilon"}
WARNINGS = {
    "at_range_edge": "an estimate is at, or past, an end of its range",
    "approximate": "one pass of a sketch is several standard errors from the best fit",
    "stale_plan": "most reports follow an old plan, so this cannot improve; fetch /plan more often",
    "drift": "the stream has changed, so this blends past and present and its interval means "
    "little; use [input] window or a half_life, or --shuffle a sorted file",
    "dependent": "events depend on each other, so the intervals are widened (see design_effect)",
    "outlier": "a few events have extreme values; if they are errors, set [input] valid",
    "far_from_newton": "methods differ by over 3 standard errors; rely on newton",
    "partial": "some of this group's events may have gone to the overflow group",
    "incomplete": "time went back to this window after some of its events had expired; put the "
    "files in one order of time, or raise [input] keep_windows",
    "pooled": "it adds up groups without their events' order: drift or dependence may be missed",
    "heterogeneous": "the partitions hold different kinds of events, which this cannot add up "
    "rightly; key the topic by something else, or group by the key",
    "too_many_groups": "some groups had no room, and are counted here; see [input] max_groups",
    "small_groups": "groups under [input] min_group_size are pooled, and withheld if still too few",
    "no_baseline": "the group that [input] compare names has no events here",
    "doubtful_baseline": "the baseline drifts or is in doubt, and so are the differences from it",
    "similar_labels": "groups differ only in letter case; [input] ignore_case = true joins them",
    "only_true": "a yes/no was only ever true or absent; if absent means no, set default = false",
    "times_in_1970": "small numbers were read as seconds of 1970; set [input] time_format",
    "started_late": "it was added or reset after the stream began, and skipped the earlier events",
    "undetermined": "the data so far leave some estimate open, on one side or on both",
    "unsettled": "the fit has moved too far to be trusted; on a file, use solve or --shuffle",
    "ties": "many targets equal the quantile, so the fit is only near it, and has no intervals",
    "small_delta": "hardly any residual is within delta; set delta to about the size of the noise",
    "not_converged": "the solver did not converge, so this is the last estimate that it found",
}
STATUSES = {
    "withheld": "the group is under [input] min_group_size",
    "waiting": "it has used no event yet",
    "drifting": "the stream has changed, so no one answer holds for all of it",
    "doubtful": "a warning casts doubt on it",
    "no_intervals": "this method gives no intervals, so nothing says how sure it is",
    "too_wide": "the intervals are still too wide for this to be an answer",
    "tracking": "the intervals are narrow, and it follows the recent events",
    "settled": "the intervals are narrow, and no warning casts doubt on them",
}
SKIP_CAUSES = {
    "missing": "a value was missing or unreadable",
    "out_of_range": "a value was outside [input] valid",
    "wild": "a value was far too large",
    "negative_count": "a count was negative",
    "negative_weight": "a weight was negative",
    "other_settings": "the report was made under other settings",
    "invalid": "the report was invalid",
    "stale_plan": "the report followed a plan that was too old",
    "too_many_centres": "the report's centre was one too many to keep",
    "no_time": "the time was missing or unreadable",
    "no_room": "the group had no room",
    "small_group": "its group was under [input] min_group_size",
    "started_late": "the operator had not yet been added or reset",
    "unrecorded": "an older release recorded no cause",
}


def figure(value: float | None, stderr: float | None) -> str:
    """To the digits that the standard error supports."""
    if value is None:
        return "-"
    if value == 0 or not stderr:
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(stderr))
    decimals = max(decimals, -math.floor(math.log10(abs(value))))  # Never round a value to 0.
    if decimals > 7 or abs(value) >= 1e9:
        return f"{value:.{min(max(decimals + math.floor(math.log10(abs(value))) + 1, 1), 6)}g}"
    return f"{value:,.{max(decimals, 0)}f}"


def data_frame(rows: Sequence[Row]) -> pd.DataFrame:
    import pandas as pd  # It is optional.

    frame = pd.DataFrame(rows)
    return frame.astype(dict.fromkeys(NUMBERS.intersection(frame.columns), float))


def html_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Columns that are empty throughout are left out."""
    names = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(row[name])}</td>" for name in names) + "</tr>"
        for row in rows[-MOST_ROWS:]
    )
    cut = [f"These are the last {MOST_ROWS} of {len(rows):,} rows."] * (len(rows) > MOST_ROWS)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return table + html_paragraphs(cut) if rows else ""


def html_paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)
