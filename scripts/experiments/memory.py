"""One worker's resident memory, and its pace, over ten million events of the clinic example."""

import argparse
import itertools
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hushstream.stream.kafka.producer import produce
from hushstream.stream.pipeline.sections import KafkaSection
from local_kafka import Broker, free_port

from .fleet import Service, clinic_events, clinic_pipeline
from .monte_carlo import print_table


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
                megabytes = service.metric("process_resident_memory_bytes") / 1e6
                return [f"{counted:,}", f"{megabytes:.0f}", f"{pace:,.0f}"]

            marks = range(events // 10, events + 1, events // 10)
            print_table(["Events", "Resident MB", "Events a second"], map(row, marks))


if __name__ == "__main__":
    main()
