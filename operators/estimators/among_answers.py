"""Estimates among those who answered, where the noise hides who did (missing = "hide").

Each is a ratio: a mean over everyone, in which no answer counts as 0, over the share who answered.
Drift and dependence are judged by its residual, so a change in who answers is neither.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from ..arrays import Floats
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import MOST_SIGNALS, DriftTest, Precision, folded
from ..findings import Estimate, Finding
from .dependence import (
    MOST_COLUMNS,
    Widening,
    unlisted_widening,
    vector_clusters,
    vector_summary,
    vector_summary_size,
    widening,
)
from .distributions import distribution
from .intervals import watched_width
from .ratios import Ratios


def answers_summary(count: int | Floats, sums: Floats) -> Floats:
    """A block's summary. The first of its debiased `sums` is of how many answered."""
    return np.insert(vector_summary(count, sums[..., 1:]), 1, sums[..., 0], axis=-1)


def answers_drift_test(size: int) -> DriftTest:
    """For an `answers_summary` with this many numerators."""

    def signals(means: Floats) -> Floats:
        answered, numerators = means[:, :1], means[:, 1 : 1 + min(size, MOST_SIGNALS)]
        ratios = numerators.sum(axis=0) / (answered.sum() or 1.0)
        return np.asarray(numerators + ratios * (1 - answered))

    return DriftTest(1 + vector_summary_size(size), signals)


def residual_clusters(clusterings: Sequence[Clusters], ratios: Floats) -> list[Clusters]:
    """The clusters of the ratios' residuals, from those of an `answers_summary`."""
    slopes = folded(ratios, MOST_COLUMNS)
    return [
        own._replace(deviations=own.deviations - whole.deviations[:, :1] * slopes)
        for whole, own in zip(clusterings, vector_clusters(clusterings, len(ratios)), strict=True)
    ]


def with_answered(
    found: Finding, ratios: Ratios, clusterings: Sequence[Clusters], is_summed: bool = True
) -> Finding:
    """With the share who answered, which is the ratios' denominator.

    It `is_summed` if the clusters are of an `answers_summary`.
    """
    share, variance = float(np.mean(ratios.denominators)), np.mean(ratios.denominator_variances)
    if is_summed:
        wider = widening([own.columns(slice(1)) for own in clusterings], np.array([variance]))
    else:
        wider = unlisted_widening(clusterings, np.array([variance]), np.array([share]))
    error = math.sqrt(variance / ratios.n)
    margin = watched_width(ratios.n) * error * wider.interval[0]
    value, lower, upper = np.clip([share, share - margin, share + margin], 0, 1)
    return replace(found, answered=Estimate.of(value, error * wider.stderr[0], lower, upper))


def category_ratios(
    n: int, shares: Floats, variances: Floats, covariances: Floats, contrast: float
) -> Ratios:
    """From the debiased shares and variances of no answer and then of each category, and each
    category's covariance with no answer."""
    # Imagined answers, in a category and outside it, keep either from being taken for impossible.
    imagined = min(watched_width(n) ** 2 / 2 / n, 1) / contrast
    most = np.sqrt(variances[0] * variances[1:])
    shared = imagined - covariances.clip(-most, most)
    return Ratios(
        n, shares[1:], 1 - shares[0], variances[1:] + imagined, shared, variances[0] + 2 * imagined
    )


def shares_among_answers(names: Sequence[str], ratios: Ratios, wider: Widening) -> Finding:
    """The finding of a histogram."""
    lower, upper = ratios.ends(watched_width(ratios.n) * wider.interval)
    if np.isinf(upper).any():
        return too_few_answers(ratios.n, names, [(0.0, 1.0)] * len(names))
    values, weights = ratios.values, np.ones(len(names))
    stderrs = ratios.stderrs(values.clip(0, 1)) * wider.stderr
    return distribution(ratios.n, names, weights, values, stderrs, lower, upper.clip(max=1))


def too_few_answers(
    n: int, names: Sequence[str], ranges: Iterable[Sequence[float | None]]
) -> Finding:
    """The finding while the reports could all be from people who did not answer."""
    estimates = {
        name: Estimate(None, None, lower, upper)
        for name, (lower, upper) in zip(names, ranges, strict=True)
    }
    return Finding(n=n, estimates=estimates).warned(WarningCode.UNDETERMINED).judged(False)


def if_all_answer(precision: Precision) -> Precision:
    return precision._replace(measure=f"{precision.measure}, if all answer")
