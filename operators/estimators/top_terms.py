"""The commonest values of any text, with no list and no plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..contract import Column, Field, Precision, Settings, Spec, Wiring
from ..errors import SettingError
from ..findings import Estimate, Finding, Selection
from ..privacy.mechanisms.prefixes import Prefixes, extended, text_of
from ..privacy.privatizer import Privatizer, usable_reports
from ..protocols import Migrates, Searches
from .among_answers import if_all_answer, too_few_answers, with_answered
from .dependence import Widening, unlisted_widening
from .impossible import Ceilings
from .intervals import ALPHA, watched_width
from .long_histogram import ReportCounter, ReportCounts, support_limits, total_counts
from .prefix_search import Candidates, measuring_rows, search
from .ratios import Ratios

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
            return TopTerms(source, source.mechanism, self.k, wiring.ignore_case)
        raise SettingError("input", "must be a privatizer that has `text`")


class Term(NamedTuple):
    """A text that the search has found, with its estimated share."""

    value: float
    stderr: float
    selection: Selection
    text: str


def _joined(terms: Iterable[Term]) -> list[Term]:
    """Add up the spellings of one term, as older clients send them. Their intervals add too."""
    found: dict[str, Term] = {}
    for value, stderr, (chance, spellings), text in terms:
        if own := found.get(key := text.removesuffix("…")):
            value, stderr = value + own.value, stderr + own.stderr
            chance, spellings = (
                min(chance, own.selection.chance),
                own.selection.spellings + spellings,
            )
            text = max(text, own.text)  # The marked name covers both.
        found[key] = Term(value, stderr, Selection(chance, spellings), text)
    return list(found.values())


class TopTerms(ReportCounter, Migrates[ReportCounts], Searches[ReportCounts]):
    """Finds the commonest texts and their shares, from private reports of their prefixes.

    A term is listed once its interval excludes 0. All the candidates share one chance of error,
    by the weights that the search gave them, so the intervals allow for the choice.
    """

    mechanism: Prefixes
    adaptable_keys = ("k",)

    def __init__(
        self, privatizer: Privatizer, mechanism: Prefixes, k: int, ignore_case: bool
    ) -> None:
        self.inputs, self.k, self.hides = (privatizer,), k, privatizer.hides
        self.mechanism, self.oracle, self._ignore_case = mechanism, mechanism.oracle, ignore_case
        chance = self.oracle.other_chance
        self._noise = chance * (1 - chance) / self.oracle.contrast**2
        self._whole_share = float(np.mean(mechanism.lengths == mechanism.size))
        self._deviation = FOUND_FROM / 1.96 * math.sqrt(self._noise / self._whole_share)

    def describe(self) -> str:
        return f"the {self.k} commonest terms"

    @cached_property
    def spec(self) -> Spec:
        precision = Precision(self._deviation, "share that a term needs to be found")
        return Spec("terms", if_all_answer(precision) if self.hides else precision)

    def _positions(self, columns: Sequence[Column]) -> Ints:
        return np.asarray(usable_reports(columns[0].values) @ [self.mechanism.alphabet[1], 1])

    def findings(
        self, states: Sequence[ReportCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        if not any(state.counts.any() for state in states):
            return [Finding(n=0, estimates={}, detection_limit=None)]
        terms, ratios = self._ratios(states, self._terms)
        found = self._finding(terms, ratios, clusterings)
        return [with_answered(found, ratios, clusterings, is_summed=False) if self.hides else found]

    def measure(
        self,
        states: Sequence[ReportCounts],
        clusterings: Sequence[Clusters],
        terms: Mapping[str, Selection],
    ) -> dict[str, Estimate]:
        """Each keeps the chance that its search gave it, which may have read these reports too."""
        given, ratios = self._ratios(states, partial(self._given, terms))
        estimates, _ = self._estimates(given, ratios, clusterings)
        return dict.fromkeys(terms, Estimate(None, None, 0.0, 1.0)) | (estimates or {})

    def limits(self, states: Sequence[ReportCounts]) -> list[Ceilings]:
        return support_limits(self.oracle, total_counts(states).reshape(self.mechanism.alphabet))

    def _ratios(
        self, states: Sequence[ReportCounts], find: Callable[[Floats, Floats], Iterable[Term]]
    ) -> tuple[list[Term], Ratios]:
        """The terms, and their ratios to all answers after that of a term that nobody has."""
        counts = total_counts(states).reshape(self.mechanism.alphabet)
        n, senders, sizes = int(counts.sum()), self._senders(counts), counts.sum(axis=1)
        answered, error = self._take_out_no_answers(senders, sizes) if self.hides else (1.0, 0.0)
        terms = _joined(find(senders, sizes)) if n >= self.mechanism.rows else []
        values = np.array([0, *(term.value for term in terms)])
        variances = np.array([self._noise, *(n * term.stderr**2 for term in terms)])
        # A term excludes no answer, so leaving out their covariance errs on the wide side.
        return terms, Ratios(n, values, answered, variances, 0 * values, n * error**2)

    def _estimates(
        self, terms: Sequence[Term], ratios: Ratios, clusterings: Sequence[Clusters]
    ) -> tuple[dict[str, Estimate] | None, Widening]:
        """None while it may be that nobody has answered."""
        n, shares = ratios.n, ratios.values.clip(0, 1)
        wider = unlisted_widening(clusterings, ratios.residual_variances(shares), ratios.numerators)
        chances = ALPHA, *(term.selection.chance for term in terms)
        lower, upper = ratios.ends(
            np.array([watched_width(n, c) for c in chances]) * wider.interval
        )
        if np.isinf(upper[0]):
            return None, wider
        errors = ratios.stderrs(shares) * wider.stderr
        upper = upper + (shares - ratios.values).clip(min=0)  # Below 0, it is no surer than at 0.
        rows = np.column_stack([shares, errors, lower.clip(0, shares), upper.clip(max=1)])[1:]
        return {term.text: Estimate.of(*row) for term, row in zip(terms, rows, strict=True)}, wider

    def _finding(
        self, terms: Sequence[Term], ratios: Ratios, clusterings: Sequence[Clusters]
    ) -> Finding:
        n, (estimates, wider) = ratios.n, self._estimates(terms, ratios, clusterings)
        if estimates is None:
            return replace(wider.marked(too_few_answers(n, [], [])), detection_limit=1.0)
        listed = [pair for pair in estimates.items() if pair[1].lower]
        shown = dict(sorted(listed, key=lambda pair: (-(pair[1].value or 0), pair[0]))[: self.k])
        limit = self._detection_limit(n / float(wider.stderr[0]) ** 2) / float(ratios.denominators)
        selections = {term.text: term.selection for term in terms if term.text in shown}
        found = Finding(n=n, estimates=shown, detection_limit=min(limit, 1.0))
        return wider.marked(replace(found, selections=selections))

    def _detection_limit(self, n: float) -> float:
        """The share s that is FOUND_FROM times its own error, which grows with s."""
        scale = FOUND_FROM**2 / (n * self._whole_share)
        half = scale / self.oracle.contrast / 2
        return half + math.sqrt(half**2 + scale * self._noise)

    def _senders(self, counts: Floats) -> Floats:
        """For each row and bucket, how many of the row's reports came from one text in it."""
        sizes, oracle = counts.sum(axis=1, keepdims=True), self.oracle
        senders = (oracle.support_counts(counts) - sizes * oracle.other_chance) / oracle.contrast
        # All the other terms add about their mean share to a bucket.
        return np.asarray((senders - sizes / oracle.points) / (1 - 1 / oracle.points))

    def _take_out_no_answers(self, senders: Floats, sizes: Floats) -> tuple[float, float]:
        """In place. They are the empty text, which is in bucket 0 of every row.

        Returns the share who answered, and its standard error.
        """
        (missing,), (error,) = self._shares(senders[None, :, 0], sizes)
        others = missing * sizes / (self.oracle.points - 1)
        senders += others[:, None]
        senders[:, 0] -= others * self.oracle.points
        return 1 - missing, error

    def _terms(self, senders: Floats, sizes: Floats) -> Iterator[Term]:
        n = sizes.sum()
        if 2 * self._deviation > 3 * math.sqrt(n):
            return  # No term could be found yet.
        for candidates in search(self.mechanism, senders * (self.mechanism.rows / n)):
            yield from self._measured(candidates, senders, sizes[candidates.rows])

    def _given(
        self, terms: Mapping[str, Selection], senders: Floats, sizes: Floats
    ) -> Iterator[Term]:
        """Each spelling of terms that were found elsewhere, measured as the search would."""
        for text, selection in terms.items():
            for spelling in selection.spellings:
                rows = measuring_rows(self.mechanism, len(spelling))
                digest = reduce(extended, np.array([*spelling], np.uint64), np.zeros(1, np.uint64))
                found = senders[rows, self.mechanism.buckets(digest[:, None], rows)]
                (value,), (error,) = self._shares(found, sizes[rows])
                # Imagined senders keep a term that few reports could show from seeming impossible.
                imagined = watched_width(sizes.sum(), selection.chance) / 2 / self.oracle.contrast
                error = math.hypot(error, imagined / max(sizes[rows].sum(), 1))
                yield Term(float(value), error, selection, text)

    def _shares(self, senders: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Some texts' shares and standard errors, from their senders in rows of these sizes.

        An error is at least the spread between the rows, which shows collisions of hashes.
        """
        rows, size = len(sizes), max(sizes.sum(), 1)
        values = senders.sum(axis=1) / size
        spreads = ((senders - np.outer(values, sizes)) ** 2).sum(axis=1) * rows / (rows - 1)
        chances = self.oracle.other_chance + self.oracle.contrast * np.clip(values, 0, 1)
        noise = size * chances * (1 - chances) / self.oracle.contrast**2
        return values, np.sqrt(np.maximum(spreads, noise)) / size

    def _measured(self, candidates: Candidates, senders: Floats, sizes: Floats) -> Iterator[Term]:
        """Estimate each candidate's share, and keep the clear ones."""
        rows = candidates.rows
        found = senders[rows, self.mechanism.buckets(candidates.digests[:, None], rows)]
        values, errors = self._shares(found, sizes)
        for index in np.flatnonzero(values > LEAST_ERRORS * errors).tolist():
            chance = (
                ALPHA / self.mechanism.size * math.exp(max(candidates.log_weights[index], -600))
            )
            with suppress(UnicodeDecodeError):
                text = text_of(candidates.texts[index], self.mechanism.size, self._ignore_case)
                selection = Selection(chance, (bytes(candidates.texts[index].tolist()),))
                yield Term(float(values[index]), float(errors[index]), selection, text)
