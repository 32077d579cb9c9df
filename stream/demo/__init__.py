"""The demo's data and its captions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from rich.console import Group, RenderableType

from hushstream.operators.findings import Estimate

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..engine.results import Result, Results
from ..files import FileSource
from ..monitoring.tables import convergence_table, estimates_table, plain
from ..offline.replay import resampled
from ..pipeline import load_pipeline
from ..state.run import Run
from ..web.page.outline import Captions

RAND_ROWS = Path(__file__).with_name("randhie.csv.gz")

MEANINGS = {
    "physlm": "disability",
    "disea": "diseases",
    "lncoins": "coinsurance",
    "idp": "deductible",
    "lpi": "incentive",
    "fmde": "cost limit",
}
WAIT_RATE = 0.05  # A minute. No real column follows a one-parameter family, so this one is drawn.
METHODS_REMARK = (
    "sgd keeps bouncing off the constraints. dual_averaging settles on them, but is slow "
    "along the curved one. rda settles, and follows the curve."
)


class Demo:
    """The demo's run, with the events that feed it and the words that explain it."""

    def __init__(self) -> None:
        pipeline = load_pipeline(Path(__file__).with_name("demo.toml"))
        (question,), (self._wait,) = map(pipeline.fields_of, ("fair_health", "wait"))
        real = [field for field in pipeline.fields if field != self._wait]
        self.rows = list(FileSource(pipeline, [RAND_ROWS], real).batches(DEFAULT_BATCH_SIZE))
        self.run = Run(pipeline)
        self.run.void_privacy()
        # The data are public, which is the only reason that the truth may be shown.
        answers = np.concatenate([batch.columns[question] for batch in self.rows])
        self.truth = float(answers.mean())
        self.source = (
            f"RAND health data: {len(answers):,} real rows, resampled; waits are simulated"
        )

    def batches(self, count: int | None, size: int) -> Iterator[Batch]:
        random = np.random.default_rng(1)
        for batch in resampled(self.rows, count, size, seed=0):
            waits = random.exponential(1 / WAIT_RATE, batch.size)
            yield replace(batch, columns=batch.columns | {self._wait: waits})

    def captions(self) -> Captions:
        return Captions(
            f"{self.source}.",
            {
                "fair_health": "What share rate their health as fair?",
                "wait": "At what rate do waits end, per minute?",
                "visits": "What adds doctor visits?",
            },
            {
                "fair_health": "Each answer may be flipped at random before it is counted. These "
                f"data are public, so the unflipped truth is known: {self.truth:.4f}.",
                "wait": "Each wait becomes one bit, shorter or longer than the present estimate "
                f"expects, which may be flipped too. The simulated truth is {WAIT_RATE}.",
                "visits": "Four methods fit the same regression, with no effect below 0 and a cap "
                f"on their joint size. {METHODS_REMARK}",
            },
            MEANINGS,
        )

    def view(self, results: Results, url: str) -> RenderableType:
        """The demo's results, to fit a terminal of 80 by 24."""
        health = results.of("fair_health").estimates["proportion"]
        wait = results.of("wait").estimates["rate"]
        methods = [_in_words(result) for result in results.results if result.operator == "visits"]
        return Group(
            plain(self.source, "dim"),
            plain(f"{results.events:,} events. Watch it live at {url}. Ctrl-C stops.", "dim"),
            _question("1. Who is in fair health?", _private_answer(health, self.truth, ".1%")),
            _question("2. How fast do waits end?", _private_answer(wait, WAIT_RATE, ".3f")),
            plain("   Both come from one bit a person, flipped at random.", "dim"),
            _question("3. What adds doctor visits?", "No effect below 0, and a cap on their size."),
            estimates_table(methods),
            convergence_table(methods),
            plain(METHODS_REMARK),
        )


def _question(question: str, answer: str) -> RenderableType:
    return plain(f"{question} ", "bold cyan") + plain(answer, "not bold default")


def _private_answer(estimate: Estimate, truth: float, form: str) -> str:
    if estimate.value is None:
        return "Waiting for the first answers."
    ends = f"{estimate.lower:{form}} to {estimate.upper:{form}}"
    return f"{estimate.value:{form}} ({ends}); the truth is {truth:{form}}"


def _in_words(result: Result) -> Result:
    estimates = {MEANINGS.get(name, name): value for name, value in result.estimates.items()}
    return msgspec.structs.replace(result, estimates=estimates)
