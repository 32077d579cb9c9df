"""The headline pipeline and its events: a shop's visits, by day and by site."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from . import data

SITES, EVENTS_A_DAY = 100, 1_000_000
FIRST_DAY = np.datetime64("2026-03-02", "ms")
FEATURES = data.FEATURES[:5]
DEVICES = ["android", "iphone", "ipad", "windows", "mac", "linux", "tv"]
WINDOWS, GROUPS = 'input.time = "at"\ninput.window = "1d"', 'input.group_by = ["site"]'
OPERATORS = f"""
[operators.bought_report]
type = "privatizer"
input = "bought"
epsilon = 1.0

[operators.buyers]
type = "proportion"
input = "bought_report"

[operators.device_report]
type = "privatizer"
input = "device"
categories = {DEVICES}
epsilon = 2.0

[operators.devices]
type = "histogram"
input = "device_report"

[operators.minutes]
type = "optimizer"
loss = "squared"
target = "stay"
features = {FEATURES}
methods = ["newton"]
"""


def pipeline(*keys: str) -> str:
    """With these lines at its top. The headline has `WINDOWS` and `GROUPS`."""
    return "\n".join(['name = "shop"', *keys, OPERATORS])


def columns(events: int) -> dict[str, np.ndarray]:
    """In order of time, which is ISO 8601 text."""
    (x, y), random = data.regression(events, len(FEATURES)), np.random.default_rng(1)
    times = FIRST_DAY + np.arange(events) * 86_400_000 // EVENTS_A_DAY
    return {
        "at": np.datetime_as_string(times, timezone="UTC"),
        "site": np.array([f"site-{n}" for n in range(SITES)])[random.integers(SITES, size=events)],
        "bought": random.random(events) < 0.1,
        "device": random.choice(DEVICES, events),
        "stay": y.round(4),
        **{name: column.round(4) for name, column in zip(FEATURES, x.T, strict=True)},
    }


def write_files(folder: Path, events: int) -> dict[str, Path]:
    """The same events in each format, by its name."""
    table = pa.table(own := columns(events))
    pyarrow.parquet.write_table(table, parquet := folder / "shop.parquet")
    plain = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(table, csv := folder / "shop.csv", plain)
    (lines := folder / "shop.jsonl").write_bytes(b"\n".join(data.messages(own)))
    return {"CSV": csv, "JSON Lines": lines, "Parquet": parquet}
