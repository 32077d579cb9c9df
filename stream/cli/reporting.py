"""Prints the results of a command that has read its files."""

import logging

from ..errors import HushstreamError
from ..monitoring.shortfalls import shortfalls, starved
from ..monitoring.tables import print_results
from ..pipeline import Pipeline
from ..results import Results

log = logging.getLogger("hushstream")


def report(pipeline: Pipeline, results: Results, as_json: bool) -> None:
    if as_json:
        print(results.to_json())
    else:
        print_results(results)
    for line in shortfalls(pipeline, results):
        log.warning("%s", line)
    if problem := starved(pipeline, results):
        raise HushstreamError(problem)
