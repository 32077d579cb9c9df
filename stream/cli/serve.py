"""`hushstream serve`"""

import logging
from contextlib import closing

from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.messages import MessageDecoder
from ..loop import pump
from ..monitoring.board import Board
from ..monitoring.http import listening
from ..monitoring.rejects import RejectLog
from ..monitoring.shortfalls import shortfalls
from ..pipeline import load_pipeline
from ..run import Run
from .options import (
    DEFAULT_ADDRESS,
    Brokers,
    InsecureSeed,
    Listen,
    PipelinePath,
    Privatized,
    address,
    kafka_section,
    stop_on_signal,
)

log = logging.getLogger("hushstream")


def serve(
    pipeline_path: PipelinePath,
    brokers: Brokers = None,
    listen: Listen = DEFAULT_ADDRESS,
    privatized: Privatized = False,
    insecure_seed: InsecureSeed = None,
) -> None:
    """Run a pipeline over a Kafka topic, and serve its results and metrics."""
    from ..kafka.consumer import TopicSource  # Imports the Kafka client.

    pipeline = load_pipeline(pipeline_path)
    kafka, (host, port) = kafka_section(pipeline, brokers), address(listen or DEFAULT_ADDRESS)
    run = Run(pipeline, insecure_seed=insecure_seed)
    board = Board(run)
    decoder = EnvelopeDecoder(pipeline) if privatized else MessageDecoder(pipeline.fields)
    with (
        closing(TopicSource(kafka, decoder)) as source,
        listening(host, port, board, lambda: source.lag) as url,
    ):
        stop = stop_on_signal()
        log.info("reading %r from %s; listening on %s", kafka.topic, kafka.brokers, url)
        if insecure_seed is not None:
            log.warning("the noise is seeded, so the results are not private")
        elif pipeline.epsilons and not privatized:
            log.info(
                "state is in memory: a restart reads the topic again, and spends epsilon again"
            )
        pump(source.batches(stop), run, [RejectLog(), board])
    results = run.results()
    for line in shortfalls(pipeline, results):
        log.warning("%s", line)
    log.info("stopped after %s events", f"{results.events:,}")
