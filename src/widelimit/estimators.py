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
from widelimit._descriptions.network import MAX_DEPTH, Network, is_list, lower
from widelimit._errors import InputError
from widelimit._methods.method import SOLVERS
from widelimit._runtime.extras import import_extra
from widelimit._runtime.memory import accounting, ledger
from widelimit._solvers.regression import calibration
from widelimit._solvers.regression import search as kernel_search
from widelimit._solvers.regression.distinct_rows import DistinctRows, checked_weights, distinct_rows
from widelimit._solvers.regression.model import KernelRegression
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
        advice = ", for example with scikit-learn's StandardScaler"
        if _checks.is_sparse(X):
            advice += "(with_mean=False)"
        usual_scale = regime.check_scale(X, advice)
        rows = distinct_rows(_fastest_form(X), targets.reshape(len(targets), -1), weights)
        self.dual_coef_ = self._fit_rows(rows, usual_scale).reshape(targets.shape)
        self._output_shape, self.ridge_ = targets.shape[1:], self._model.ridge
        self.solver_ = self._model.solver
        return self

    def _fit_rows(self, rows: DistinctRows, usual_scale: bool) -> Array:
        """Fit by calling `_solve`, and return the dual weights of the rows before their merging.

        `usual_scale` says whether the features are near unit scale.
        """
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
        found = self._model.predict(X, with_deviation, backend)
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
        bias_std: float | Sequence[float] = 0.0,
        centered: bool = False,
        kernel: str = "ntk",
        time: float = math.inf,
        ridge: float | str = "auto",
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
        self.backend = backend
        self.solver = solver

    def _fit_rows(self, rows: DistinctRows, usual_scale: bool) -> Array:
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
        return self._model.weights_by_row(rows)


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
        backend: str | None = None,
        solver: str = "auto",
    ) -> None:
        self.activation = activation
        self.depths = depths
        self.weight_stds = weight_stds
        self.bias_stds = bias_stds
        self.kernels = kernels
        self.search_rows = search_rows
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

    def _standardised(self, rows: DistinctRows) -> DistinctRows:
        """Return the rows with standardised targets, and record the shift and the scale."""
        self._shift = np.average(rows.targets, axis=0, weights=rows.weights)
        centred = rows.targets - self._shift
        span = np.abs(centred).max(axis=0)  # dividing by it keeps the squares in range
        span[span <= 4 * np.spacing(np.abs(self._shift))] = 1
        spread = np.sqrt(np.average(np.square(centred / span), axis=0, weights=rows.weights))
        self._scale = span * np.where(spread > 1e-12, spread, 1)
        return rows._replace(targets=centred / self._scale).as_one_each()

    def _fit_rows(self, rows: DistinctRows, usual_scale: bool) -> Array:
        grid, most = self._grid(), _checks.integer(self.search_rows, "search_rows", 2)
        whole = rows.as_one_each() if isinstance(self, _Classifier) else self._standardised(rows)
        backend = choose_backend(self.backend, min(rows.n, most) ** 3)
        with accounting():
            searched = kernel_search.rows_to_search(whole, most, backend)
            found = kernel_search.search(grid, searched, backend)
        best = min(found, key=lambda each: each.error)
        self.depth_, self.weight_std_, self.bias_std_, self.kernel_ = best[:4]
        self.network_ = Network(
            grid.activation, best.depth, weight_std=best.weight_std, bias_std=best.bias_std
        )
        self._solve(self.network_, best.kernel, whole, math.inf, None)
        self.best_params_ = {"activation": grid.activation, **best._asdict()}
        self.best_params_["ridge"] = self._model.ridge
        self.best_score_, self.searched_rows_ = -self.best_params_.pop("error"), searched.n
        self.cv_results_ = dict(
            zip(best._fields, map(np.array, zip(*found, strict=True)), strict=True)
        )
        # The fit saw only each distinct row's mean target, so repeats do not deviate from it.
        merged = rows._replace(given=rows.given._replace(deviations=0 * rows.given.deviations))
        return np.asarray(self._model.weights_by_row(merged) * self._scale)


class NTKRegressor(_Regressor, _GivenNetwork):
    """Regression by f(x) = Θ(x, X) g(Θ) y, with g(λ) = (1 − exp(−time·(λ + ridge)))/(λ + ridge).

    Args:
        activation, depth, weight_std, bias_std, centered: As in `Network`.
        kernel: "ntk" to train every layer, or "ck" to train the readout alone.
        time: lr × steps of gradient flow on the summed loss.
        ridge: A number, or "auto" for the one with the least leave-one-out error at infinite time.
            With Lanczos, it is judged on one held-out set: a fifth of the rows, up to 2,000.
        backend: As in `config`.
        solver: "dense", which takes O(n³) time and six n × n matrices; "lanczos", on tiles of the
            kernel; or "auto" for the first wherever it fits in the memory budget.

    Attributes:
        ridge_, solver_: The ridge and the solver used.
        dual_coef_: g(Θ) y.

    Neither features nor targets are rescaled. A row's `sample_weight` multiplies its loss, so whole
    numbers are the same as repeats.

    >>> X = np.linspace(-1, 1, 30)[:, None]
    >>> NTKRegressor(bias_std=0.5).fit(X, X[:, 0] ** 2).predict([[0.5]]).round(2)
    array([0.25])
    """


class NTKClassifier(_Classifier, _GivenNetwork):
    """`NTKRegressor` on ±1 for two classes, or on one-hot rows minus 1/K for K classes.

    >>> NTKClassifier().fit([[-2, 1], [-1, 1], [1, 1], [2, 1]], list("aabb")).predict([[3, 1]])
    array(['b'], dtype='<U1')
    """


class NTKRegressorCV(_Regressor, _ChosenNetwork):
    """`NTKRegressor` on a centred and scaled target, with the network and ridge chosen for it.

    Every combination is scored by its leave-one-out error at its best ridge. A row is left out with
    all its repeats. Standardise the features first.

    Args:
        activation: One for all layers, as in `Network`.
        depths, weight_stds, bias_stds, kernels: The values to try.
        search_rows: With more rows than this, or than the memory budget allows, the network is
            chosen on a random share. The ridge and the fit then take all of them.
        backend, solver: As in `NTKRegressor`.

    Attributes:
        depth_, weight_std_, bias_std_, kernel_, ridge_: What was chosen. `best_params_` has them
            and the activation as keywords for `NTKRegressor`, and `network_` as a `Network`.
        cv_results_: A column for each choice and for "error", ready for `pandas.DataFrame`. That
            is the mean squared error on the scaled target, over the `searched_rows_`.
        best_score_: Minus the least error.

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
