"""Findings as people read them: rounded figures, HTML and data frames."""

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


def figure(value: float | None, stderr: float | None) -> str:
    """Write a value to the digits that its standard error supports."""
    if value is None:
        return "-"
    if value == 0 or not stderr:
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(stderr))
    decimals = max(decimals, -math.floor(math.log10(abs(value))))  # Never round a value to 0.
    if decimals > 7 or abs(value) >= 1e9:
        return f"{value:.{min(max(decimals + math.floor(math.log10(abs(value))) + 1, 1), 6)}g}"
    return f"{value:,.{max(decimals, 0)}f}"


def time_text(time: str, length: int | None = None) -> str:
    """A time in ISO 8601, cut to `length` or to the minute, and then its zone.

    >>> time_text("2031-03-05T09:30:12+05:30"), time_text("2031-03-05T00:00:00+00:00")
    ('2031-03-05 09:30 UTC+5:30', '2031-03-05 UTC')
    """
    clock, sign, offset = time[:19].replace("T", " "), time[19:20], time[20:]
    hours = offset.removeprefix("0").removesuffix(":00")
    shown = clock[:length] if length else clock[:16].removesuffix(" 00:00")
    return f"{shown} UTC{(sign + hours) * (hours != '0')}"


def settings_text(settings: Mapping[str, float | str | None]) -> str:
    """A candidate of a race, as in "half_life = 300, l1 = 0.01"."""
    values = (f"{v:g}" if isinstance(v, float | int) else v or "none" for v in settings.values())
    return ", ".join(f"{key} = {value}" for key, value in zip(settings, values, strict=True))


def data_frame(rows: Sequence[Row]) -> pd.DataFrame:
    import pandas as pd  # It is optional.

    frame = pd.DataFrame(rows)
    return frame.astype(dict.fromkeys(NUMBERS.intersection(frame.columns), float))


def html_table(rows: Sequence[Mapping[str, str]]) -> str:
    """The rows as an HTML table, without the columns that are empty throughout."""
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
