"""The optimizers as River estimators. They stand apart because River is slow to import."""

from __future__ import annotations

from typing import Any

from river import base
from river.utils import dataframe

from .arrays import Floats
from .errors import SettingError, not_one_of
from .findings import Finding
from .interfaces.numbers import numbers_in
from .interfaces.online import Constraints, checked_weights
from .interfaces.refitting import HalfLife, Penalty, RefittedModel
from .interfaces.sparse import SparseDictionaries
from .optimizers.problem.losses import LOSSES, SmoothLoss

__all__ = ["ConstrainedClassifier", "ConstrainedRegressor"]


class _Estimator:
    _model: RefittedModel | SparseDictionaries

    @property
    def weights(self) -> dict[str, float]:
        return dict(self._model.weights)

    @property
    def intercept(self) -> float:
        return self._model.intercept

    def result(self) -> Finding | None:
        """Estimates with intervals, and the constraints' verdicts, as of the last refit."""
        return self._model.result()

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        self._model.learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        frame = dataframe.into_frame(X)
        rows, targets = _rows(frame), numbers_in(y)
        self._model.learn_named(frame.columns, rows, targets, checked_weights(w, len(rows)))

    def _predict_many(self, frame: Any) -> Floats:
        return self._model.predict(frame.columns, _rows(frame))


def _rows(frame: Any) -> Floats:
    is_pandas = frame.implementation.is_pandas()
    return numbers_in(frame.to_native() if is_pandas else dataframe.to_numpy(frame))


class ConstrainedRegressor(_Estimator, base.MiniBatchRegressor):
    """Linear regression under convex constraints, with no learning rate and no need for scaling.

    A feature that a row lacks counts as 0, and new features may appear at any time. A row's
    loss is multiplied by its weight `w`.

    Parameters
    ----------
    constraints
        Objects such as `Simplex()`, or dictionaries as in the pipeline file.
    loss
        `squared`, `huber`, `quantile`, `poisson` or a `SmoothLoss`.
    method
        `newton`, `rda`, `dual_averaging` or `sgd`.
    fit_intercept
        Whether to fit an intercept, which is never constrained.
    ridge
        Adds `ridge` times half the squared norm of the weights to the mean loss.
    delta
        Where the `huber` loss turns linear.
    half_life
        For a stream that changes: a row counts half as much after this many later ones.
        Like `ridge` and `l1`, it may be a list or "auto", and the best of those is then used.
    l1
        Adds `l1` times the weights' absolute values to the mean loss, which sets some to 0.
    sparse
        For any number of features, of which each row has a few. It uses sparse dual averaging in
        place of `method`, gives no intervals, and takes only signs and boxes as constraints.
    q
        The quantile that the `quantile` loss predicts.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> pollsters = [
    ...     ({name: value for name, value in x.items() if name != "ordinal_date"}, y)
    ...     for x, y in datasets.TrumpApproval()
    ... ]
    >>> blend = ConstrainedRegressor([{"type": "simplex"}], fit_intercept=False)
    >>> round(evaluate.progressive_val_score(pollsters, blend, metrics.MAE()).get(), 1)
    0.6
    """

    def __init__(
        self,
        constraints: Constraints | None = None,
        loss: str | SmoothLoss = "squared",
        method: str = "newton",
        fit_intercept: bool = True,
        ridge: Penalty = 0.0,
        delta: float | None = None,
        half_life: HalfLife = None,
        l1: Penalty = 0.0,
        sparse: bool = False,
        q: float | None = None,
    ) -> None:
        regressions = [name for name, kind in LOSSES.items() if kind.target == "number"]
        if isinstance(loss, str) and loss not in regressions:
            raise not_one_of("loss", loss, regressions)
        self.constraints, self.loss, self.method = constraints or None, loss, method
        self.fit_intercept, self.ridge, self.delta = fit_intercept, ridge, delta
        self.half_life, self.q = half_life, q
        self.l1, self.sparse = l1, sparse
        self._model = _model(
            sparse,
            loss,
            constraints or (),
            methods=[method],
            intercept=fit_intercept,
            ridge=ridge,
            delta=delta,
            q=q,
            half_life=half_life,
            l1=l1,
        )

    def predict_one(self, x: dict[Any, Any]) -> float:
        return self._model.predict_one(x)

    def predict_many(self, X: Any) -> Any:
        frame = dataframe.into_frame(X)
        return dataframe.to_native_series(self._predict_many(frame), name=None, like=frame)


class ConstrainedClassifier(_Estimator, base.MiniBatchClassifier):
    """Logistic regression under convex constraints, for labels that are true or false, or 1 and -1.

    Its parameters are those of `ConstrainedRegressor`.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> model = ConstrainedClassifier([{"type": "l1_ball", "radius": 15}])
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy()).get() > 0.88
    True
    """

    def __init__(
        self,
        constraints: Constraints | None = None,
        method: str = "newton",
        fit_intercept: bool = True,
        ridge: Penalty = 0.0,
        half_life: HalfLife = None,
        l1: Penalty = 0.0,
        sparse: bool = False,
    ) -> None:
        self.constraints, self.method = constraints or None, method
        self.fit_intercept, self.ridge, self.half_life = fit_intercept, ridge, half_life
        self.l1, self.sparse = l1, sparse
        self._model = _model(
            sparse,
            "logistic",
            constraints or (),
            methods=[method],
            intercept=fit_intercept,
            ridge=ridge,
            half_life=half_life,
            l1=l1,
        )

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        chance = self._model.predict_one(x)
        return {False: 1 - chance, True: chance}

    def predict_proba_many(self, X: Any) -> Any:
        frame = dataframe.into_frame(X)
        chances = self._predict_many(frame)
        return dataframe.to_native_frame({False: 1 - chances, True: chances}, like=frame)


def _model(
    sparse: bool, loss: str | SmoothLoss, constraints: Constraints, **keys: Any
) -> RefittedModel | SparseDictionaries:
    if not sparse:
        return RefittedModel(loss, constraints, **keys)
    if keys["half_life"] or not isinstance(loss, str):
        raise SettingError("sparse", "takes no half_life, and no loss of your own")
    return SparseDictionaries(constraints, loss=loss, **keys)
