"""The shop's pipeline from each kind of file, beside its peers, and what each part of it costs."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from hushstream.stream import parse_pipeline, replay

from . import shop
from .racing import Bench, Race, entry, print_races, timed
from .shop_peers import RiverJob, events_in, pandas_job

EVENTS = 2_000_000


def ours(path: Path, *keys: str) -> Iterator[float]:
    pipeline = parse_pipeline(shop.pipeline(*keys))
    one_thread()

    def run() -> None:
        assert set(replay(pipeline, path).usage().values()) == {(EVENTS, 0)}

    return timed(EVENTS, run)


def river(path: Path, events: int = 50_000) -> Iterator[float]:
    def run() -> None:
        job = RiverJob()
        for event in islice(events_in(path), events):
            job.learn(event)

    one_thread()
    return timed(events, run)


def pandas(path: Path) -> Iterator[float]:
    def run() -> None:
        assert len(pandas_job(path)) == shop.SITES * EVENTS // shop.EVENTS_A_DAY

    one_thread()
    return timed(EVENTS, run)


def only_reading(path: Path) -> Iterator[float]:
    one_thread()
    return timed(EVENTS, lambda: pyarrow.csv.read_csv(path))


def one_thread() -> None:
    pa.set_cpu_count(1)


def races(bench: Bench) -> Iterator[Race]:
    files = shop.write_files(bench.folder, EVENTS)
    for name, path in files.items():
        whole, loop, frame = bench.medians(
            entry(ours, path, shop.WINDOWS, shop.GROUPS), entry(river, path), entry(pandas, path)
        )
        yield Race(name, whole, "River", loop)
        yield Race(name, whole, "pandas, in memory", frame)

    parquet, csv = files["Parquet"], files["CSV"]
    plain, windows, groups, text, reading = bench.medians(
        *(entry(ours, parquet, *keys) for keys in [(), (shop.WINDOWS,), (shop.GROUPS,)]),
        entry(ours, csv, shop.WINDOWS),
        entry(only_reading, csv),
    )
    yield Race("Parquet, with only windows", windows, "with neither", plain)
    yield Race("Parquet, with only groups", groups, "with neither", plain)
    both = 1 / (1 / windows + 1 / reading)
    yield Race("CSV, with only windows", text, "pyarrow's reading, and that from Parquet", both)


def main(bench: Bench) -> None:
    print_races(races(bench))
