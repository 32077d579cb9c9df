"""One worker's resident memory, and its pace, over ten million events of the clinic example."""

import argparse
import itertools
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hushstream.stream.kafka.producer import produce
from hushstream.stream.pipeline.sections import KafkaSection
from local_kafka import Broker, free_port

from .fleet import HTTP, Service, clinic_events, clinic_pipeline
from .monte_carlo import print_table


def resident_megabytes(service: Service) -> float:
    with HTTP.open(f"{service.url}/metrics") as response:
        found = re.search(r"^process_resident_memory_bytes (.*)", response.read().decode(), re.M)
    return float(found[1]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    events = parser.parse_args().events
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch), free_port()) as broker:
        produce(
            KafkaSection("events", broker.address), itertools.islice(clinic_events(), events), 6
        )
        pipeline = clinic_pipeline(Path(scratch, "p.toml"), broker.address, "events")
        with closing(Service(pipeline)) as service:
            service.reach(1)
            started = time.monotonic()

            def row(mark: int) -> list[str]:
                counted = service.reach(mark, 3600)["events"]
                pace = counted / (time.monotonic() - started)
                return [f"{counted:,}", f"{resident_megabytes(service):.0f}", f"{pace:,.0f}"]

            marks = range(events // 10, events + 1, events // 10)
            print_table(["Events", "Resident MB", "Events a second"], map(row, marks))


if __name__ == "__main__":
    main()
