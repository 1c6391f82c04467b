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
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._methods.method import SOLVERS
from widelimit._runtime.memory import accounting
from widelimit._stored import Stored, reduced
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
    noise: float | Array | None  # None or NaN where it is to be chosen
    solver: str
    rtol: float
    seed: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, *self)

    def answer(self, backend: str | None, cov_of: int | None = None) -> Conditioned:
        """Condition on all the outputs, or for the whole covariance, on the output `cov_of`."""
        from widelimit._kernels.exact import exact_kernel
        from widelimit._solvers.regression.conditioning import Process

        data, place = self.data, choose_backend(backend, self.data.n**3)
        targets = data.y.reshape(data.n, -1)
        layers = lower_for_kernels(self.net, data.p, targets.shape[1], tangent=self.kernel == "ntk")
        noise, whole = np.array(self.noise, float, ndmin=1), cov_of is not None
        if cov_of is not None and len(noise) > 1:
            noise, targets = noise[[cov_of]], targets[:, [cov_of]]
        if not whole and isinstance(self.net, Network):
            regime.check_samples(layers.trained_by(self.kernel), data)
        with accounting(), place.running():
            kernel = exact_kernel(layers, self.kernel, data.X, place)
            if np.isnan(noise).any() and data.classes is None:
                regime.check_prior_scale(kernel.diagonal(), targets)
            process = Process(kernel, data.X, targets, noise, self.rtol)
            return process.at(self.X, whole, self.solver, self.seed)


@dataclass(frozen=True, eq=False)
class Posterior(Stored):
    """A Gaussian process at m rows. Its outputs are independent, and share their prior.

    Attributes:
        mean, std: Of the function, of shape (m,) or (m, k). A new target's variance is
            std² + noise.
        noise: The variance of the targets about the function. It has shape (k,) if each output
            has its own.
        log_marginal_likelihood: Of the training targets, summed over the outputs.
        solver: "dense", which is exact, or "lanczos".
        error_bar: With Lanczos, half-widths for those four, by name. Those of `mean` and `std` come
            from the residuals at this noise. The others are two standard errors of random probes.
    """

    mean: Array = field(repr=False)
    std: Array = field(repr=False)
    noise: float | Array
    log_marginal_likelihood: float
    solver: str
    error_bar: dict[str, Any] = field(repr=False)
    _question: Question = field(repr=False)

    def cov(self, output: int | None = None, *, backend: str | None = None) -> Array:
        """The function's covariance between the rows, of shape (m, m). It is computed anew.

        `output`, counted from 0, says whose. It is needed only if each has a noise of its own.
        """
        if output is None and np.size(self.noise) > 1:
            raise InputError(
                named("output") + " is needed, since each has its own noise. Call cov(0), say."
            )
        last = self._question.data.y[0].size - 1
        output = _checks.integer(0 if output is None else output, "output", 0, last)
        return self._question.answer(backend, cov_of=output).spread


def _checked_noise(noise: Any, outputs: int) -> float | Array | None:
    """Return the argument `noise` as `Question` holds it."""
    if isinstance(noise, str) and noise in ("auto", "each"):
        return None if noise == "auto" else np.full(outputs, np.nan)
    name, values = named("noise") + ", unless 'auto' or 'each',", _checks.any_array(noise, "noise")
    if not values.ndim:
        return _checks.number(noise, name)
    if values.shape != (outputs,):
        raise InputError(
            named("noise") + " must be one variance for all the rows, or one for each of the "
            f"{outputs} outputs, and not of shape {values.shape}."
        )
    return np.array([_checks.number(each, name) for each in values.tolist()])


def posterior(
    net: Any,
    data: Dataset,
    X: Any = None,
    *,
    kernel: str = "ck",
    noise: Any = "auto",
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
        noise: A variance, or "auto" for the likeliest. For a noise in each output, give k variances
            or "each". The kernel's scale is not fitted, so bring regression targets to about mean
            0 and variance 1.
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
    question = Question(
        as_network(net),
        data,
        np.asarray(data.X_test) if X is None else new_rows(data, X, "X").copy(),
        _checks.choice(kernel, "kernel", KERNELS),
        _checked_noise(noise, data.y[0].size),
        _checks.choice(solver, "solver", SOLVERS),
        _checks.tolerance(rtol, DEFAULT_RTOL),
        _checks.seed(seed),
    )
    found = question.answer(backend_name(backend))
    if found.unequal_noises is not None and data.classes is None:
        low, high = found.unequal_noises.min(), found.unequal_noises.max()
        warn(
            RegimeWarning,
            f"One noise of {found.noise[0]:.2g} serves outputs whose own range from {low:.2g} to "
            f"{high:.2g}, so intervals are too wide for some and too narrow for others. Give "
            + named("noise", "each")
            + ".",
            "noise",
        )

    def shaped(values: Array) -> Any:
        """Give values for each row the shape of the mean, and others that of the noise."""
        if values.ndim == 2:
            return np.broadcast_to(values, found.mean.shape).reshape(-1, *data.y.shape[1:]).copy()
        return values if values.ndim and isinstance(question.noise, np.ndarray) else values.item()

    return Posterior(
        shaped(found.mean),
        shaped(np.sqrt(found.spread)),
        shaped(found.noise),
        found.log_likelihood,
        found.solver,
        {name: shaped(values) for name, values in found.errors.items()},
        question._replace(noise=shaped(found.noise)),
    )
