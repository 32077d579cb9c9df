"""The private estimators on arrays. Their keywords are the keys of docs/pipelines.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from hushstream.operators.arrays import Floats
from hushstream.operators.errors import SettingError

from ..decoding.batch import Batch
from ..engine.plans import read_plans
from ..engine.results import Result
from ..state.run import Run
from .privatizer import ESTIMATOR, PRIVATIZER, Chain, Range

Family = Literal["gaussian", "laplace", "logistic", "gaussian_scale", "exponential", "poisson"]


class PrivateEstimator:
    """The base of the private estimators on arrays, each of which runs a small pipeline."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._run = chain, Run(chain.pipeline, insecure_seed=chain.seed)

    def update(self, values: ArrayLike) -> None:
        """Privatize the values, one for each person, and learn from their reports."""
        self._run.feed(Batch.of(self._chain.read_values(values)))

    def privatize(self, values: ArrayLike) -> Floats:
        """Only make the reports, as people's own devices would. Each call spends epsilon."""
        return self._chain.privatize(
            values, read_plans(self._run.pipeline, self._run.plan())[0][()]
        )

    def receive(self, reports: ArrayLike) -> None:
        """Learn from reports that `privatize` made under the same settings."""
        read = self._chain.read_reports(reports)
        self._run.feed(Batch(len(read.values), {}, reports={PRIVATIZER: read}))

    def result(self) -> Result:
        """The estimates with their intervals, and how many values were used and skipped."""
        return self._run.results().of(ESTIMATOR)


class PrivateProportion(PrivateEstimator):
    """Estimates the share of yes among private answers, by randomized response.

    >>> smokers = PrivateProportion(epsilon=1)
    >>> smokers.update([True, False, False, False] * 25_000)
    >>> 0.2 < smokers.result().estimates["proportion"].value < 0.3
    True

    Or in two steps, so that only reports need to travel:

    >>> smokers.receive(smokers.privatize(["yes", "no", None]))
    >>> smokers.result().n, smokers.result().skipped
    (100002, 1)
    """

    def __init__(self, *, epsilon: float, insecure_seed: int | None = None) -> None:
        super().__init__(Chain(None, {"epsilon": epsilon}, {"type": "proportion"}, insecure_seed))


class PrivateHistogram(PrivateEstimator):
    """Privately estimates the share of each of the `categories`, and of `other`.

    >>> platforms = PrivateHistogram(categories=["android", "ios"], epsilon=3)
    >>> platforms.update(["android"] * 60_000 + ["ios"] * 30_000 + ["web"] * 10_000)
    >>> {name: round(share.value, 1) for name, share in platforms.result().estimates.items()}
    {'android': 0.6, 'ios': 0.3, 'other': 0.1}
    """

    def __init__(
        self, *, categories: Sequence[str | int], epsilon: float, insecure_seed: int | None = None
    ) -> None:
        keys = {"categories": categories, "epsilon": epsilon}
        super().__init__(Chain(None, keys, {"type": "histogram"}, insecure_seed))


class PrivateMean(PrivateEstimator):
    """Privately estimates the mean of numbers, or of vectors of `size` numbers.

    They are clipped to `range`, or a vector may instead be shortened to `norm`. The estimates are
    named `value`, or `value[0]`, `value[1]` and so on.

    >>> ratings = PrivateMean(range=(1, 5), epsilon=2)
    >>> ratings.update([3, 4, 5] * 30_000)
    >>> round(ratings.result().estimates["value"].value)
    4
    """

    def __init__(
        self,
        *,
        epsilon: float,
        range: Range | None = None,  # noqa: A002
        norm: float | None = None,
        size: int | None = None,
        mechanism: str | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        if range is None and norm is None:
            raise SettingError("range", "give it, or a norm")
        keys = {"epsilon": epsilon, "range": range, "norm": norm, "mechanism": mechanism}
        super().__init__(Chain(None, keys, {"type": "mean"}, insecure_seed, size))


class PrivateDensity(PrivateEstimator):
    """Privately estimates a density at `points` even steps over `range`, from cosine `terms`.

    >>> import numpy as np
    >>> hours = PrivateDensity(range=(0, 24), terms=4, points=3, epsilon=3)
    >>> hours.update(np.random.default_rng(0).normal(12, 3, 100_000))
    >>> estimates = hours.result().estimates
    >>> max(estimates, key=lambda hour: estimates[hour].value)
    '12'
    """

    def __init__(
        self,
        *,
        range: Range,  # noqa: A002
        terms: int,
        epsilon: float,
        points: int | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        series = {"type": "series", "range": range, "terms": terms}
        density = {"type": "density", "points": points}
        super().__init__(Chain(series, {"epsilon": epsilon}, density, insecure_seed))


class PrivateQuantile(PrivateEstimator):
    """Privately estimates the quantile `q` of any distribution, within `parameter_range`.

    >>> import numpy as np
    >>> median = PrivateQuantile(q=0.5, parameter_range=(0, 10_000), epsilon=2)
    >>> median.update(np.random.default_rng(0).normal(200, 20, 100_000))
    >>> round(median.result().estimates["quantile"].value, -1)
    200.0
    """

    def __init__(
        self, *, q: float, parameter_range: Range, epsilon: float, insecure_seed: int | None = None
    ) -> None:
        binarizer = _binarizer("quantile", parameter_range, q=q)
        super().__init__(
            Chain(binarizer, {"epsilon": epsilon}, {"type": "quantile"}, insecure_seed)
        )


class PrivateMLE(PrivateEstimator):
    """Estimates the parameter of a `family` by maximum likelihood, from a private bit a person.

    >>> import numpy as np
    >>> waits = PrivateMLE(family="exponential", parameter_range=(0.001, 10), epsilon=1)
    >>> waits.update(np.random.default_rng(0).exponential(20, 100_000))
    >>> round(waits.result().estimates["rate"].value, 2)
    0.05
    """

    def __init__(
        self,
        *,
        family: Family,
        parameter_range: Range,
        epsilon: float,
        scale: float | None = None,
        location: float | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        binarizer = _binarizer(family, parameter_range, scale=scale, location=location)
        super().__init__(
            Chain(binarizer, {"epsilon": epsilon}, {"type": "private_mle"}, insecure_seed)
        )


def _binarizer(family: str, parameter_range: Range, **keys: float | None) -> dict[str, Any]:
    return {"type": "score_binarizer", "family": family, "parameter_range": parameter_range, **keys}
