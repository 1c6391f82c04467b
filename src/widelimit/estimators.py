"""scikit-learn estimators that predict as an infinitely wide network does after training."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from widelimit import _checks
from widelimit._assessment import missing_bias, regime
from widelimit._backends import choose_backend
from widelimit._descriptions.layers import KERNELS
from widelimit._descriptions.network import MAX_DEPTH, USUAL_BIAS_STD, Network, is_list, lower
from widelimit._errors import InputError
from widelimit._methods.method import SOLVERS
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import accounting, ledger
from widelimit._solvers.regression import calibration
from widelimit._solvers.regression import search as kernel_search
from widelimit._solvers.regression.distinct_rows import DistinctRows, checked_weights, distinct_rows
from widelimit._solvers.regression.model import KernelRegression
from widelimit._solvers.regression.scaling import (
    FeatureScaling,
    feature_scaling,
    mean_and_deviation,
)
from widelimit._stored import Stored
from widelimit._tables import labels
from widelimit._types import Array, Rows
from widelimit._wording import named

import_extra("sklearn", "sklearn", "widelimit.estimators")

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["NTKClassifier", "NTKClassifierCV", "NTKRegressor", "NTKRegressorCV"]

# The options with which scikit-learn's `validate_data` checks and converts X.
AS_ROWS: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64, "order": "C"}
MAX_SPARSE_DENSITY = (
    0.1  # a sparse matrix with a larger share of non-zeros multiplies faster as dense
)


def _fastest_form(X: Rows) -> Rows:
    """Return X in the form that is fastest to multiply.

    A sparse matrix becomes dense if it is full enough and fits in memory. Otherwise it is put in
    canonical form, in place, so that equal rows are stored identically and can be merged.
    """
    if not _checks.is_sparse(X):
        return X
    size = X.shape[0] * X.shape[1]
    if X.nnz > MAX_SPARSE_DENSITY * size and 8 * size < ledger().free / 4:
        return X.toarray()
    X.sum_duplicates()
    X.eliminate_zeros()
    return X


class _Estimator(Stored, BaseEstimator):  # type: ignore[misc]
    """The fitting and prediction that all the estimators share. Subclasses choose the network."""

    activation: Any
    backend: str | None
    solver: str
    standardize: bool
    feature_offsets_: Array | None
    feature_factors_: Array | None
    # Predictions are _shift + _scale × the model's outputs, which undoes any scaling of targets.
    _shift: Array | float = 0.0
    _scale: Array | float = 1.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Rows, targets: Array, sample_weight: Any) -> Self:
        if isinstance(self.activation, Network):
            raise InputError(
                named("activation") + " is a whole Network. Pass its activation, depth and scales "
                "as separate arguments."
            )
        _checks.choice(self.solver, "solver", SOLVERS)
        weights = checked_weights(sample_weight, len(targets))
        columns, centred = self._scaled_targets(targets.reshape(len(targets), -1), weights)
        rows = distinct_rows(_fastest_form(X), columns, weights)._replace(centred=centred)
        rows, usual_scale = self._scaled_features(rows.with_recurrence())
        self._fit_rows(rows, usual_scale)
        self.dual_coef_ = (self._model.weights_by_row(rows) * self._scale).reshape(targets.shape)
        self._output_shape, self.ridge_ = targets.shape[1:], self._model.ridge
        self.solver_ = self._model.solver
        return self

    def _scaled_targets(self, targets: Array, weights: Array) -> tuple[Array, bool]:
        """Return the targets that the network is trained on, and whether they were centred."""
        return targets, False

    def _scaled_features(self, rows: DistinctRows) -> tuple[DistinctRows, bool]:
        """Return the rows that the network is trained on, and whether they are near unit scale."""
        self.feature_offsets_ = self.feature_factors_ = None
        if not _checks.flag(self.standardize, "standardize"):
            return rows, regime.check_scale(rows.X, ", or use " + named("standardize", True))
        if scaling := feature_scaling(rows):
            self.feature_offsets_, self.feature_factors_ = scaling
            rows = rows._replace(X=scaling.apply(rows.X))
        return rows, True

    def _fit_rows(self, rows: DistinctRows, usual_scale: bool) -> None:
        """Fit by calling `_solve`. `usual_scale` says whether the features are near unit scale."""
        raise NotImplementedError

    def _solve(
        self, net: Network, kernel: str, rows: DistinctRows, time: float, ridge: float | None
    ) -> None:
        backend, classes = choose_backend(self.backend, rows.n**3), isinstance(self, _Classifier)
        self._model = KernelRegression(
            net, kernel, rows, time, ridge, self.solver, classes, backend
        )

    def _outputs(self, X: Any, with_deviation: bool = False) -> Array:
        """Return the mean outputs, and their standard deviations if asked, on a new first axis."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **AS_ROWS)
        backend = choose_backend(self.backend, X.size * len(self.dual_coef_))
        offsets, factors = self.feature_offsets_, self.feature_factors_
        scaling = None if offsets is None or factors is None else FeatureScaling(offsets, factors)
        found = self._model.predict(X, scaling, with_deviation, backend)
        found *= self._scale
        found[0] += self._shift
        return found.reshape(*found.shape[:2], *self._output_shape)


class _Regressor(MultiOutputMixin, RegressorMixin, _Estimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n, p), which may be sparse, and y of shape (n,) or (n, k).

        `sample_weight` has shape (n,).
        """
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, copy=True, **AS_ROWS)
        return self._fit(X, _checks.real_array(y, "y"), sample_weight)

    def _scaled_targets(self, targets: Array, weights: Array) -> tuple[Array, bool]:
        counted = weights > 0
        self._shift, deviation = mean_and_deviation(targets[counted], weights[counted])
        self._scale = np.where(deviation > 0, deviation, 1)
        return (targets - self._shift) / self._scale, True

    @property
    def intercept_(self) -> Array | float:
        """The weighted mean of each target, or 0 for a fit without an intercept."""
        check_is_fitted(self)
        return (np.zeros(self._output_shape or 1) + self._shift).reshape(self._output_shape)[()]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the mean output, and if asked, its standard deviation over initialisations.

        The deviation takes about as long as the fit. With the Lanczos solver, it takes one solve
        for every 48 rows.
        """
        found = self._outputs(X, return_std)
        return tuple(found) if return_std else found[0]


class _Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X of shape (n, p), which may be sparse. y and `sample_weight` have shape (n,)."""
        X, y = validate_data(self, X, y, copy=True, **AS_ROWS)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        targets = labels.encode(indices, np.arange(len(self.classes_)), "y")
        return self._fit(X, targets, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """The mean outputs: of shape (m,) for two classes, and (m, K) otherwise."""
        return np.asarray(self._outputs(X)[0])

    def predict(self, X: Any) -> Array:
        indices = labels.class_indices(self.decision_function(X))
        result: Array = self.classes_[indices]
        return result

    def predict_proba(self, X: Any) -> Array:
        """Return class probabilities of shape (m, K), calibrated on left-out training rows."""
        outputs = self.decision_function(X)
        assert self._model.slopes is not None
        found = calibration.probabilities(outputs.reshape(len(outputs), -1), self._model.slopes)
        return found if len(self.classes_) > 1 else np.ones((len(found), 1))


class _GivenNetwork(_Estimator):
    """An estimator whose network is given by its arguments."""

    def __init__(
        self,
        activation: Any = "relu",
        depth: int | None = 3,
        *,
        weight_std: float | Sequence[float] = 1.0,
        bias_std: float | Sequence[float] = USUAL_BIAS_STD,
        centered: bool = False,
        kernel: str = "ntk",
        time: float = math.inf,
        ridge: float | str = "auto",
        standardize: bool = True,
        backend: str | None = None,
        solver: str = "auto",
    ) -> None:
        self.activation = activation
        self.depth = depth
        self.weight_std = weight_std
        self.bias_std = bias_std
        self.centered = centered
        self.kernel = kernel
        self.time = time
        self.ridge = ridge
        self.standardize = standardize
        self.backend = backend
        self.solver = solver

    def _fit_rows(self, rows: DistinctRows, usual_scale: bool) -> None:
        scales = {name: getattr(self, name) for name in ("weight_std", "bias_std", "centered")}
        net = Network(self.activation, self.depth, **scales)
        kernel = _checks.choice(self.kernel, "kernel", KERNELS)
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
        if usual_scale:
            layers = lower(net, tangent=kernel == "ntk").trained_by(kernel)
            missing_bias.check_bias(
                layers, rows.X, rows.targets, classes=isinstance(self, ClassifierMixin)
            )
        self._solve(net, kernel, rows, time, ridge)


class _ChosenNetwork(_Estimator):
    """An estimator that chooses its network from a grid, by leave-one-out error."""

    def __init__(
        self,
        activation: Any = "relu",
        depths: Sequence[int] = (1, 2, 4, 8),
        *,
        weight_stds: Sequence[float] = (2**0.5,),
        bias_stds: Sequence[float] = (0.1, 0.5, 1.5, 4.0),
        kernels: Sequence[str] = KERNELS,
        search_rows: int = 1500,
        standardize: bool = True,
        backend: str | None = None,
        solver: str = "auto",
    ) -> None:
        self.activation = activation
        self.depths = depths
        self.weight_stds = weight_stds
        self.bias_stds = bias_stds
        self.kernels = kernels
        self.search_rows = search_rows
        self.standardize = standardize
        self.backend = backend
        self.solver = solver

    def _grid(self) -> kernel_search.Grid:
        if is_list(self.activation):
            raise InputError(named("activation") + " must be a single one, since the depth varies.")
        checks: dict[str, Callable[[Any, str], Any]] = {
            "depths": lambda value, name: _checks.integer(value, name, 1, MAX_DEPTH),
            "weight_stds": lambda value, name: _checks.number(value, name, positive=True),
            "bias_stds": _checks.number,
            "kernels": lambda value, name: _checks.choice(value, name, KERNELS),
        }

        def axis(name: str) -> tuple[Any, ...]:
            values = getattr(self, name)
            values = values if is_list(values) else [values]
            return _checks.listed(values, name, lambda value: checks[name](value, name))

        return kernel_search.Grid(self.activation, *map(axis, checks))

    def _fit_rows(self, rows: DistinctRows, usual_scale: bool) -> None:
        grid, most = self._grid(), _checks.integer(self.search_rows, "search_rows", 2)
        backend = choose_backend(self.backend, min(rows.n, most) ** 3)
        with accounting():
            searched = kernel_search.rows_to_search(rows, most, backend)
            found, best, error = kernel_search.search(grid, searched, backend)
        self.depth_, self.weight_std_, self.bias_std_, self.kernel_ = best[:4]
        self.network_ = Network(
            grid.activation, best.depth, weight_std=best.weight_std, bias_std=best.bias_std
        )
        self._solve(self.network_, best.kernel, rows, math.inf, None)
        self.best_params_ = {"activation": grid.activation, **best._asdict()}
        self.best_params_ |= {"ridge": self._model.ridge, "standardize": self.standardize}
        del self.best_params_["error"]
        self.best_score_, self.searched_rows_ = -error, searched.n
        self.cv_results_ = dict(
            zip(best._fields, map(np.array, zip(*found, strict=True)), strict=True)
        )


class NTKRegressor(_Regressor, _GivenNetwork):
    """Regression by f(x) = ȳ + Θ(x, X) g(Θ) (y − ȳ), where ȳ is the mean target.

    The filter is g(λ) = (1 − exp(−time·(λ + ridge)))/(λ + ridge).

    Args:
        activation, depth, weight_std, bias_std, centered: As in `Network`, but with biases.
        kernel: "ntk" to train every layer, or "ck" to train the readout alone.
        time: lr × steps of gradient flow on the summed loss.
        ridge: A number, or "auto" for the one with the least leave-one-out error at infinite time.
            A row is left out with all its repeats. Above 1,500 rows, the ridge is judged on up to
            2,000 of them, unless `solver` is "dense".
        standardize: Centre and scale the features, unless they are standardised already.
        fit_intercept: Train the network on standardised targets, so that predictions and their
            deviations follow the targets' origin and unit. Otherwise it gets them as they are.
        backend: As in `config`.
        solver: "dense", which takes O(n³) time and up to six n × n matrices; "lanczos", on tiles
            of the kernel; or "auto" for the quickest that fits in the memory budget.

    Attributes:
        ridge_, solver_: The ridge and the solver used.
        intercept_, dual_coef_: ȳ, and g(Θ) (y − ȳ).
        feature_offsets_, feature_factors_: The network's input is (x − offsets)·factors. Both are
            None if it is x itself.

    A row's `sample_weight` multiplies its loss, so whole numbers act as repeats.

    >>> X = np.linspace(-1, 1, 30)[:, None]
    >>> NTKRegressor().fit(X, 50 + X[:, 0] ** 2).predict([[0.5]]).round(2)
    array([50.25])
    """

    def __init__(
        self,
        activation: Any = "relu",
        depth: int | None = 3,
        *,
        weight_std: float | Sequence[float] = 1.0,
        bias_std: float | Sequence[float] = USUAL_BIAS_STD,
        centered: bool = False,
        kernel: str = "ntk",
        time: float = math.inf,
        ridge: float | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        backend: str | None = None,
        solver: str = "auto",
    ) -> None:
        super().__init__(
            activation,
            depth,
            weight_std=weight_std,
            bias_std=bias_std,
            centered=centered,
            kernel=kernel,
            time=time,
            ridge=ridge,
            standardize=standardize,
            backend=backend,
            solver=solver,
        )
        self.fit_intercept = fit_intercept

    def _scaled_targets(self, targets: Array, weights: Array) -> tuple[Array, bool]:
        if _checks.flag(self.fit_intercept, "fit_intercept"):
            return super()._scaled_targets(targets, weights)
        self._shift, self._scale = 0.0, 1.0
        return targets, False


class NTKClassifier(_Classifier, _GivenNetwork):
    """`NTKRegressor` with no intercept, on ±1 for two classes, or on one-hot rows minus 1/K for K.

    >>> NTKClassifier().fit([[-2, 1], [-1, 1], [1, 1], [2, 1]], list("aabb")).predict([[3, 1]])
    array(['b'], dtype='<U1')
    """


class NTKRegressorCV(_Regressor, _ChosenNetwork):
    """`NTKRegressor` with the network and the ridge chosen for the data.

    Every combination is scored by its leave-one-out error at its best ridge.

    Args:
        activation: One for all layers, as in `Network`.
        depths, weight_stds, bias_stds, kernels: The values to try.
        search_rows: With more rows than this, or than the memory budget allows, the network is
            chosen on a random share. The ridge and the fit then take all of them.
        standardize, backend, solver: As in `NTKRegressor`.

    Attributes:
        depth_, weight_std_, bias_std_, kernel_, ridge_: What was chosen. `best_params_` has the
            keywords with which `NTKRegressor` gives this fit, and `network_` is the `Network`.
        cv_results_: A column for each choice and for "error", ready for `pandas.DataFrame`. That
            is the mean squared error on the standardised target, over the `searched_rows_`.
        best_score_: Minus the error of the choice. The least in `cv_results_` would flatter it, so
            each half of the rows in turn chooses by its errors, and the other half is scored.

    >>> X = np.linspace(-1, 1, 30)[:, None]
    >>> NTKRegressorCV().fit(X, 100 + X[:, 0] ** 2).predict([[0.5]]).round(2)
    array([100.25])
    """


class NTKClassifierCV(_Classifier, _ChosenNetwork):
    """`NTKClassifier`, with the network and ridge chosen as in `NTKRegressorCV`.

    >>> X = np.linspace(-2, 2, 40)[:, None]
    >>> NTKClassifierCV().fit(X, abs(X[:, 0]) > 1).predict([[-1.5], [0.0], [1.5]])
    array([ True, False,  True])
    """
