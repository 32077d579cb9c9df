"""`newton`'s answer from the summaries of several streams, and the evidence on its error."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ...arrays import Bools, Floats
from ...clusters import Clusters, Sums, along_the_stream, by_unit
from ...estimators.heterogeneity import means_differ
from ..methods import newton
from ..methods.expansion import Expansion, Terms, Totals, gram, merged
from ..methods.score_sums import cluster_sums
from ..methods.summary import Summary, exact, leave_one_out, leverages, whitener
from ..problem.events import BUCKET, EXPANDED_AT, POSITION, TARGET, WEIGHT
from ..problem.problem import Problem, centred
from .score_shift import with_scores_at

TOLERANCE = 1e-8


class PooledFit:
    """`newton`'s fit over the summaries of several streams.

    `left_out` marks held events, of all the streams in turn, that it should do without. It solves
    for its `minimum` unless that is given.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Sequence[Summary],
        left_out: Bools | None = None,
        minimum: newton.Minimum | None = None,
    ) -> None:
        self.problem, self.streams = problem, streams
        self.least_dispersion = problem.loss.least_dispersion
        expansions = [stream.expansion for stream in streams]
        self._sums = expansions[0] if len(streams) == 1 else merged(expansions)
        self.held = np.vstack([stream.held for stream in streams])
        self.stream_of = np.repeat(np.arange(len(streams)), [len(s.held) for s in streams])
        if left_out is not None:
            self.held, self.stream_of = self.held[~left_out], self.stream_of[~left_out]
        self._sample = np.vstack([stream.sample for stream in streams])
        self._sample_weights = np.concatenate([stream.sample_weights() for stream in streams])
        self._has_units = not np.isnan(self.held[:, BUCKET]).all() or any(
            len(s.buckets.rows) for s in streams
        )
        self._corrected = False
        self.minimum = minimum or self._minimise()
        self.point = self.minimum.point

    @cached_property
    def expanded(self) -> Expansion:
        """The events that are not held, at the answer."""
        return self._sums.moved(self.point)

    @cached_property
    def held_terms(self) -> Terms:
        return self.expanded.terms(self.problem, *exact(self.expanded, self.held))

    @cached_property
    def _held_totals(self) -> Totals:
        return self.held_terms.totals()

    @cached_property
    def whitening(self) -> Floats:
        return whitener(self.problem, self.expanded.hessian + self._held_totals.hessian)

    @cached_property
    def held_leverages(self) -> Floats:
        return leverages(self.held_terms, self.whitening)

    @cached_property
    def total(self) -> Expansion:
        """All the events, at the answer."""
        total, terms = self._sums.moved(self.point), self.held_terms
        if len(self.streams) > 1 and self.problem.loss.quadratic:
            parts = [with_scores_at(self.problem, s, self.point) for s in self.streams]
            total = merged(parts)
        # Which events are held depends on their order, which must not show in a batch fit.
        inflation = leave_one_out(self.held_leverages) if self.streams[0].moves else None
        total.add_terms(terms, self._held_totals, inflation)
        if self._corrected:
            errors = self._expansion_errors
            total.gradient += errors.gradient()
            total.hessian += (errors.x.T * errors.weighted(errors.curvatures)) @ errors.x
            now, then = (
                self.problem.derivatives(u, self._sample[:, TARGET], self._sample)[0]
                for u in (errors.predictions, self._sample[:, EXPANDED_AT])
            )
            total.scores += errors.weighted(now - then) @ errors.x
            total.score_squares += (errors.x.T * errors.weighted(now**2 - then**2)) @ errors.x
        return total

    def has_ties(self) -> bool:
        """Whether the rounding of the loss has moved the fit by over a standard error."""
        expanded = sum(stream.rounding_errors for stream in self.streams)
        total, squares = expanded + self.held_terms.rounding_errors(self.problem)
        return bool(total**2 > max(16 * squares, self.total.score_squares[-1, -1], 0))

    def approximation_error(self) -> Floats:
        """The mean square of what the summed gradient may differ from that of the exact losses."""
        errors, weights = self._expansion_errors, self._sample_weights
        noise = gram(errors.x, errors.weighted(errors.slopes) ** 2 * (1 - 1 / weights))
        return noise if self._corrected else noise + np.outer(*[errors.gradient()] * 2)

    def clusterings(self, independent: bool) -> list[Clusters]:
        """Of the events' gradients at the answer."""
        streams = range(len(self.streams))
        units = by_unit([self._cluster_sums(index, True) for index in streams if self._has_units])
        if independent:
            return units
        return units + along_the_stream([self._cluster_sums(index, False) for index in streams])

    def streams_differ(self, variances: Floats) -> bool:
        """In their mean gradients at the answer, given the variances of one event's."""
        streams = range(len(self.streams))
        return len(streams) > 1 and means_differ(
            [self._cluster_sums(index, False) for index in streams], variances
        )

    def _cluster_sums(self, index: int, of_units: bool) -> Sums:
        stream, own = self.streams[index], self.stream_of == index
        sums, clusters = stream.expansion, stream.buckets if of_units else stream.blocks

        def of(table: Floats, terms: Terms) -> Sums:
            places = table[:, BUCKET] if of_units else clusters.blocks_of(table[:, POSITION])
            return cluster_sums(places, terms)

        step = centred(self.point - sums.point, sums.origin)
        counts, weights, gradients = clusters.at(step, sums.hessian)
        shift = np.append(sums.origin - self._sums.origin, 0.0)
        held = of(self.held[own], self.held_terms.rows(own))
        gradients = gradients + np.outer(gradients[:, -1], shift) + held.sums
        if self._corrected:
            first = sum(len(earlier.sample) for earlier in self.streams[:index])
            errors = self._expansion_errors.rows(slice(first, first + len(stream.sample)))
            gradients += of(stream.sample, errors).sums
        found = Sums(counts + held.counts, weights + held.weights, gradients)
        if of_units or not self.problem.is_timed:
            return found
        # Events out of order weigh unevenly within a block, which makes it worth fewer of them.
        squared_weights = sums.n - sums.faded + self.held[own, WEIGHT] @ self.held[own, WEIGHT]
        share = found.variances().sum() / squared_weights if squared_weights > 0 else 1.0
        return found._replace(counts=found.counts * min(share, 1.0))

    def _minimise(self) -> newton.Minimum:
        problem, sums = self.problem, self._sums
        held = exact(sums, self.held)
        plain = newton.minimise(problem, sums, held, TOLERANCE)
        if not len(self._sample):
            return plain
        # The sample's expansions are taken out of the sums, and their exact losses put in.
        sums = sums.moved(plain.point)
        expansions = self._sample_expansions(sums)
        rest = replace(
            sums,
            n=sums.n - expansions.weighted(expansions.x[:, -1]).sum(),
            gradient=sums.gradient - expansions.gradient(),
            hessian=sums.hessian - expansions.hessian(),
        )
        sample = expansions.x, self._sample[:, TARGET], expansions.weighted(expansions.x[:, -1])
        both = newton.Exact(*map(np.concatenate, zip(held, sample, strict=True)))
        corrected = newton.minimise(problem, rest, both, TOLERANCE)
        self._corrected = corrected.settled and corrected.solution.converged
        return corrected if self._corrected else plain

    def _sample_expansions(self, sums: Expansion) -> Terms:
        """The slopes and curvatures that the sums take the sampled events to have."""
        sample, x = self._sample, sums.design(self._sample[:, :TARGET])
        slopes, curvatures = self.problem.derivatives(
            sample[:, EXPANDED_AT], sample[:, TARGET], sample
        )
        predictions = x @ centred(sums.point, sums.origin)
        slopes = slopes + curvatures * (predictions - sample[:, EXPANDED_AT])
        return Terms(x, predictions, slopes, curvatures, sample[:, WEIGHT] * self._sample_weights)

    @cached_property
    def _expansion_errors(self) -> Terms:
        """The sample's exact derivatives at the answer, less those of its expansions."""
        taken = self._sample_expansions(self.expanded)
        true = self.expanded.terms(self.problem, taken.x, self._sample[:, TARGET])
        return taken._replace(
            slopes=true.slopes - taken.slopes, curvatures=true.curvatures - taken.curvatures
        )
