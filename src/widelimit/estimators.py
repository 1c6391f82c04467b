"""scikit-learn estimators that predict as an infinitely wide network does after training."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from widelimit import _checks, _stored
from widelimit._backends import choose_backend
from widelimit._descriptions import labels
from widelimit._descriptions.network import Network, lower
from widelimit._methods import missing_bias, regime
from widelimit._runtime.extras import import_extra
from widelimit._solvers.regression import KernelRegression
from widelimit._types import Array
from widelimit._wording import named

import_extra("sklearn", "sklearn", "widelimit.estimators")

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["NTKClassifier", "NTKRegressor"]
_stored.settle(globals(), "KernelRegression")


class _NTKEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        activation: Any = "relu",
        depth: int | None = 3,
        *,
        weight_std: float = 1.0,
        bias_std: float = 0.0,
        centered: bool = False,
        kernel: str = "ntk",
        time: float = math.inf,
        ridge: float | str = "auto",
        backend: str | None = None,
    ) -> None:
        self.activation = activation
        self.depth = depth
        self.weight_std = weight_std
        self.bias_std = bias_std
        self.centered = centered
        self.kernel = kernel
        self.time = time
        self.ridge = ridge
        self.backend = backend

    def _fit(self, X: Array, targets: Array) -> Self:
        net = Network(
            self.activation,
            self.depth,
            weight_std=self.weight_std,
            bias_std=self.bias_std,
            centered=self.centered,
        )
        kernel = _checks.choice(self.kernel, "kernel", ("ntk", "ck"))
        time = (
            math.inf
            if np.isscalar(self.time) and self.time == math.inf
            else _checks.number(self.time, named("time") + ", unless inf,")
        )
        ridge = (
            None
            if isinstance(self.ridge, str) and self.ridge == "auto"
            else _checks.number(self.ridge, named("ridge") + ", unless 'auto',")
        )
        backend = choose_backend(self.backend, len(X) ** 3)
        if regime.check_scale(X, ", for example with scikit-learn's StandardScaler"):
            missing_bias.check_bias(lower(net, tangent=kernel == "ntk"), X, targets, kernel)
        self._output_shape = targets.shape[1:]
        self._model = KernelRegression(
            net, kernel, X, targets.reshape(len(X), -1), time, ridge, backend
        )
        self.ridge_ = self._model.ridge
        self.dual_coef_ = self._model.weights.reshape(targets.shape)
        return self

    def _outputs(self, X: Any, with_deviation: bool = False) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64, order="C")
        backend = choose_backend(self.backend, X.size * len(self.dual_coef_))
        found = self._model.predict(X, with_deviation, backend)
        return found.reshape(*found.shape[:2], *self._output_shape)


class NTKRegressor(MultiOutputMixin, RegressorMixin, _NTKEstimator):  # type: ignore[misc]
    """Regression by f(x) = Θ(x, X) g(Θ) y, with g(λ) = (1 − exp(−time·(λ + ridge)))/(λ + ridge).

    Args:
        activation, depth, weight_std, bias_std, centered: As in `Network`.
        kernel: "ntk" to train every layer, or "ck" to train the readout alone.
        time: lr × steps of gradient flow on the summed loss.
        ridge: A number, or "auto" for the one with the least leave-one-out error at infinite time.
        backend: As in `config`.

    Attributes:
        ridge_: The ridge used.
        dual_coef_: g(Θ) y.

    Neither features nor targets are rescaled. Fitting takes O(n³) time and O(n²) memory.

    >>> X = np.linspace(-1, 1, 30)[:, None]
    >>> NTKRegressor(bias_std=0.5).fit(X, X[:, 0] ** 2).predict([[0.5]]).round(2)
    array([0.25])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """X has shape (n, p), and y (n,) or (n, k)."""
        X, y = validate_data(
            self, X, y, multi_output=True, y_numeric=True, dtype=np.float64, order="C", copy=True
        )
        return self._fit(X, _checks.real_array(y, "y"))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean output, and if asked, its standard deviation over initialisations."""
        found = self._outputs(X, return_std)
        return tuple(found) if return_std else found[0]


class NTKClassifier(ClassifierMixin, _NTKEstimator):  # type: ignore[misc]
    """`NTKRegressor` on ±1 for two classes, or on one-hot rows minus 1/K for K classes.

    >>> NTKClassifier().fit([[-2, 1], [-1, 1], [1, 1], [2, 1]], list("aabb")).predict([[3, 1]])
    array(['b'], dtype='<U1')
    """

    def fit(self, X: Any, y: Any) -> Self:
        """X has shape (n, p), and y (n,)."""
        X, y = validate_data(self, X, y, dtype=np.float64, order="C", copy=True)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        return self._fit(X, labels.encode(indices, np.arange(len(self.classes_)), "y"))

    def decision_function(self, X: Any) -> Array:
        """The mean outputs: of shape (m,) for two classes, and (m, K) otherwise."""
        return np.asarray(self._outputs(X)[0])

    def predict(self, X: Any) -> Array:
        indices = labels.class_indices(self.decision_function(X))
        result: Array = self.classes_[indices]
        return result
