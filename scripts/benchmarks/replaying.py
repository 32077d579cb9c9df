"""The whole clinic chain over files, against one model of a peer."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from hushstream.stream import Run, parse_pipeline, replay
from hushstream.stream.files import FileSource
from hushstream.stream.offline.loop import feed_all
from hushstream.stream.offline.replay import usual_batch_size

from . import data
from .racing import Bench, Race, entry, print_races, timed
from .shop_peers import river_model

EVENTS, TEXT_EVENTS, REPEATS = 3_000_000, 1_000_000, 10


def ours(path: Path, events: int, jobs: int = 1) -> Iterator[float]:
    pipeline = parse_pipeline(data.chain(top='name = "benchmark"'))

    def run() -> None:
        assert replay(pipeline, path, jobs=jobs).events == events

    return timed(events, run)


def running(path: Path, events: int, keys: str = "") -> Iterator[float]:
    """Each run goes on from the last, so that none includes the estimators' first events."""
    pipeline = parse_pipeline(data.chain(top=f'name = "benchmark"\n{keys}'))
    run, source = Run(pipeline), FileSource(pipeline, [path])
    return timed(events, lambda: feed_all(source.batches(usual_batch_size(pipeline, source)), run))


def river_loop(path: Path, events: int = 50_000) -> Iterator[float]:
    def run() -> None:
        model = river_model()
        with path.open() as lines:
            for event in map(json.loads, islice(lines, events)):
                model.learn_one({name: event[name] for name in data.FEATURES}, event["mdvis"])

    return timed(events, run)


def vowpal_wabbit(folder: Path) -> Iterator[float]:
    """The first run, which is not timed, writes the cache."""
    from vowpalwabbit import Workspace

    table, text = data.columns(TEXT_EVENTS), folder / "events.vw"
    line = "{} | " + " ".join(f"{name}:{{}}" for name in data.FEATURES) + "\n"
    text.write_text(
        "".join(map(line.format, *(table[n].tolist() for n in ["mdvis", *data.FEATURES])))
    )

    def run() -> None:
        model = Workspace(arg_list=["--quiet", "--cache", "--data", str(text)])
        assert model.get_weighted_examples() == TEXT_EVENTS
        model.finish()

    return timed(TEXT_EVENTS, run)


def races(bench: Bench) -> Iterator[Race]:
    lines, parquet = bench.folder / "events.jsonl", bench.folder / "events.parquet"
    table = data.columns(EVENTS)
    table["site"] = table["x0"].argsort() % 100
    pq.write_table(pa.table(table), parquet)
    head = {name: column[:TEXT_EVENTS] for name, column in table.items()}
    lines.write_bytes(b"\n".join(data.messages(head)))

    driver = entry(vowpal_wabbit, bench.folder, needs="vowpalwabbit==9.11.9")
    for name, file, peer, contestant in (
        ("JSON Lines", (lines, TEXT_EVENTS), "`json` and River", entry(river_loop, lines)),
        ("Parquet", (parquet, EVENTS), "Vowpal Wabbit", driver),
    ):
        whole, theirs = bench.medians(entry(ours, *file), contestant)
        yield Race(f"`replay`, {name}", whole, peer, theirs)
        grouped = entry(running, *file, 'input.group_by = ["site"]')
        whole, divided = bench.medians(entry(running, *file), grouped)
        yield Race(f"`replay`, {name}, 100 groups", divided, "no groups", whole)

    (long := bench.folder / "long.jsonl").write_bytes(b"\n".join([lines.read_bytes()] * REPEATS))
    two, one = bench.medians(*(entry(ours, long, REPEATS * TEXT_EVENTS, jobs) for jobs in (2, 1)))
    yield Race("`replay`, JSON Lines, `--jobs 2`", two, "`--jobs 1`", one)

    with (avro := bench.folder / "events.avro").open("wb") as file:
        fastavro.writer(file, data.avro_schema(head), pa.table(head).to_pylist())
    binary, text = bench.medians(*(entry(ours, file, TEXT_EVENTS) for file in (avro, lines)))
    yield Race("`replay`, Avro", binary, "JSON Lines", text)


def main(bench: Bench) -> None:
    print_races(races(bench))
