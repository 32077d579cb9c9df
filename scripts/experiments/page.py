"""The live page of 1,000 groups in 24 windows, while events arrive. It needs Chromium."""

import itertools
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from local_kafka import free_port

from .fleet import COMMAND
from .monte_carlo import print_table
from .screenshot import chromium

PIPELINE = """
    name = "shops"
    input = { group_by = ["shop"], time = "t", window = "1h", compare = { shop = "shop 0" } }
    operators.report = { type = "privatizer", input = "bought", epsilon = 2.0 }
    operators.buyers = { type = "proportion", input = "report" }
"""
GROUPS, WINDOWS, BACKLOG, EVERY_SECOND = 1000, 24, 960_000, 10_000
WATCHED_SECONDS = 30
SIZES = "performance.getEntriesByType('resource').map(r => [r.transferSize, r.decodedBodySize])"


def send(pipe: IO[str]) -> None:
    random = np.random.default_rng(0)
    with suppress(OSError, ValueError):
        pipe.write("shop,t,bought\n")
        for sent in itertools.count(0, EVERY_SECOND):
            hour, shops = (
                min(sent * WINDOWS // BACKLOG, WINDOWS - 1),
                random.integers(GROUPS, size=EVERY_SECOND),
            )
            rows = zip(shops, random.random(EVERY_SECOND) < shops / GROUPS, strict=True)
            pipe.writelines(
                f"shop {n},{1_800_000_000 + 3600 * hour},{int(bit)}\n" for n, bit in rows
            )
            pipe.flush()
            time.sleep(sent >= BACKLOG)


def main() -> None:
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        (path := Path(folder) / "shops.toml").write_text(PIPELINE)
        command = [COMMAND, "replay", path, "-", "--listen", address]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as replay:
            try:
                threading.Thread(target=send, args=(replay.stdin,), daemon=True).start()
                replay.stderr.readline()
                (page := browser.new_page()).goto(f"http://{address}")
                while int(page.locator("body[data-events]").get_attribute("data-events")) < BACKLOG:
                    page.wait_for_timeout(500)
                loads = []
                for _ in range(5):
                    page.close()
                    page, started = browser.new_page(), time.monotonic()
                    page.goto(f"http://{address}")
                    page.wait_for_selector(".groups tr:nth-child(1000)", state="attached")
                    loads.append(time.monotonic() - started)
                page.evaluate("performance.clearResourceTimings()")
                page.wait_for_timeout(1000 * WATCHED_SECONDS)
                rates = np.sum(page.evaluate(SIZES), axis=0) / 1000 / WATCHED_SECONDS
            finally:
                replay.kill()
    figures = np.median(loads), max(loads), *rates
    headings = ["Seconds to load: median of 5", "most", "kB a second: sent", "unpacked"]
    print_table(headings, [[f"{figure:.3g}" for figure in figures]])


if __name__ == "__main__":
    main()
