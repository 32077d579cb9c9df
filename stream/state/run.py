"""A pipeline's running state over all partitions."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from ..decoding.batch import Batch
from ..decoding.debezium import refuse_bare_times
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.values import read_columns
from ..engine.cell import Learned
from ..engine.completeness import Unread, is_final
from ..engine.merging import Merger
from ..engine.partition import Partition
from ..engine.plans import write_plans
from ..engine.results import Freshness, Result, Results
from ..engine.runs import Runs, including, joined
from ..engine.served_models import LazyResults
from ..pipeline import Pipeline
from ..pipeline.slicing.filtering import marks_beside
from . import snapshots
from .run_state import RunState, topic_partitions
from .stream_time import StreamTime


class Run(RunState):
    """A running pipeline. Feed it events, and read its results at any time.

    `insecure_seed` makes the noise repeatable, and so voids privacy.

    >>> from hushstream.stream import parse_pipeline
    >>> pipeline = parse_pipeline('''
    ...     name = "survey"
    ...     operators.report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    ...     operators.smokers = { type = "proportion", input = "report" }
    ... ''')
    >>> run = Run(pipeline)
    >>> run.update({"smokes": [True, False, False, False] * 25_000})
    >>> 0.2 < run.results().of("smokers").estimates["proportion"].value < 0.3
    True
    >>> Run.restore(pipeline, run.save()).results() == run.results()
    True
    """

    def __init__(self, pipeline: Pipeline, *, insecure_seed: int | None = None) -> None:
        super().__init__(pipeline, insecure_seed=insecure_seed)
        self._merger, self._resampled, self._has_ended = Merger(pipeline), False, False
        self._merger_of_unshown = Merger(pipeline)  # Each remembers only its last readings.
        self._may_be_shown = True  # A state that is loaded may have been, by an earlier run.
        self._shown_final: Runs = []

    @classmethod
    def restore(
        cls,
        pipeline: Pipeline,
        snapshot: bytes,
        *,
        reset: Collection[str] = (),
        insecure_seed: int | None = None,
    ) -> Run:
        """`reset` names the operators that may lose their state, if their settings changed."""
        run = cls(pipeline, insecure_seed=insecure_seed)
        snapshots.load_file(run, snapshot, reset)
        return run

    def save(self) -> bytes:
        self._may_be_shown = True  # By a run that is restored from it.
        return snapshots.save_file(self)

    def update(self, columns: Mapping[str, Any], *, partition: int = 0) -> None:
        """Take events as columns: lists, arrays, or a data frame."""
        marks = [mark for mark in marks_beside(self.pipeline.fields) if mark.name in columns]
        batch = Batch.of(read_columns([*self.pipeline.fields, *marks], columns), partition)
        refuse_bare_times(self.pipeline, columns)
        self.feed(batch)

    def receive(self, reports: Iterable[str | bytes], *, partition: int = 0) -> None:
        """Take the envelopes that clients made."""
        reports = [reports] if isinstance(reports, str | bytes) else reports
        messages = [r.encode(errors="surrogatepass") if isinstance(r, str) else r for r in reports]
        decoder = EnvelopeDecoder(self.pipeline)
        self.feed(decoder.decode(messages, range(len(messages)), "", "", partition))

    def feed(self, batch: Batch) -> None:
        """Take events that a source has decoded."""
        deque(self._learn(batch), maxlen=0)

    def learn(self, batch: Batch) -> list[Learned]:
        """The same, and return them with their reports and predictions."""
        return list(self._learn(batch))

    def void_privacy(self) -> None:
        """Record that events repeat, so that one person's answer is spent many times."""
        self.privacy_holds, self._resampled = False, True

    def end(self) -> None:
        """Record that no event will follow, so that windows under `grace` are final.

        >>> from hushstream.stream import parse_pipeline
        >>> run = Run(parse_pipeline('''
        ...     name = "shop"
        ...     input = { time = "at", window = "1d", grace = "1h" }
        ...     operators.buyers = { type = "proportion", input = "bought" }
        ... '''))
        >>> run.update({"at": ["2031-03-05T09:00"], "bought": [1]})
        >>> run.end()
        >>> run.results().of("buyers").window.final
        True
        """
        self._has_ended = True
        self._keep_final()

    def expect(self, partitions: Iterable[int]) -> None:
        """Make these partitions, so that no window is final until they too have passed it."""
        if self._may_be_shown:
            self._keep_final()
        for number in partitions:
            watermark = self.partition(number).watermark
            if self._shown_final:
                watermark.final = joined([*watermark.final, *self._shown_final])

    def pause(self) -> None:
        """Record that all events so far are read. A partition with too few to end a crowd's
        windows then takes the others' word, for those that its own events have left."""
        if self.pipeline.crowd and (windows := self.pipeline.slicing.windows):
            stream = StreamTime.of(self._in_order(), windows)
            for own in self.partitions.values():
                if (latest := own.retention.latest(windows.kept)) is not None:
                    own.watermark.finalize(stream.held, min(stream.final_before, latest))

    def plan(self) -> str:
        """What clients should follow, as JSON."""
        return write_plans(self.pipeline, self._merger.plans(self._in_order()))

    def results(self) -> Results:
        return self.read().whole()

    def read(self) -> LazyResults:
        """The results, with their served models not yet worked out."""
        results, models = self._merged(self._merger)
        freshness = tuple(
            Freshness(number, at.offset, at.lost, at.committed_at, at.unpublished)
            for number, at in sorted(self.positions.items())
        )
        results = replace(results, resampled=self._resampled, partitions=freshness)
        return LazyResults(results, models)

    def results_in(self, windows: Sequence[int]) -> tuple[Result, ...]:
        """The entries of some windows that are held, but not shown."""
        return self._merged(self._merger_of_unshown, windows).results.results if windows else ()

    def _merged(self, merger: Merger, windows: Sequence[int] = ()) -> LazyResults:
        unread, self._may_be_shown = Unread(has_ended=self._has_ended), True
        if self.positions:
            numbers = topic_partitions(self.positions)
            is_behind = any(n not in self.positions or self.positions[n].is_behind for n in numbers)
            unread = Unread(numbers, is_behind)
        promise = self.privacy_holds, self.report_versions
        results, models = merger.results(self._in_order(), *promise, unread, windows)
        entries = tuple(map(self._with_offsets, results.results))
        return LazyResults(replace(results, results=entries), models)

    def _with_offsets(self, result: Result) -> Result:
        if not (result.outliers and (at := self.positions)):
            return result
        located = (at[o.partition].located(o) if o.partition in at else o for o in result.outliers)
        return replace(result, outliers=tuple(located))

    def _learn(self, batch: Batch) -> Iterator[Learned]:
        self.privacy_holds &= not batch.seeded
        self.expect([batch.partition])
        return self.partitions[batch.partition].learn(batch)

    def _keep_final(self) -> None:
        """A crowd's results may have been read, so no partition may add to the windows that are
        final now: not a new partition, nor one whose clock goes back."""
        windows, self._may_be_shown = self.pipeline.slicing.windows, self._has_ended
        if self.pipeline.crowd and windows and not self.positions:
            partitions, unread = self._in_order(), Unread(has_ended=self._has_ended)
            held = sorted({n for own in partitions for n in own.windows if n is not None})
            final = [n for n in held if is_final(n, partitions, windows, unread)]
            self._shown_final = including(self._shown_final, final)
            for own in partitions:
                own.watermark.final = including(own.watermark.final, final)

    def _in_order(self) -> list[Partition]:
        return [self.partitions[number] for number in sorted(self.partitions)]
