"""Three workers on six partitions, under load and faults. Is each event counted once, and
does it have one report? With --collectors: is each acknowledged report counted once, and is each
final window right?"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from kafka import KafkaProducer

from . import collected_faults
from .fleet import (
    clinic_events,
    largest_gap,
    read_topic,
    wait_for,
)
from .trial import CLUSTER_FAULTS, FAULTS, PARTITIONS, Trial

EVENTS_PER_SECOND = 1000
SEEDED = ("--insecure-seed", 1)
OUTPUTS = "".join(f'{kind}_topic = "{kind}"\n' for kind in ("results", "reports", "rejects"))
BAD_ONE_IN = 500


class Outcome(NamedTuple):
    sent: int
    counted: list[int]
    """By each worker at the end."""
    gap: float
    """From the results of an undisturbed run."""
    unreported: int
    """Events that do not have exactly one committed report, or one rejection."""
    versions: int
    """The most different reports of one event, those of aborted transactions included."""
    faults: Counter[str]
    recoveries: dict[str, list[float]]
    """Seconds from a worker's end until every partition has committed again."""
    stops: list[float]


class RawTrial(Trial):
    """A trial in which the workers add the noise, and write each event's report to a topic."""

    def feed(self, stop: Event) -> int:
        """Each event has its own timestamp, which its report keeps."""
        events, sent, first = clinic_events(), [], round(1000 * time.time())
        with closing(KafkaProducer(bootstrap_servers=self.address, linger_ms=20)) as sender:
            while not stop.wait(0.1):
                for _ in range(EVENTS_PER_SECOND // 10):
                    number = len(sent)
                    value = next(events) if (number + 1) % BAD_ONE_IN else b"?"
                    place = {"partition": number % PARTITIONS, "timestamp_ms": first + number}
                    sent.append(sender.send("events", value, **place))
            return sum(1 for future in sent if future.get(120))

    def audit(self, sent: int) -> tuple[int, int]:
        """`Outcome.unreported` and `Outcome.versions`."""
        committed = Counter(record.timestamp for record in read_topic(self.address, "reports"))
        committed.update(record.key for record in read_topic(self.address, "rejects"))
        written = read_topic(self.address, "reports", "read_uncommitted")
        different = {(record.timestamp, hash(record.value)) for record in written}
        versions = Counter(timestamp for timestamp, _ in different)
        repeated = sum(count > 1 for count in committed.values())
        return abs(sent - len(committed)) + repeated, max(versions.values())

    def last_published(self) -> int:
        *_, last = read_topic(self.address, "results")
        return json.loads(last.value)["events"]

    def undisturbed(self, events: int) -> dict[str, Any]:
        pipeline = self.pipeline("calm", 'group = "calm"\nstate_topic = "calm"')
        return self.start(pipeline).reach(events, 600)


def measure(
    folder: Path, count: int, session: float, seed: int = 0, brokers: int = 1, seeded: bool = True
) -> Outcome:
    """Only seeded noise can equal an undisturbed run's, and only secure noise can show versions."""
    with ExitStack() as stack:
        trial = RawTrial(folder, session, stack, seed, brokers)
        trial.serve(OUTPUTS, "", *SEEDED * seeded)
        sent, faults = trial.disturb(trial.feed, FAULTS + CLUSTER_FAULTS * (brokers > 1), count)
        finals = [worker.reach(sent) for worker in trial.workers]
        calm = trial.undisturbed(sent)
        counted = [worker.results()["events"] for worker in trial.workers]
        wait_for(lambda: trial.last_published() >= sent, "the last results")
        for document in calm, *finals:  # The centres of `wait` depend on timing.
            repeatable = (own for own in document["results"] if own["operator"] != "wait")
            document["results"] = [own for own in repeatable if seeded or not own["epsilon"]]
        gap = max(largest_gap(final["results"], calm["results"]) for final in finals)
        audited = trial.audit(sent)
        return Outcome(sent, counted, gap, *audited, faults, trial.recoveries, trial.stops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--brokers", type=int, default=3)
    parser.add_argument("--session", type=float, default=10, help="the session timeout, in seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the logs in this new folder")
    parser.add_argument("--collectors", action="store_true", help="send reports through collectors")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        settings = folder, given.faults, given.session, given.seed, given.brokers
        if given.collectors:
            sys.exit(not collected_faults.report(collected_faults.measure(*settings)))
        found = measure(*settings, False)
    print(f"faults: {dict(found.faults)}\nsent {found.sent:,}; counted {found.counted}")
    print(f"largest gap of the fit from an undisturbed run's: {found.gap:.1e}")
    print(f"events without exactly one committed report or rejection: {found.unreported}")
    print(f"most versions of a report, aborted ones included: {found.versions}")
    for name, seconds in {**found.recoveries, "SIGTERM to exit": found.stops}.items():
        print(f"{name}: median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s")
    is_exact = set(found.counted) == {found.sent} and found.gap < 1e-9 and not found.unreported
    sys.exit(not is_exact or found.versions > 2)


if __name__ == "__main__":
    main()
