"""Workers that a test steps by hand."""

import json
import time

from hushstream.stream import Run, load_pipeline
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.service.job import Job
from hushstream.stream.service.process import Process
from hushstream.stream.service.worker import Worker

NEVER = 60  # As commit_seconds: it commits only when told to.


def started(stack, path, seed=1, **options):
    pipeline = load_pipeline(path)
    job = Job(pipeline, pipeline.kafka, seed=seed, **options)
    process = Process(job, LiveStatus(Run(pipeline), is_loaded=False))
    stack.callback(process.close)
    worker = Worker(process)
    stack.callback(worker.close)
    return worker


def step_until(condition, *workers):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        for worker in workers:
            worker.step()


def reach(count, *workers):
    def has_reached(worker):
        return worker.status.is_loaded and worker.status.results.events >= count

    step_until(lambda: all(map(has_reached, workers)), *workers)
    return json.loads(workers[0].status.lazy.whole().to_json())


def read_to(offset, worker):
    step_until(lambda: worker.owned and worker.owned.offsets.get(0) == offset, worker)
