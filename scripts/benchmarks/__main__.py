"""Runs hushstream and its peers on the same data, on one thread, and prints medians and ratios."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from . import collecting, fitting, headline, limits, measuring, replaying, serving
from .racing import Bench

PARTS = {
    "headline": headline.main,
    "headline-on-kafka": serving.headline,
    "fitting": fitting.main,
    "measuring": measuring.main,
    "replaying": replaying.main,
    "serving": serving.main,
    "workers": serving.workers,
    "latency": serving.latency,
    "predicting": serving.predicting,
    "collecting": collecting.main,
    "start-up": limits.start_up,
    "memory": limits.memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--against", metavar="COMMIT", help="only race the fits of that commit")
    arguments = parser.parse_args()
    for unknown in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown!r}")
    parts = {part: PARTS[part] for part in arguments.parts or PARTS}
    if arguments.against:
        parts = {"fitting": partial(fitting.against, commit=arguments.against)}
    for part, run in parts.items():
        print(f"\n## {part}\n")
        with tempfile.TemporaryDirectory() as folder:
            run(Bench(Path(folder), arguments.repeats))
