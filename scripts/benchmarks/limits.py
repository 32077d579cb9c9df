"""Start-up times, and how memory grows with the events."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import hushstream
from experiments.fleet import CLINIC, COMMAND
from experiments.monte_carlo import print_table

from . import data, shop
from .racing import Bench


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
