"""The commonest values of any text, with no list and no plan."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..contract import Column, Field, Precision, Settings, Spec, Wiring
from ..errors import SettingError
from ..findings import Estimate, Finding
from ..privacy.mechanisms.prefixes import Prefixes
from ..privacy.privatizer import Privatizer, usable_reports
from ..protocols import Migrates
from .dependence import unlisted_widening
from .intervals import ALPHA, watched_width
from .long_histogram import ReportCounter, ReportCounts, total_counts
from .prefix_search import Candidates, search

# Standard errors of the rows for whole texts. A term this common is usually found.
FOUND_FROM = 6.0
LEAST_ERRORS = 3.0  # A candidate with fewer than this many standard errors needs no second look.


class TopTermsSettings(Settings, frozen=True, tag="top_terms"):
    """The keys of a `top_terms` operator."""

    input: str
    k: Annotated[int, Meta(ge=1, le=1000)] = 10

    def build(self, wiring: Wiring) -> TopTerms:
        source = wiring.source("input", Field(self.input, "number"))
        if isinstance(source, Privatizer) and isinstance(source.mechanism, Prefixes):
            return TopTerms(source, source.mechanism, self.k)
        raise SettingError("input", "must be a privatizer that has `text`")


class Term(NamedTuple):
    """A text that the search has found, with its estimated share."""

    value: float
    stderr: float
    chance: float
    """Its part of the chance of a wrong interval."""
    text: str


class TopTerms(ReportCounter, Migrates[ReportCounts]):
    """Finds the commonest texts and their shares, from private reports of their prefixes.

    A term is listed once its interval excludes 0. All the candidates share one chance of error,
    by the weights that the search gave them, so the intervals allow for the choice.
    """

    mechanism: Prefixes
    adaptable_keys = ("k",)

    def __init__(self, privatizer: Privatizer, mechanism: Prefixes, k: int) -> None:
        self.inputs, self.k = (privatizer,), k
        self.mechanism, self.oracle = mechanism, mechanism.oracle
        chance = self.oracle.other_chance
        self._noise = chance * (1 - chance) / self.oracle.contrast**2
        self._whole_share = float(np.mean(mechanism.lengths == mechanism.size))
        self._deviation = FOUND_FROM / 1.96 * math.sqrt(self._noise / self._whole_share)

    def describe(self) -> str:
        return f"the {self.k} commonest terms"

    @cached_property
    def spec(self) -> Spec:
        return Spec("terms", Precision(self._deviation, "share that a term needs to be found"))

    def _positions(self, columns: Sequence[Column]) -> Ints:
        return np.asarray(usable_reports(columns[0].values) @ [self.mechanism.alphabet[1], 1])

    def read_clustered(
        self, states: Sequence[ReportCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        counts = total_counts(states)
        if not (n := int(counts.sum())):
            return [Finding(n=0, estimates={}, detection_limit=None)]
        terms = list(self._terms(counts.reshape(self.mechanism.alphabet), n))
        values = np.array([0, *(term.value for term in terms)])
        variances = np.array([self._noise, *(n * term.stderr**2 for term in terms)])
        wider = unlisted_widening(clusterings, variances, values)
        estimates = {}
        for term, stderr, stretch in zip(terms, wider.stderr[1:], wider.interval[1:], strict=True):
            if (margin := watched_width(n, term.chance) * term.stderr * stretch) < term.value:
                value, ends = min(term.value, 1), (term.value - margin, min(term.value + margin, 1))
                estimates[term.text] = Estimate.of(
                    value, term.stderr * stderr, min(ends[0], value), ends[1]
                )
        ranked = sorted(estimates.items(), key=lambda pair: (-(pair[1].value or 0), pair[0]))
        limit = self._detection_limit(n / float(wider.stderr[0]) ** 2)
        found = Finding(n=n, estimates=dict(ranked[: self.k]), detection_limit=min(limit, 1.0))
        return [wider.marked(found)]

    def _detection_limit(self, n: float) -> float:
        """The share s that is FOUND_FROM times its own error, which grows with s."""
        scale = FOUND_FROM**2 / (n * self._whole_share)
        half = scale / self.oracle.contrast / 2
        return half + math.sqrt(half**2 + scale * self._noise)

    def _terms(self, counts: Floats, n: int) -> Iterator[Term]:
        if n < self.mechanism.rows or 2 * self._deviation > 3 * math.sqrt(n):
            return  # No term could be found yet.
        sizes, oracle = counts.sum(axis=1), self.oracle
        senders = (
            oracle.support_counts(counts) - sizes[:, None] * oracle.other_chance
        ) / oracle.contrast
        # All the other terms add about their mean share to a bucket.
        senders = (senders - sizes[:, None] / oracle.points) / (1 - 1 / oracle.points)
        for candidates in search(self.mechanism, senders * (self.mechanism.rows / n)):
            yield from self._measured(candidates, senders, sizes[candidates.rows])

    def _measured(self, candidates: Candidates, senders: Floats, sizes: Floats) -> Iterator[Term]:
        """Estimate each candidate's share, and keep the clear ones.

        An error is at least the spread between the rows, which shows collisions of hashes.
        """
        rows, size = candidates.rows, max(sizes.sum(), 1)
        found = senders[rows, self.mechanism.buckets(candidates.digests[:, None], rows)]
        values = found.sum(axis=1) / size
        spreads = ((found - np.outer(values, sizes)) ** 2).sum(axis=1) * len(rows) / (len(rows) - 1)
        chances = self.oracle.other_chance + self.oracle.contrast * np.clip(values, 0, 1)
        errors = (
            np.sqrt(np.maximum(spreads, size * chances * (1 - chances) / self.oracle.contrast**2))
            / size
        )
        for index in np.flatnonzero(values > LEAST_ERRORS * errors).tolist():
            chance = (
                ALPHA / self.mechanism.size * math.exp(max(candidates.log_weights[index], -600))
            )
            with suppress(UnicodeDecodeError):
                text = bytes(candidates.texts[index].tolist()).decode()
                yield Term(float(values[index]), float(errors[index]), chance, text)
