"""One event in, one envelope out."""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from collections.abc import Collection, Mapping
from os import PathLike
from typing import Any

import msgspec
import numpy as np

from hushstream.operators.clusters import BUCKETS

from ..decoding.batch import Batch
from ..decoding.debezium import refuse_bare_times
from ..engine.plans import Plans, first_plans, read_plans, refuse_shared_gradients
from ..engine.randomizer import Randomizer
from ..engine.sampler import Sampler
from ..pipeline import Pipeline, load_pipeline
from ..pipeline.slicing.groups import Group
from ..pipeline.slicing.windows import TIMESTAMP
from .budget import Budget
from .contributions import Contributions
from .envelopes import SourceWriter
from .events import EventReader, Values, columns_of, time_field
from .ledger import Entries, Ledger, Spent

NO_LEDGER = (
    "give this person's ledger, which is {} at first, so that their reports can be limited; or, "
    'to send every event and protect only each event, set [privacy] reports = "unlimited"'
)
_SPENDING = threading.Lock()


class Client:
    """Privatizes events where they arise, and writes each as an envelope of reports.

    Its own copy of the pipeline decides what is read, what epsilon is spent, and how many
    envelopes one person may send.

    Of the pipeline's exposed fields, it sends only those named in `expose`. `insecure_seed` makes
    the noise repeatable, and so voids privacy.

    >>> from hushstream.stream import Run, parse_pipeline
    >>> pipeline = parse_pipeline('''
    ...     name = "survey"
    ...     operators.report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    ...     operators.smokers = { type = "proportion", input = "report" }
    ... ''')
    >>> service, client = Run(pipeline), Client(pipeline)
    >>> client.follow(service.plan())
    []
    >>> report = client.report({"smokes": True, "name": "never sent"}, ledger := {})
    >>> print(report)
    {"hushstream":1,"reports":{"report":{"settings":"...","value":[...]}},"id":"...","limit":"..."}
    >>> client.report({"smokes": True}, ledger) is None
    True
    >>> client.due(ledger) is None  # Only send = "at_end" holds a report back.
    True
    >>> service.receive([report])
    >>> service.results().privacy.promise
    'All that a person ever sends is protected by epsilon 1.'
    """

    def __init__(
        self,
        pipeline: Pipeline | str | PathLike[str],
        *,
        expose: Collection[str] = (),
        budget: Budget | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        pipeline = pipeline if isinstance(pipeline, Pipeline) else load_pipeline(pipeline)
        self.pipeline, self.budget, self._seed = pipeline, budget, insecure_seed
        refuse_shared_gradients(pipeline)
        refuse_bare_times(pipeline)
        names = [expose] if isinstance(expose, str) else list(expose)
        self._writer = SourceWriter(pipeline, names, insecure_seed is not None)
        self._time = time_field(pipeline)
        self._fields = tuple(dict.fromkeys([*self._writer.fields, *filter(None, [self._time])]))
        self._reader = EventReader(pipeline, self._fields)
        self._contributions = Contributions(pipeline.limit, self._fields)
        self._is_limited = _keeps_limit(pipeline, budget)
        self._plans: dict[Group, Plans] = {(): first_plans(pipeline)}
        self._ordinals = itertools.count()

    def follow(self, plan: str | bytes | Mapping[str, Any]) -> list[str]:
        """Take the centres, and nothing else, from what `/plan` served.

        Returns the privatizers that the server lacks or has under other settings. It will skip
        their reports. A malformed plan raises `InputError`, and changes nothing.
        """
        self._plans, differing = read_plans(self.pipeline, plan)
        return differing

    def report(
        self, event: Mapping[str, Any], ledger: Ledger | None = None, *, with_id: bool = True
    ) -> str | None:
        """The envelope as JSON, or None if there is nothing to send: `where` drops the event, the
        person's limit is spent, or it is held for `due`.

        It changes the person's `ledger`. Store that before sending. The id makes it safe to resend.
        """
        if ledger is None and (self.budget or self._is_limited):
            raise TypeError("a client with a budget needs a ledger" if self.budget else NO_LEDGER)
        if (values := self._reader.read(event)) is None:
            return None
        moment = columns_of([self._time], values)[self._time].item() if self._time else time.time()
        if ledger is None:
            return self._envelope(values, moment, None, with_id)
        with _SPENDING:
            entries = Entries.of(ledger)
            spent = entries.under(self.pipeline.name, ledger)
            if is_held := self.pipeline.limit.at_end:
                self._contributions.hold(spent, values, moment)
            elif self._spend(entries, spent, moment):
                spent.held = []  # Raw values from an earlier setting, which nothing will send.
            else:
                return None
            entries.write_to(ledger)
        return None if is_held else self._envelope(values, moment, entries.cohort, with_id)

    def due(self, ledger: Ledger) -> str | None:
        """Under send = "at_end", the envelope of a period that is over, or None if none is due.

        Call it until it gives None. It changes the `ledger`, as `report` does.
        """
        with _SPENDING:
            entries, now = Entries.of(ledger), time.time()
            spent, at_end = entries.under(self.pipeline.name, ledger), self.pipeline.limit.at_end
            has_room = self._contributions.has_room
            spent.held = [own for own in spent.held if has_room(spent, own.time)]
            held = next((own for own in spent.held if own.due <= now), None)
            # What was held under another setting is no summary of the kind that is now wanted.
            if not (held and at_end and self._spend(entries, spent, held.time)):
                return None
            spent.held.remove(held)
            entries.write_to(ledger)
        return self._envelope(held.values, held.time, entries.cohort, with_id=True)

    def _spend(self, entries: Entries, spent: Spent, moment: float) -> bool:
        """Every envelope is charged the same, so that being refused says nothing of its values."""
        if self._is_limited and not self._contributions.has_room(spent, moment):
            return False
        if self.budget and not self.budget.spend(entries, self.pipeline.epsilon_per_event):
            return False
        self._contributions.count(spent, moment)
        if self.pipeline.has_cohorts and entries.cohort is None:
            entries.cohort = secrets.randbelow(BUCKETS)
        return True

    def _envelope(self, values: Values, moment: float, cohort: int | None, with_id: bool) -> str:
        columns = columns_of(self._fields, values) | {self._time or TIMESTAMP: np.array([moment])}
        cohorts = np.array([cohort if self.pipeline.has_cohorts else None], np.float64)
        event = Batch(1, columns, cohorts=cohorts, limited=np.array([self._is_limited]))
        # New keys for every report leave no state for threads, forks or copied machines to share.
        ordinal = next(self._ordinals)
        event = Sampler(self.pipeline, 0, self._seed).sample(event, ordinal)
        reports = Randomizer(self.pipeline, 0, self._seed).follow(self._plans, event, ordinal)
        (envelope,) = self._writer.envelopes(reports, event)
        envelope.id = envelope.id if with_id else None
        return msgspec.json.encode(envelope).decode()


def _keeps_limit(pipeline: Pipeline, budget: Budget | None) -> bool:
    """A budget replaces a limit that the file does not state, unless it allows only one report."""
    limit, epsilon = pipeline.limit, pipeline.epsilon_per_event
    if budget and budget.most_reports(epsilon) < 1:
        raise ValueError(f"the budget's epsilon is below the {epsilon:g} that one envelope costs")
    is_replaced = (
        budget and not limit.is_stated and (budget.period or budget.most_reports(epsilon) > 1)
    )
    return bool(limit.reports) and not is_replaced
