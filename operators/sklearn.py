"""The optimizers as scikit-learn estimators, which need that library installed."""

from __future__ import annotations

import warnings
from contextlib import suppress
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy
from msgspec.structs import replace
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .arrays import Floats
from .codes import WarningCode
from .errors import SettingError, not_one_of
from .findings import Finding
from .interfaces.exact import dense_blocks, fit_exactly
from .interfaces.online import Constraints, OnlineOptimizer, checked_weights
from .interfaces.refitting import HalfLife, Penalty, mentioned_features
from .interfaces.sparse import SparseLearner
from .optimizers.problem.losses import LOSSES
from .optimizers.settings import MOST_DENSE_FEATURES

__all__ = ["ConstrainedClassifier", "ConstrainedRegressor"]

REGRESSIONS = [name for name, loss in LOSSES.items() if loss.target == "number"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    constraints: Constraints | None
    method: str
    fit_intercept: bool
    ridge: Penalty
    l1: Penalty
    half_life: HalfLife

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget any earlier rows, and find the exact fit of these. With a `half_life` or a
        first-order `method`, it learns them in one pass instead."""
        self.__dict__.pop("optimizer_", None)
        X, targets, weights = self._table(X, y, sample_weight, None, True)
        if is_classifier(self) and targets.min() == targets.max():
            raise ValueError("only one class has any sample_weight")
        if self.method not in ("auto", "newton") or self.half_life:
            self._start(X, weights, self.method)
            return self._learn(X, targets, weights)
        # The rows are not kept, so a stream learns them too, for `partial_fit` to go on from.
        constraints, keys, race = self.constraints or (), self._keys(), None
        if isinstance(self.ridge, Real) and isinstance(self.l1, Real):
            with suppress(SettingError):  # Some settings have no stream at this width.
                self._start(X, weights, "auto")
                if self._learn(X, targets, weights)._stream_is_exact():
                    return self
        else:
            race = self._race(X, targets, weights)
            keys |= race.chosen or {}
        point, found = fit_exactly(self._names(), constraints, X, targets, weights, **keys)
        if WarningCode.NOT_CONVERGED in found.warnings:
            warnings.warn(WarningCode.NOT_CONVERGED.words, ConvergenceWarning, stacklevel=2)
        found = replace(found, chosen=race.chosen, race=race.race) if race else found
        return self._publish(point[:-1], point[-1], found)

    def result(self) -> Finding:
        """Estimates and the constraints' verdicts, with intervals for up to 1,000 features."""
        check_is_fitted(self)
        if self._exact_result:
            return self._exact_result
        if isinstance(self.optimizer_, OnlineOptimizer):
            return self.optimizer_.result()
        weights = self.coef_.ravel().tolist()
        return self.optimizer_.finding(dict(zip(self._names(), weights, strict=True)))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        is_new = not hasattr(self, "optimizer_")
        X, targets, weights = self._table(X, y, sample_weight, classes, is_new)
        if is_new:
            self._start(X, weights, self.method)
        return self._learn(X, targets, weights) if len(targets) else self

    def _race(self, X: Any, targets: Floats, weights: Floats | None) -> Finding:
        """Of the penalties. They are scored on the last rows, so those are a random sample."""
        if X.shape[1] > MOST_DENSE_FEATURES:
            problem = f"takes one value with over {MOST_DENSE_FEATURES:,} features"
            raise SettingError("l1" if isinstance(self.ridge, Real) else "ridge", problem)
        order = np.random.default_rng(0).permutation(len(targets))
        self._start(X, weights, "auto")
        return self._learn(
            X[order], targets[order], None if weights is None else weights[order]
        ).result()

    def _stream_is_exact(self) -> bool:
        """It is for least squares, if it has used every row and there is only one answer."""
        stream, open_ended = self.optimizer_, {WarningCode.UNDETERMINED, WarningCode.NOT_CONVERGED}
        open_ended |= {WarningCode.NOT_SEEN, WarningCode.COLLINEAR}
        if self._keys()["loss"] != "squared" or isinstance(stream, SparseLearner) or stream.skipped:
            return False
        return open_ended.isdisjoint(stream.result().warnings)

    def _keys(self) -> dict[str, Any]:
        return {"intercept": self.fit_intercept, "ridge": self.ridge, "l1": self.l1}

    def _targets(self, y: Any, classes: Any, is_new: bool) -> Floats:
        raise NotImplementedError

    def _names(self) -> list[str]:
        counted = (f"x{i}" for i in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", counted))

    def _table(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, is_new: bool
    ) -> tuple[Any, Floats, Floats | None]:
        """The checked rows, targets and weights, without the rows that weigh nothing."""
        X, y = validate_data(self, X, y, reset=is_new, accept_sparse="csr", dtype=float)
        if not isinstance(X, np.ndarray):
            (X := scipy.sparse.csr_array(X, copy=True)).sum_duplicates()
        targets = self._targets(y, classes, is_new)
        if sample_weight is None:
            return X, targets, None
        weights = checked_weights(sample_weight, len(y))
        if is_new and not weights.any():
            raise ValueError("sample_weight is zero for every row")
        kept = weights > 0
        return (X, targets, weights) if kept.all() else (X[kept], targets[kept], weights[kept])

    def _start(self, X: Any, weights: Floats | None, method: str) -> None:
        names, constraints, keys = self._names(), self.constraints or (), self._keys()
        # So that the penalties are beside the weighted mean loss, as they are in the exact fit.
        self._unit_weight = 1.0 if weights is None else float(weights.mean())
        is_wide = len(names) > MOST_DENSE_FEATURES
        is_sparse = method == "dual_averaging" and (self.l1 or scipy.sparse.issparse(X))
        if not (is_sparse or (method == "auto" and is_wide)):
            methods: Any = ["newton" if method == "auto" else method]
            self.optimizer_: OnlineOptimizer | SparseLearner = OnlineOptimizer(
                names, constraints=constraints, methods=methods, half_life=self.half_life, **keys
            )
            return
        if self.half_life:
            raise ValueError("a sparse fit takes no half_life")
        named = names if mentioned_features(constraints) else []
        self.optimizer_ = SparseLearner(named, constraints, **keys)
        self.optimizer_.reserve(len(names) + 1)

    def _update(self, X: Any, targets: Floats, weights: Floats | None) -> None:
        if weights is not None or self._unit_weight != 1:
            weights = checked_weights(weights, len(targets)) / self._unit_weight
        if isinstance(self.optimizer_, OnlineOptimizer):
            for place, block in dense_blocks(X):
                own = None if weights is None else weights[place]
                self.optimizer_.update(block, targets[place], weights=own)
            return
        # A table is often sorted, and one pass over it would then end on one class.
        order = np.random.default_rng(0).permutation(len(targets))
        rows: Any = scipy.sparse.csr_array(X)[order]
        starts, slots = rows.indptr.astype(np.int64), rows.indices.astype(np.int64) + 1
        own = None if weights is None else weights[order]
        self.optimizer_.learn(starts, slots, rows.data, targets[order], own)

    def _learn(self, X: Any, targets: Floats, weights: Floats | None) -> Self:
        self._update(X, targets, weights)
        if isinstance(self.optimizer_, SparseLearner):
            point = self.optimizer_.weights_at(np.arange(X.shape[1] + 1))
            return self._publish(point[1:], point[0], None)
        point = self.optimizer_.coefficients()
        return self._publish(point[: X.shape[1]], point[-1] if self.fit_intercept else 0.0, None)

    def _publish(self, coefficients: Floats, intercept: float, found: Finding | None) -> Self:
        self._exact_result = found
        self.coef_ = coefficients[None] if is_classifier(self) else coefficients
        self.intercept_ = np.array([intercept]) if is_classifier(self) else float(intercept)
        return self

    def _linear(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=float)
        return np.asarray(X @ self.coef_.ravel() + self.intercept_)


class ConstrainedRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Linear regression under convex constraints, with no learning rate and no need for scaling.

    The parameters are an optimizer's keys, which docs/optimizers.md explains. Constraints name a
    data frame's columns, or else x0, x1, ... `fit` solves exactly at any width. For
    `partial_fit`, the `method` "auto" is `newton` for up to 1,000 features, and sparse dual
    averaging for more.

    >>> model = ConstrainedRegressor([{"type": "nonnegative"}], fit_intercept=False)
    >>> model.fit([[1, 0], [0, 1]], [3, -2]).coef_.round(6).tolist()
    [3.0, 0.0]
    """

    def __init__(
        self,
        constraints: Constraints | None = None,
        *,
        loss: str = "squared",
        method: str = "auto",
        fit_intercept: bool = True,
        ridge: Penalty = 0.0,
        l1: Penalty = 0.0,
        delta: float | None = None,
        q: float | None = None,
        half_life: HalfLife = None,
    ) -> None:
        self.constraints, self.loss, self.method = constraints, loss, method
        self.fit_intercept, self.ridge, self.l1 = fit_intercept, ridge, l1
        self.delta, self.q, self.half_life = delta, q, half_life

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows in one pass, after any earlier ones."""
        return self._partial_fit(X, y, sample_weight)

    def _keys(self) -> dict[str, Any]:
        return super()._keys() | {"loss": self.loss, "delta": self.delta, "q": self.q}

    def _targets(self, y: Any, classes: Any, is_new: bool) -> Floats:
        if self.loss not in REGRESSIONS:
            raise not_one_of("loss", self.loss, REGRESSIONS)
        targets: Floats = check_array(
            y, ensure_2d=False, dtype=np.float64, copy=True, input_name="y"
        )
        if self.loss == "poisson" and (targets < 0).any():
            raise ValueError("the poisson loss takes no negative target")
        return targets

    def predict(self, X: Any) -> Floats:
        return np.exp(self._linear(X)) if self.loss == "poisson" else self._linear(X)


class ConstrainedClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression for two classes, with the parameters of `ConstrainedRegressor`.

    >>> ConstrainedClassifier().fit([[0], [1], [2], [3]], list("aabb")).predict([[3]]).tolist()
    ['b']
    """

    def __init__(
        self,
        constraints: Constraints | None = None,
        *,
        method: str = "auto",
        fit_intercept: bool = True,
        ridge: Penalty = 0.0,
        l1: Penalty = 0.0,
        half_life: HalfLife = None,
    ) -> None:
        self.constraints, self.method, self.fit_intercept = constraints, method, fit_intercept
        self.ridge, self.l1, self.half_life = ridge, l1, half_life

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """The first call needs `classes`, unless its rows have both."""
        return self._partial_fit(X, y, sample_weight, classes)

    def _keys(self) -> dict[str, Any]:
        return super()._keys() | {"loss": "logistic"}

    def _targets(self, y: Any, classes: Any, is_new: bool) -> Floats:
        check_classification_targets(y)
        if is_new:
            if type_of_target(labels := y if classes is None else classes) != "binary":
                raise ValueError("Only binary classification is supported.")
            if len(np.unique(labels)) < 2:
                raise ValueError("these rows have one class; give partial_fit both as `classes`")
            self.classes_ = np.unique(labels)
        if not np.isin(y, self.classes_).all():
            raise ValueError("y has a label that is not among the classes")
        return np.asarray(y == self.classes_[1], np.float64)

    def decision_function(self, X: Any) -> Floats:
        return self._linear(X)

    def predict_proba(self, X: Any) -> Floats:
        return np.asarray(scipy.special.expit(np.outer(self._linear(X), [-1, 1])))

    def predict(self, X: Any) -> Any:
        is_second = self._linear(X) > 0
        return self.classes_[is_second.astype(int)]
