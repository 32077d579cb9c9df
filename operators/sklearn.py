"""The optimizers as scikit-learn estimators, which need that library installed."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from .arrays import Floats
from .errors import not_one_of
from .findings import Finding
from .interfaces.online import Constraints, OnlineOptimizer
from .interfaces.refitting import mentioned_features
from .interfaces.sparse import SparseLearner
from .optimizers.problem.losses import LOSSES
from .optimizers.settings import MOST_DENSE_FEATURES

__all__ = ["ConstrainedClassifier", "ConstrainedRegressor"]

DENSE_ROWS = 4096  # Of a sparse matrix, at a time.
REGRESSIONS = [name for name, loss in LOSSES.items() if loss.target == "number"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    constraints: Constraints | None
    method: str
    fit_intercept: bool
    ridge: float
    l1: float
    half_life: float | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Forget any earlier rows, and learn these in one pass."""
        self.__dict__.pop("optimizer_", None)
        self.partial_fit(X, y)
        return self

    def result(self) -> Finding:
        """Estimates with intervals, and the constraints' verdicts. A sparse fit has none."""
        check_is_fitted(self)
        if not isinstance(self.optimizer_, OnlineOptimizer):
            raise ValueError("a sparse fit has no intervals; use coef_")
        return self.optimizer_.result()

    def _validated(self, X: Any, y: Any, is_new: bool, **options: Any) -> Any:
        return validate_data(self, X, y, reset=is_new, accept_sparse="csr", dtype=float, **options)

    def _start(self, X: Any, **keys: Any) -> None:
        names = list(getattr(self, "feature_names_in_", (f"x{i}" for i in range(X.shape[1]))))
        constraints = self.constraints or ()
        keys |= {"intercept": self.fit_intercept, "ridge": self.ridge, "l1": self.l1}
        is_wide = len(names) > MOST_DENSE_FEATURES
        is_sparse = self.method == "dual_averaging" and (self.l1 or scipy.sparse.issparse(X))
        if not (is_sparse or (self.method == "auto" and is_wide)):
            methods: Any = ["newton" if self.method == "auto" else self.method]
            self.optimizer_: OnlineOptimizer | SparseLearner = OnlineOptimizer(
                names, constraints=constraints, methods=methods, half_life=self.half_life, **keys
            )
            return
        if self.half_life:
            raise ValueError("a sparse fit takes no half_life")
        named = names if mentioned_features(constraints) else []
        self.optimizer_ = SparseLearner(named, constraints, **keys)
        self.optimizer_.reserve(len(names) + 1)

    def _learn(self, X: Any, targets: Floats) -> tuple[Floats, float]:
        """Returns the coefficients and the intercept."""
        if isinstance(self.optimizer_, SparseLearner):
            # A table is often sorted, and one pass over it would then end on one class.
            order = np.random.default_rng(0).permutation(len(targets))
            rows: Any = scipy.sparse.csr_array(X)[order]
            rows.sum_duplicates()
            starts, slots = rows.indptr.astype(np.int64), rows.indices.astype(np.int64) + 1
            self.optimizer_.learn(starts, slots, rows.data, targets[order])
            weights = self.optimizer_.weights_at(np.arange(X.shape[1] + 1))
            return weights[1:], float(weights[0])
        for start in range(0, len(targets), DENSE_ROWS):
            block = X[start : start + DENSE_ROWS]
            dense = block if isinstance(block, np.ndarray) else block.toarray()
            self.optimizer_.update(dense, targets[start : start + DENSE_ROWS])
        point = self.optimizer_.coefficients()
        return point[: X.shape[1]], float(point[-1]) if self.fit_intercept else 0.0

    def _linear(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=float)
        return np.asarray(X @ self.coef_.ravel() + self.intercept_)


class ConstrainedRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Linear regression under convex constraints, with no learning rate and no need for scaling.

    The parameters are an optimizer's keys, which docs/optimizers.md explains. Constraints name a
    data frame's columns, or else x0, x1, ... The `method` "auto" is `newton` for up to 1,000
    features, and sparse dual averaging for more.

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
        ridge: float = 0.0,
        l1: float = 0.0,
        delta: float | None = None,
        q: float | None = None,
        half_life: float | None = None,
    ) -> None:
        self.constraints, self.loss, self.method = constraints, loss, method
        self.fit_intercept, self.ridge, self.l1 = fit_intercept, ridge, l1
        self.delta, self.q, self.half_life = delta, q, half_life

    def partial_fit(self, X: Any, y: Any) -> Self:
        is_new = not hasattr(self, "optimizer_")
        X, y = self._validated(X, y, is_new, y_numeric=True)
        if self.loss not in REGRESSIONS:
            raise not_one_of("loss", self.loss, REGRESSIONS)
        if self.loss == "poisson" and (y < 0).any():
            raise ValueError("the poisson loss takes no negative target")
        if is_new:
            self._start(X, loss=self.loss, delta=self.delta, q=self.q)
        self.coef_, self.intercept_ = self._learn(X, np.array(y, np.float64))
        return self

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
        ridge: float = 0.0,
        l1: float = 0.0,
        half_life: float | None = None,
    ) -> None:
        self.constraints, self.method, self.fit_intercept = constraints, method, fit_intercept
        self.ridge, self.l1, self.half_life = ridge, l1, half_life

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """The first call needs `classes`, unless its rows have both."""
        is_new = not hasattr(self, "optimizer_")
        X, y = self._validated(X, y, is_new)
        check_classification_targets(y)
        if is_new:
            if type_of_target(labels := y if classes is None else classes) != "binary":
                raise ValueError("Only binary classification is supported.")
            if len(np.unique(labels)) < 2:
                raise ValueError("these rows have one class; give partial_fit both as `classes`")
            self.classes_ = np.unique(labels)
            self._start(X, loss="logistic")
        if not np.isin(y, self.classes_).all():
            raise ValueError("y has a label that is not among the classes")
        weights, intercept = self._learn(X, (y == self.classes_[1]).astype(np.float64))
        self.coef_, self.intercept_ = weights[None], np.array([intercept])
        return self

    def decision_function(self, X: Any) -> Floats:
        return self._linear(X)

    def predict_proba(self, X: Any) -> Floats:
        return np.asarray(scipy.special.expit(np.outer(self._linear(X), [-1, 1])))

    def predict(self, X: Any) -> Any:
        is_second = self._linear(X) > 0
        return self.classes_[is_second.astype(int)]
