"""Feeds `solve`: each pass over the files goes through the same stages as a stream."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC

from msgspec.structs import asdict

from hushstream.operators.codes import SkipCause
from hushstream.operators.estimators.drift import BlockSums, changes
from hushstream.operators.findings import Finding
from hushstream.operators.optimizers.optimizer import Optimizer
from hushstream.operators.optimizers.problem.events import Events
from hushstream.operators.optimizers.streaming.screening import Screen

from ..decoding.batch import Batch
from ..engine.counts import Counts
from ..engine.inputs import buckets_of, inputs_of, unusable_inputs
from ..engine.people import People
from ..engine.pseudonyms import new_salt
from ..engine.recent_ids import RecentIds
from ..engine.results import Result
from ..engine.stages import pass_through, stages_of
from ..pipeline import Pipeline


class Passes:
    """Reads one optimizer's events again and again, and counts those of the first whole pass."""

    def __init__(
        self,
        pipeline: Pipeline,
        name: str,
        optimizer: Optimizer,
        batches: Callable[[], Iterator[Batch]],
    ) -> None:
        self._pipeline, self._name, self._optimizer = pipeline, name, optimizer
        self._batches = batches
        self.counts, self._skips = Counts(), Counter[SkipCause]()
        self._block_sums: BlockSums | None = None

    def read(self) -> Iterator[Events]:
        pipeline, name, optimizer = self._pipeline, self._name, self._optimizer
        counts, skips, block_sums = Counts(), Counter[SkipCause](), BlockSums.empty()
        screen = Screen.empty(optimizer.problem.size)
        needed = {*pipeline.fields} - {*pipeline.slicing.filter.fields}
        # Nothing of it is kept, and one salt gives a person the same cohort in each pass.
        people = People(pipeline, new_salt(0)) if pipeline.limit.person else None
        stages = stages_of(pipeline, RecentIds(0), people, needed)
        for read in self._batches():
            earlier = counts.parsed - counts.filtered - sum(counts.skipped.values())
            if not (batch := pass_through(stages, read, counts)).size:
                continue
            buckets = buckets_of(pipeline.slicing.unit, batch, [0, batch.size], [(earlier, False)])
            columns, _, times = inputs_of(pipeline, name, batch, {}, buckets)
            events = Events(*(column.values for column in columns))
            if self._block_sums is None:
                unusable = unusable_inputs(pipeline, name, batch)
                skips.update({cause: int(rows.sum()) for cause, rows in unusable.items()})
                screen.usable(events, optimizer.problem.loss.least_target)
                block_sums.add(optimizer, columns, times)
            yield events
        if self._block_sums is None:
            self.counts, self._block_sums = counts, block_sums
            self._skips = skips + Counter(screen.skips) + Counter(counts.skipped)

    def result(self, found: Finding) -> Result:
        """With what the pass showed of drift, and the causes of the events that it lacks."""
        clock, events = self._pipeline.slicing.clock, self.counts.parsed - self.counts.filtered
        if self._block_sums and not self._pipeline.input.independent:
            streams = [(self._block_sums, events)]
            found = found.changed(changes(self._optimizer, streams, clock.zone if clock else UTC))
        unexplained = {self._optimizer.spec.skip_cause: events - found.n - self._skips.total()}
        causes = {
            str(cause): n for cause, n in sorted((self._skips + Counter(unexplained)).items())
        }
        return Result(
            operator=self._name,
            skipped=events - found.n,
            skipped_by_cause=causes,
            epsilon=None,
            **asdict(found),
        )
