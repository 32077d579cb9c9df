"""Replays public files as they were published, and compares the counts with pandas's."""

import argparse
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hushstream.stream import parse_pipeline, replay

from .monte_carlo import print_table

ADULT = [
    *("age", "workclass", "weight", "education", "years", "status", "occupation", "relationship"),
    *("race", "sex", "gain", "loss", "hours", "country", "income"),
]


class Case(NamedTuple):
    target: str
    features: list[str]
    group: str | None = None
    keys: str = ""


CASES = {
    "randhie.csv": Case("mdvis", ["disea", "physlm"], "idp"),
    "sachs.csv": Case("praf", ["p44/42", "PKA"]),
    "winequality_white.csv": Case("quality", ["fixed acidity", "alcohol"]),
    "bike_hour.csv.gz": Case(
        "cnt",
        ["temp", "hum"],
        None,
        'time = "dteday"\nwindow = "1w"\nkeep_windows = 200\ntime_format = "%m/%d/%y"',
    ),
    "california_housing.csv.gz": Case("median_house_value", ["total_bedrooms"], "ocean_proximity"),
    "elec2.csv.gz": Case("class", ["nswprice", "vicprice"]),
    "adult.csv.gz": Case("hours", ["age"], "occupation", f"columns = {json.dumps(ADULT)}"),
}


def compare(path: Path, case: Case) -> list[object]:
    grouping = f'group_by = ["{case.group}"]' if case.group else ""
    fit = f'type = "optimizer"\nloss = "squared"\ntarget = "{case.target}"'
    text = f'name = "file"\n[input]\n{grouping}\n{case.keys}\n[operators.fit]\n{fit}'
    found = replay(
        parse_pipeline(f'{text}\nmethods = ["newton"]\nfeatures = {json.dumps(case.features)}'),
        path,
    )

    names = {"names": ADULT} if "columns" in case.keys else {}
    separator = ";" if "wine" in path.name else ","
    frame = pd.read_csv(path, sep=separator, skipinitialspace=True, **names).dropna(how="all")
    usable = frame.dropna(subset=[case.target, *case.features])
    if "window" in case.keys:
        slices = pd.to_datetime(usable["dteday"].str.strip(), format="mixed").dt.to_period("W")
    else:
        slices = usable[case.group].astype(str) if case.group else np.zeros(len(usable))
    counts = sorted(usable.groupby(slices).size())
    agrees = (found.events, found.rejected, sorted(r.n for r in found.results)) == (
        len(frame),
        0,
        counts,
    )
    return [path.name, found.events, found.usage()["fit"][1], len(found.results), agrees]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the files")
    folder = parser.parse_args().data
    rows = [compare(folder / name, case) for name, case in CASES.items()]
    print_table(["File", "Events", "Skipped", "Groups or windows", "Counts agree"], rows)
    sys.exit(not all(row[-1] for row in rows))


if __name__ == "__main__":
    main()
