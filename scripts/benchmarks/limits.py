"""Start-up times, the time to a result, and how time and memory grow."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import hushstream
from experiments.fleet import CLINIC, COMMAND
from experiments.monte_carlo import print_table
from hushstream.operators import L1Ball, OnlineOptimizer

from . import data, fitting, shop
from .racing import Bench, entry


def cost(*command: object, **environment: str) -> tuple[float, float]:
    """Seconds, and the most resident megabytes."""
    started, quiet = time.perf_counter(), dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([*map(str, command)], env=os.environ | environment, **quiet) as process:
        peak, status = 0, Path(f"/proc/{process.pid}/status")
        # The kernel's own figure for a child begins with that of its parent.
        while process.poll() is None:
            peak = int((status.read_text().partition("VmHWM:")[2].split() or [peak])[0])
            time.sleep(0.005)
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak / 1000


def start_up(bench: Bench) -> None:
    events, pipeline = bench.folder / "events.jsonl", bench.folder / "pipeline.toml"
    events.write_bytes(b"\n".join(data.messages(data.columns(1000))))
    pipeline.write_text(data.chain(top='name = "benchmark"'))
    for package in hushstream.__path__:  # As pip does.
        compileall.compile_dir(package, quiet=1)
    first_result, cache = (COMMAND, "replay", pipeline, events), str(bench.folder / "cache")
    commands = {
        "`--help`": (COMMAND, "--help"),
        "`check`": (COMMAND, "check", CLINIC),
        "importing the client": (sys.executable, "-c", "import hushstream.stream.client"),
        "the first result": first_result,
    }
    rows = [["the first result, cold", f"{cost(*first_result, NUMBA_CACHE_DIR=cache)[0]:.1f}"]]
    for name, command in commands.items():
        runs = [cost(*command, NUMBA_CACHE_DIR=cache)[0] for _ in range(bench.repeats)]
        rows.append([name, f"{statistics.median(runs):.2f}"])
    print_table(["Start-up", "Seconds"], rows)


def memory(bench: Bench) -> None:
    """The same two days ten times over, since each further window that is kept has its state."""
    pipeline, rows = bench.folder / "shop.toml", []
    pipeline.write_text(shop.pipeline(shop.WINDOWS, shop.GROUPS))
    for name, path in shop.write_files(bench.folder, 2_000_000).items():
        peaks = (cost(COMMAND, "replay", pipeline, *[path] * n)[1] for n in (1, 10))
        rows.append([name, *(f"{peak:.0f}" for peak in peaks)])
    print_table(["Most resident MB", "2M events", "20M"], rows)


def scale(bench: Bench) -> None:
    million, pipeline = bench.folder / "million.parquet", bench.folder / "pipeline.toml"
    pq.write_table(pa.table(data.columns(1_000_000, 100)), million, row_group_size=100_000)
    pipeline.write_text(data.chain([f"x{index}" for index in range(100)], 'name = "benchmark"'))
    costs = {n: cost(COMMAND, "replay", pipeline, *[million] * n) for n in (1, 3, 10)}
    rows = ([f"{n}M", f"{seconds:.1f}", f"{peak:.0f}"] for n, (seconds, peak) in costs.items())
    print_table(["Events of 100 features", "Seconds", "Most MB"], rows)
    print()

    sizes, problem = (100, 1000, 10_000), ("rda", fitting.NONNEGATIVE)
    rates = bench.medians(*(entry(fitting.ours, d, *problem, 300_000_000 // d) for d in sizes))
    costs = (f"{1e9 / (rate * size):.1f}" for rate, size in zip(rates, sizes, strict=True))
    print_table(["Features", *(f"{size:,}" for size in sizes)], [["ns a value", *costs]])


def solving(bench: Bench) -> None:
    """`newton` on an l1 ball of 1,000 features. The shorter stream is still warming up."""

    def seconds(events: int, radius: float) -> str:
        optimizer = OnlineOptimizer(1000, constraints=[L1Ball(radius=radius)], methods=["newton"])
        x, y = data.regression(events + bench.repeats, 1000)
        optimizer.update(x[:events], y[:events])
        runs = []
        for row in range(events, len(y)):
            optimizer.update(x[row : row + 1], y[row : row + 1])  # So that no result is reused.
            started = time.process_time()
            optimizer.result()
            runs.append(time.process_time() - started)
        return f"{statistics.median(runs):.2f}"

    radii = (10, 100, 400)  # The true coefficients have an l1 norm of 500.
    rows = ([f"{n:,}", *(seconds(n, radius) for radius in radii)] for n in (1000, 5000))
    print_table(["Events", *(f"Seconds to a result, radius {r}" for r in radii)], rows)
