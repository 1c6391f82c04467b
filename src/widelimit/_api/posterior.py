"""The Gaussian process that has a network's kernel for its prior."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._assessment import regime
from widelimit._backends import backend_name, choose_backend
from widelimit._descriptions.dataset import Dataset, new_rows
from widelimit._descriptions.layers import KERNELS
from widelimit._descriptions.mlp import MLP, as_network, lower_for_kernels
from widelimit._descriptions.network import Network
from widelimit._errors import InputError
from widelimit._methods.method import SOLVERS
from widelimit._runtime.memory import accounting
from widelimit._stored import Stored
from widelimit._types import Array
from widelimit._wording import named

if TYPE_CHECKING:
    from widelimit._solvers.regression.conditioning import Conditioned

DEFAULT_RTOL = 1e-5


class Question(NamedTuple):
    """The checked arguments of `posterior`, from which `cov` finds the covariance."""

    net: Network | MLP
    data: Dataset
    X: Array
    kernel: str
    noise: float | None
    solver: str
    rtol: float
    seed: int | None

    def answer(self, whole: bool, backend: str | None) -> Conditioned:
        from widelimit._kernels.exact import exact_kernel
        from widelimit._solvers.regression.conditioning import Process

        data, place = self.data, choose_backend(backend, self.data.n**3)
        targets = data.y.reshape(data.n, -1)
        layers = lower_for_kernels(self.net, data.p, targets.shape[1], tangent=self.kernel == "ntk")
        if not whole and isinstance(self.net, Network):
            regime.check_samples(layers.trained_by(self.kernel), data)
        with accounting(), place.running():
            kernel = exact_kernel(layers, self.kernel, data.X, place)
            if self.noise is None and data.classes is None:
                regime.check_prior_scale(kernel.diagonal(), targets)
            process = Process(kernel, data.X, targets, self.noise, self.rtol)
            return process.at(self.X, whole, self.solver, self.seed)


@dataclass(frozen=True, eq=False)
class Posterior(Stored):
    """A Gaussian process at m rows. Its outputs are independent, and share one covariance.

    Attributes:
        mean, std: Of the function, of shape (m,) or (m, k). A new target's variance is
            std² + noise.
        noise: The variance of the targets about the function.
        log_marginal_likelihood: Of the training targets, summed over the outputs.
        solver: "dense", which is exact, or "lanczos".
        error_bar: With Lanczos, half-widths for those four, by name. Those of `mean` and `std` come
            from the residuals at this noise. The others are two standard errors of random probes.
    """

    mean: Array = field(repr=False)
    std: Array = field(repr=False)
    noise: float
    log_marginal_likelihood: float
    solver: str
    error_bar: dict[str, Any] = field(repr=False)
    _question: Question = field(repr=False)

    def cov(self, *, backend: str | None = None) -> Array:
        """The function's covariance between the rows, of shape (m, m). It is computed anew."""
        return self._question.answer(True, backend).spread


def posterior(
    net: Any,
    data: Dataset,
    X: Any = None,
    *,
    kernel: str = "ck",
    noise: float | str = "auto",
    solver: str = "auto",
    rtol: float | None = None,
    seed: int | None = 0,
    backend: str | None = None,
) -> Posterior:
    """The `Posterior` at the rows X, or at the test rows, of a Gaussian process with mean zero.

    With A = K + noise·I on the training rows, and k outputs,

        mean = K* A⁻¹ y        cov = K** − K* A⁻¹ K*ᵀ
        log_marginal_likelihood = −½ tr(yᵀ A⁻¹ y) − (k/2) log det 2πA

    Args:
        net: As in `kernels`.
        kernel: "ck", the prior of the infinitely wide Bayesian network, or "ntk".
        noise: A variance, or "auto" for the likeliest. The kernel's scale is not fitted, so bring
            regression targets to about mean 0 and variance 1.
        solver: "dense", "lanczos", or "auto" for the first wherever it fits in the memory budget.
            Lanczos takes a solve for every 48 rows of X.
        rtol: For Lanczos: of the residual, and of the variances as a share of the prior's. 1e-5.
        seed: For its random probes.

    >>> found = wl.posterior(wl.Network("linear", 1), wl.Dataset([[1.0]], [2.0]), [[3.0]], noise=1)
    >>> found.mean.round(9), found.cov().round(9)
    (array([3.]), array([[4.5]]))
    """
    _checks.instance(data, "data", Dataset)
    if X is None and data.X_test is None:
        raise InputError(
            "The data has no test rows, so give " + named("X") + ". For the likelihood alone, one "
            "row will do, such as data.X[:1].",
            argument="X",
        )
    if _checks.any_array(noise, "noise").ndim:
        raise InputError(named("noise") + " must be one variance for all the rows, or 'auto'.")
    automatic = isinstance(noise, str) and noise == "auto"
    question = Question(
        as_network(net),
        data,
        np.asarray(data.X_test) if X is None else new_rows(data, X, "X").copy(),
        _checks.choice(kernel, "kernel", KERNELS),
        None if automatic else _checks.number(noise, named("noise") + ", unless 'auto',"),
        _checks.choice(solver, "solver", SOLVERS),
        _checks.tolerance(rtol, DEFAULT_RTOL),
        _checks.seed(seed),
    )
    found = question.answer(False, backend_name(backend))

    def by_output(values: Any) -> Any:
        if np.ndim(values) == 0:
            return values
        columns = np.broadcast_to(values.reshape(len(values), -1), found.mean.shape)
        return columns.reshape(-1, *data.y.shape[1:]).copy()

    return Posterior(
        by_output(found.mean),
        by_output(np.sqrt(found.spread)),
        found.noise,
        found.log_likelihood,
        found.solver,
        {name: by_output(values) for name, values in found.errors.items()},
        question._replace(noise=found.noise),
    )
