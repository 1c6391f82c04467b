"""The Gaussian process that has a network's kernel for its prior."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._assessment import regime
from widelimit._backends import backend_name, choose_backend
from widelimit._descriptions.dataset import Dataset, altered, new_rows
from widelimit._descriptions.layers import KERNELS
from widelimit._descriptions.mlp import MLP, as_network, lower_for_kernels
from widelimit._descriptions.network import Network
from widelimit._errors import InputError
from widelimit._methods.method import SOLVERS
from widelimit._runtime.memory import accounting
from widelimit._stored import Stored, reduced
from widelimit._types import Array
from widelimit._wording import named

if TYPE_CHECKING:
    from widelimit._solvers.regression.conditioning import Conditioned

DEFAULT_RTOL = 1e-5
PRIORS = "fitted", "network"


class Question(NamedTuple):
    """The checked arguments of `posterior`, from which `cov` finds the covariance."""

    net: Network | MLP
    data: Dataset
    X: Array
    kernel: str
    noise: float | Array | None  # None if it is to be chosen
    solver: str
    rtol: float
    seed: int | None
    prior: str = "network"
    rows: Array | None = None  # the training rows that count, if some are only copies

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self, *self)

    def answer(self, backend: str | None, cov_of: int | None = None) -> Conditioned:
        """Condition on all the outputs, or for the whole covariance, on the output `cov_of`."""
        from widelimit._kernels.exact import exact_kernel
        from widelimit._solvers.regression.conditioning import Process

        data, place = self.data, choose_backend(backend, self.data.n**3)
        targets = data.y.reshape(data.n, -1)
        layers = lower_for_kernels(self.net, data.p, targets.shape[1], tangent=self.kernel == "ntk")
        X = data.X
        if self.rows is not None:
            X, targets = X[self.rows], targets[self.rows]
        whole, fits_prior = cov_of is not None, self.prior == "fitted"
        outputs = slice(None) if cov_of is None else slice(cov_of, cov_of + 1)
        noise = None if self.noise is None else np.full(targets.shape[1], self.noise)[outputs]
        if not whole and isinstance(self.net, Network):
            # A fitted mean does the work of a bias in reaching targets far from zero.
            judged = altered(data, y=data.y - data.y.mean(axis=0)) if fits_prior else data
            regime.check_samples(layers.trained_by(self.kernel), judged)
        with accounting(), place.running():
            kernel = exact_kernel(layers, self.kernel, X, place)
            process = Process(kernel, X, targets[:, outputs], noise, fits_prior, self.rtol)
            return process.at(self.X, whole, self.solver, self.seed)


@dataclass(frozen=True, eq=False)
class Posterior(Stored):
    """A Gaussian process at m rows. Its outputs are independent.

    Attributes:
        mean, std: Of the function, of shape (m,) or (m, k). A new target's variance is
            std² + noise.
        noise: The variance of the targets about the function. It has shape (k,), unless there is
            one output or one variance was given.
        prior_mean, scale: The prior's mean, and the factor on its kernel. They are numbers, or of
            shape (k,) if they were fitted to several outputs.
        log_marginal_likelihood: Of the training targets under that prior and noise, summed over
            the outputs.
        solver: "dense", which is exact, or "lanczos".
        error_bar: With Lanczos, half-widths by name. Those of `mean` and `std` come from the
            residuals at this noise and scale. Those of `noise`, `scale` and the likelihood are two
            standard errors of random probes.
    """

    mean: Array = field(repr=False)
    std: Array = field(repr=False)
    noise: float | Array
    prior_mean: float | Array
    scale: float | Array
    log_marginal_likelihood: float
    solver: str
    error_bar: dict[str, Any] = field(repr=False)
    # Under the network's own prior, with noise/scale for its noise.
    _question: Question = field(repr=False)

    def cov(self, output: int | None = None, *, backend: str | None = None) -> Array:
        """The function's covariance between the rows, of shape (m, m). It is computed anew.

        `output`, counted from 0, says whose. It is needed if each has its own noise or scale.
        """
        if output is None and max(np.size(self.noise), np.size(self.scale)) > 1:
            raise InputError(
                named("output") + " is needed, since their covariances differ. Call cov(0), say."
            )
        last = self._question.data.y[0].size - 1
        output = _checks.integer(0 if output is None else output, "output", 0, last)
        covariance = self._question.answer(backend, cov_of=output).spread
        covariance *= np.full(last + 1, self.scale)[output]
        return covariance


def _checked_noise(noise: Any, outputs: int) -> float | Array | None:
    """Return the argument `noise` as `Question` holds it."""
    if isinstance(noise, str) and noise in ("auto", "each"):
        return None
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
    prior: str = "fitted",
    solver: str = "auto",
    rtol: float | None = None,
    seed: int | None = 0,
    backend: str | None = None,
) -> Posterior:
    """The `Posterior` at the rows X, or at the test rows, of a Gaussian process.

    An output's prior has a mean μ and the covariance s·K. With A = s·K + noise·I on the training
    rows,

        mean = μ + s·K* A⁻¹ (y − μ)        cov = s·K** − s²·K* A⁻¹ K*ᵀ
        log_marginal_likelihood = −½ (y − μ)ᵀ A⁻¹ (y − μ) − ½ log det 2πA

    Args:
        net: As in `kernels`.
        kernel: "ck", the prior of the infinitely wide Bayesian network, or "ntk".
        noise: A variance in the targets' units, or one for each output. "auto" takes the likeliest
            for each, and counts copies of a row with its targets once. "each" does so too, and
            gives an array even for one output.
        prior: "fitted" takes each output's mean for μ, and the likeliest s, so the targets may have
            any origin and unit. "network" is the network's own, with μ = 0 and s = 1, under which
            the noise acts as a ridge.
        solver: "dense", "lanczos", or "auto" for the first wherever it fits in the memory budget.
            Lanczos takes a solve for every 48 rows of X.
        rtol: For Lanczos: of the residual, and of the variances as a share of the prior's. 1e-5.
        seed: For its random probes.

    >>> net, data = wl.Network("linear", 1), wl.Dataset([[1.0]], [2.0])
    >>> found = wl.posterior(net, data, [[3.0]], noise=1, prior="network")
    >>> found.mean.round(9), found.cov().round(9)
    (array([3.]), array([[4.5]]))
    """
    from widelimit._solvers.regression.distinct_rows import without_copies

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
        _checks.choice(prior, "prior", PRIORS),
    )
    if question.noise is None:  # copies agree exactly, which would pass for a lack of noise
        question = question._replace(rows=without_copies(data.X, data.y.reshape(data.n, -1)))
    found = question.answer(backend_name(backend))

    several = data.y[0].size > 1
    if question.noise is None:
        own_noises = several or noise == "each"
    else:
        own_noises = np.ndim(question.noise) > 0
    own_priors = several and prior == "fitted"

    def shaped(values: Array, for_each_output: bool = False) -> Any:
        """Give values for each row the targets' shape, and make a number of one for all outputs."""
        if values.ndim == 2:
            return values.reshape(-1, *data.y.shape[1:])
        return values if for_each_output else float(values.flat[0])

    as_arrays = {"noise": own_noises, "scale": own_priors}
    return Posterior(
        shaped(found.mean),
        shaped(np.sqrt(found.spread)),
        shaped(found.noise, own_noises) if question.noise is None else question.noise,
        shaped(found.prior_mean, own_priors),
        shaped(found.scale, own_priors),
        found.log_likelihood,
        found.solver,
        {name: shaped(bars, as_arrays.get(name, False)) for name, bars in found.errors.items()},
        question._replace(noise=found.noise / found.scale, prior="network"),
    )
