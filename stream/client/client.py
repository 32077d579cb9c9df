"""One event in, one envelope out."""

from __future__ import annotations

import hmac
import itertools
import math
import secrets
import threading
from collections.abc import Collection, Mapping
from os import PathLike
from typing import Any

import msgspec

from hushstream.operators.clusters import BUCKETS
from hushstream.operators.contract import Column, Context
from hushstream.operators.privacy.noise import Noise

from ..decoding.json_format import read_event
from ..engine.plans import Plans, first_plans, read_plans
from ..engine.randomizer import Randomizer
from ..pipeline import Pipeline, load_pipeline
from ..pipeline.columns import Columns, evaluate, missing
from ..pipeline.slicing.groups import Group
from .budget import Budget
from .envelopes import EnvelopeWriter
from .ledger import Entries, Ledger

MOST_PAID = 1000  # An answer that is forgotten is only charged again.
_SPENDING = threading.Lock()


class Client:
    """Privatizes events where they arise, and writes each as an envelope of reports.

    Its own copy of the pipeline decides what is read and what epsilon is spent.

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
    >>> report = client.report({"smokes": True, "name": "never sent"})
    >>> print(report)
    {"hushstream":1,"reports":{"report":{"settings":"...","value":[...]}}}
    >>> service.receive([report])
    >>> service.results().of("smokers").n
    1
    """

    def __init__(
        self,
        pipeline: Pipeline | str | PathLike[str],
        *,
        expose: Collection[str] = (),
        budget: Budget | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else load_pipeline(pipeline)
        self.budget, self._seed = budget, insecure_seed
        names = [expose] if isinstance(expose, str) else list(expose)
        self._writer = EnvelopeWriter(self.pipeline, names, insecure_seed is not None)
        self._plans: dict[Group, Plans] = {(): first_plans(self.pipeline)}
        self._memoized = [n for n, p in self.pipeline.privatizers.items() if p.memoize]
        self._ordinals = itertools.count()

    def follow(self, plan: str | bytes | Mapping[str, Any]) -> list[str]:
        """Take the centres, and nothing else, from what `/plan` served.

        Returns the privatizers that the server lacks or has under other settings. It will skip
        their reports. A malformed plan raises `InputError`, and changes nothing.
        """
        self._plans, differing = read_plans(self.pipeline, plan)
        return differing

    def report(
        self, event: Mapping[str, Any], ledger: Ledger | None = None, *, with_id: bool = False
    ) -> str | None:
        """The envelope as JSON, or None if the budget is spent. `with_id` makes it safe to resend.

        A budget or `memoize` needs the person's ledger, and changes it. Store that before sending.
        """
        pipeline, needs_ledger = self.pipeline, bool(self.budget or self._memoized)
        if needs_ledger == (ledger is None) and (needs_ledger or not pipeline.slicing.unit):
            raise TypeError(
                "a client with a budget or `memoize` needs a ledger, and one without takes none"
            )
        columns, cohort = read_event(self._writer.fields, event), None
        # New keys for every report leave no state for threads, forks or copied machines to share.
        reports = Randomizer(pipeline, 0, self._seed).follow(
            self._plans, columns, next(self._ordinals)
        )
        if ledger is not None:
            with _SPENDING:
                if not self._enter(entries := Entries.of(ledger), columns, reports):
                    return None
                entries.write_to(ledger)
            cohort = entries.cohort if pipeline.slicing.unit else None
        (envelope,) = self._writer.envelopes(reports, columns)
        envelope.cohort, envelope.id = cohort, secrets.token_urlsafe(12) if with_id else None
        return msgspec.json.encode(envelope).decode()

    def _enter(self, entries: Entries, columns: Columns, reports: dict[str, Column]) -> bool:
        """Memoizes the `reports` in place, and pays for them if the budget allows."""
        epsilons = self.pipeline.epsilons
        costs = {
            name: epsilons[name] for name, sent in reports.items() if not missing(sent.values)[0]
        }
        for name in costs.keys() & self._memoized:
            entries.secret = entries.secret or secrets.token_hex(32)
            reports[name], receipt = self._repeatable(name, columns, entries.secret)
            if receipt in entries.paid:
                costs[name] = 0.0
            elif self.budget:
                entries.paid = [*entries.paid[1 - MOST_PAID :], receipt]
        if self.pipeline.slicing.unit and entries.cohort is None:
            entries.cohort = secrets.randbelow(BUCKETS)
        cost = math.fsum(costs.values()) if costs else None
        return not self.budget or self.budget.spend(entries, cost, self.pipeline.epsilon_per_event)

    def _repeatable(self, name: str, columns: Columns, secret: str) -> tuple[Column, str]:
        """A memoized report and its receipt. The answer keys the noise, and is never stored."""
        privatizer = self.pipeline.privatizers[name]
        inputs = [evaluate(source, columns) for source in privatizer.inputs]
        answer = (
            name,
            self.pipeline.fingerprints.reports[name],
            (privatizer.standardised(inputs) + 0.0).tolist(),
        )
        digest = hmac.digest(secret.encode(), msgspec.json.encode(answer), "sha512")
        draws = Noise(int.from_bytes(digest[:32])).draws(0, 1)
        return privatizer.apply(inputs, Context(draws, ())), digest[32:44].hex()
