"""The collector on one core, under many connections from another."""

import asyncio
import itertools
import os
import re
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from experiments.fleet import CLIENTS, COMMAND
from experiments.monte_carlo import print_table
from hushstream.stream.client import Client
from local_kafka import Broker, free_port

from .racing import ROOT, Bench, pace

SURVEY = ROOT / "deploy" / "example_site" / "survey.toml"
SECONDS = 10


@contextmanager
def collector(pipeline: Path, *options: object) -> Iterator[tuple[int, int]]:
    """Its process id and port."""
    command = [COMMAND, "collect", pipeline, "--listen", "127.0.0.1:0", "--rate", "inf"]
    command += [*map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(
                found[1] for line in process.stderr if (found := re.search(r":(\d+)/", line))
            )
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {0})
            yield process.pid, int(port)
        finally:
            process.terminate()


async def flood(port: int, each: int, connections: int) -> float:
    """Reports a second. Every one has an id of its own."""
    line = (
        Client(SURVEY).report({"uses_blocker": True}, {}, with_id=False)[:-1]
        + f',"id":"{secrets.token_hex(4)}%016x"}}\n'
    )
    size, numbers, started = each * len(line % 0), itertools.count(), time.monotonic()
    head = f"POST /reports HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n"

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.monotonic() < started + SECONDS:
            writer.write((head + line * each % tuple(itertools.islice(numbers, each))).encode())
            assert (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200")
        writer.close()

    await asyncio.gather(*(connection() for _ in range(connections)))
    return next(numbers) / (time.monotonic() - started)


def row(name: str, pipeline: Path, *options: object) -> list[str]:
    with collector(pipeline, *options) as (pid, port):
        single, batched, sizes = asyncio.run(flood(port, 1, 200)), [], []
        for _ in range(4):
            batched.append(asyncio.run(flood(port, 100, 32)))
            status = Path(f"/proc/{pid}/status").read_text()
            sizes.append(f"{int(status.partition('VmRSS:')[2].split()[0]) / 1e3:.0f}")
    return [name, pace(single), pace(sum(batched) / len(batched)), ", ".join(sizes)]


def main(bench: Bench) -> None:
    rows = [row("`--checkpoint`", SURVEY, "--checkpoint", bench.folder / "saved")]
    with Broker(bench.folder, free_port()) as broker:
        for client in CLIENTS:
            text = SURVEY.read_text().replace("[kafka]", f'[kafka]\nclient = "{client}"')
            (pipeline := bench.folder / "survey.toml").write_text(text)
            rows.append(row(client, pipeline, "--brokers", broker.address, "--partitions", 2))
    print_table(["Store", "One a request", "100 a request", "Resident MB, every 10 s"], rows)
