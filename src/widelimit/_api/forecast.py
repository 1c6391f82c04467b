"""Forecasting curves and predictions, without training."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._api import regime
from widelimit._api.kernels import kernel_source
from widelimit._backends import Backend, backend_name, choose_backend
from widelimit._descriptions.curve import Curve, CurveGrid
from widelimit._descriptions.dataset import Dataset, in_column_order
from widelimit._descriptions.mixture import GaussianMixture, check_data
from widelimit._descriptions.network import Network
from widelimit._descriptions.schedule import Schedule, check_steps
from widelimit._errors import InputError
from widelimit._runtime.memory import require_memory
from widelimit._runtime.progress import progress
from widelimit._theory import asymptotic
from widelimit._types import Array

if TYPE_CHECKING:
    from widelimit._solvers.curves import Problem

Data = Dataset | GaussianMixture
SOLVERS = ("auto", "dense", "lanczos")
BYTES_PER_STEP = 200  # of a curve and its working arrays, in the method that takes most


class Request(NamedTuple):
    """The checked arguments that every method receives."""

    method: str
    schedule: Schedule
    solver: str
    rtol: float | None
    dtype: np.dtype[Any]
    seed: int | None
    backend: str

    @classmethod
    def checked(
        cls,
        method: Any,
        schedule: Schedule,
        solver: Any,
        rtol: Any,
        dtype: Any,
        seed: Any,
        backend: Any,
    ) -> Request:
        if schedule.steps is not None:
            require_memory(BYTES_PER_STEP * len(schedule.steps), "This curve", "Use fewer steps")
        name = backend_name(backend)
        if name == "gpu":
            choose_backend(name)  # fails now if there is no device, whatever the method needs
        return cls(
            _checks.choice(method, "method", METHOD_NAMES),
            schedule,
            _checks.choice(solver, "solver", SOLVERS),
            None if rtol is None else _checks.tolerance(rtol, 0),
            _checks.precision(dtype),
            _checks.seed(seed),
            name,
        )


def _mixture(data: Data, request: Request) -> GaussianMixture:
    if not isinstance(data, GaussianMixture):
        raise InputError(
            f"method={request.method!r} needs a GaussianMixture. For a Dataset, use "
            "method='kernel'."
        )
    if request.solver != "auto":
        raise InputError(
            f"method={request.method!r} has no solver to choose. Drop it, or use method='kernel'."
        )
    return data


def _asymptotic(net: Network, data: Data, request: Request) -> Curve:
    mixture = _mixture(data, request)
    regime.check_mixture(mixture)
    regime.check_width(net, mixture.n)
    return asymptotic.asymptotic_curve(
        net, mixture, request.schedule, request.rtol or asymptotic.DEFAULT_RTOL
    )


def _samples(
    net: Network, data: Data, request: Request, n_test: int | None = None
) -> tuple[Dataset, Backend]:
    regime.check_width(net, data.n)
    if isinstance(data, GaussianMixture):
        if request.method == "equivalent":
            regime.check_mixture(data)
        data = data.sample(data._test_points if n_test is None else n_test, request.seed)
    else:
        regime.check_scale(data.X)
        if request.method == "equivalent":
            regime.check_orthogonal(data.X)
    return data, choose_backend(request.backend, data.n**2 * (data.p + data.n))


def kernel_problem(net: Network, data: Dataset, request: Request, backend: Backend) -> Problem:
    from widelimit._solvers.curves import Problem
    from widelimit._solvers.lanczos import DEFAULT_RTOL

    return Problem(
        kernel_source(request.method)(net, data.X, data.X_test, request.dtype, backend),
        data.y.reshape(data.n, -1),
        None if data.y_test is None else data.y_test.reshape(len(data.y_test), -1),
        data.classes is not None,
        request.schedule,
        request.rtol or DEFAULT_RTOL,
        request.seed,
    )


def _from_kernels(net: Network, data: Data, request: Request) -> Curve:
    from widelimit._solvers.choice import kernel_curve

    samples, backend = _samples(net, data, request)
    if samples.y_test is None:
        samples = samples._with(X_test=None)
    with backend.running():
        return kernel_curve(
            kernel_problem(net, samples, request, backend), request.method, request.solver
        )


def _linearized(net: Network, data: Data, request: Request) -> Curve:
    from widelimit._theory.linearized import DEFAULT_RTOL, linearized_curve

    mixture = _mixture(data, request)
    curve = linearized_curve(net, mixture, request.schedule, request.rtol or DEFAULT_RTOL)
    regime.check_mixture(mixture)
    return curve


def _scale_model(net: Network, data: Data, request: Request) -> Curve:
    from widelimit._training.scale_model import DEFAULT_RTOL, scale_model_curve

    mixture, rtol = _mixture(data, request), request.rtol or DEFAULT_RTOL
    return scale_model_curve(net, mixture, request.schedule, rtol, request.seed, request.backend)


METHODS: dict[str, Callable[[Network, Data, Request], Curve]] = {
    "asymptotic": _asymptotic,
    "equivalent": _from_kernels,
    "kernel": _from_kernels,
    "linearized": _linearized,
    "scale_model": _scale_model,
}
METHOD_NAMES = ("auto", *METHODS)


def _run(net: Network, data: Data, request: Request) -> Curve:
    if request.method == "auto":
        request = Request(
            "asymptotic" if isinstance(data, GaussianMixture) else "kernel", *request[1:]
        )
    return METHODS[request.method](net, data, request)


def forecast(
    net: Network,
    data: Dataset | GaussianMixture,
    steps: Any = None,
    *,
    lr: float | None = None,
    method: str = "auto",
    discrete: bool = False,
    reduction: str = "sum",
    ridge: float = 0.0,
    subtract_init: bool = False,
    solver: str = "auto",
    rtol: float | None = None,
    dtype: Any = "float64",
    seed: int | None = 0,
    backend: str | None = None,
) -> Curve:
    """Forecast how a network trains on ½ Σ‖f(x) − y‖², without training it.

    With Θ the tangent kernel, K the conjugate kernel, k outputs and t = lr × steps,

        train loss = [‖exp(−tΘ) y‖² + k·tr(exp(−2tΘ) K)]/2n

    under gradient flow without ridge. docs/formulas.md has the rest.

    Args:
        steps: N for 0…N; a list, which may hold fractions (for flow) and inf; or None for a
            logarithmic grid from 0 to convergence.
        lr: The learning rate, in the NTK parameterisation; by default half of `max_lr`.
        method: "asymptotic" (the default for a mixture), "kernel" (the default for a data set),
            "equivalent", "linearized" or "scale_model". docs/methods.md compares them.
        discrete: Follow gradient descent's steps, and not gradient flow.
        reduction: "sum", or "mean" to divide the loss that is descended by n.
        ridge: Add (ridge/2)‖θ − θ₀‖² to the loss that is descended.
        subtract_init: Train f − f₀, which starts at zero.
        solver: "dense", "lanczos" or "auto", for the methods "kernel" and "equivalent".
        rtol: The accuracy wanted: by default 1e-10 of each value for "asymptotic", 1e-8 of the
            initial loss for "linearized", 1e-5 of the curve's largest value for Lanczos, and a
            standard error of 0.025 for "scale_model".
        dtype: "float64" or "float32", for kernel matrices.
        seed: For samples from a mixture and for random probes.
        backend: "cpu", "gpu" or "auto"; see `config`.

    >>> net = wl.Network("relu", depth=3, centered=True)
    >>> curve = wl.forecast(net, wl.GaussianMixture(1200, 600, snr=2), [0, 50, 500], lr=0.01)
    >>> curve.train_loss.round(4), curve.test_error.round(4)
    (array([0.5198, 0.306 , 0.0117]), array([0.5   , 0.3087, 0.1461]))
    """
    schedule = Schedule.checked(steps, lr, discrete, reduction, ridge, subtract_init)
    request = Request.checked(method, schedule, solver, rtol, dtype, seed, backend)
    return _run(_checks.instance(net, "net", Network), check_data(data), request)


def predict(
    net: Network,
    data: Dataset | GaussianMixture,
    X: Any,
    step: float = math.inf,
    *,
    lr: float | None = None,
    method: str = "auto",
    discrete: bool = False,
    reduction: str = "sum",
    ridge: float = 0.0,
    subtract_init: bool = False,
    solver: str = "auto",
    rtol: float | None = None,
    dtype: Any = "float64",
    seed: int | None = 0,
    backend: str | None = None,
) -> Array:
    """The mean output Θ(X, train) g(Θ) y on new rows, after training for `step` steps.

    X has shape (m, p), and the result (m,) or (m, k), like `data.y`. For classes it holds scores:
    take the sign for two, or the largest for more. `method` is "kernel" or "equivalent", and the
    other arguments are those of `forecast`. The mean does not depend on `subtract_init`.

    >>> data = wl.Dataset([[1.0], [2.0]], [3.0, 6.0])
    >>> wl.predict(wl.Network("linear", depth=1), data, [[5.0]]).round(9)
    array([15.])
    """
    from widelimit._solvers.choice import mean_prediction

    if step is None or _checks.any_array(step, "step").ndim:
        raise InputError(f"step must be one number, which may be inf, not {step!r}.")
    _checks.flag(subtract_init, "subtract_init")
    schedule = Schedule.checked(
        check_steps([step], discrete, "step"), lr, discrete, reduction, ridge, True
    )
    _checks.choice(method, "method", ("auto", "kernel", "equivalent"))
    request = Request.checked(method, schedule, solver, rtol, dtype, seed, backend)
    samples, chosen = _samples(
        _checks.instance(net, "net", Network), check_data(data), request, n_test=0
    )
    rows = _checks.rows(in_column_order(X, samples._columns, "X"), "X", samples.p)
    with chosen.running():
        problem = kernel_problem(
            net, samples._with(X_test=rows.view(), y_test=None), request, chosen
        )
        return mean_prediction(problem, solver).reshape(-1, *samples.y.shape[1:])


def _listed(values: Any, name: str, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    items = tuple(map(check, values if isinstance(values, Iterable) else [values]))
    if not items:
        raise InputError(f"{name} is empty. Give at least one.")
    return items


def sweep(
    nets: Network | Iterable[Network],
    data: Dataset | GaussianMixture | Iterable[Dataset | GaussianMixture],
    steps: Any = None,
    *,
    lr: float | None = None,
    method: str = "auto",
    discrete: bool = False,
    reduction: str = "sum",
    ridge: float = 0.0,
    subtract_init: bool = False,
    solver: str = "auto",
    rtol: float | None = None,
    dtype: Any = "float64",
    seed: int | None = 0,
    backend: str | None = None,
) -> CurveGrid:
    """`forecast` each network on each mixture or data set, at the same steps.

    With `lr=None` each pair has its own rate. With `steps=None` the grid runs until all converge.

    >>> nets = [wl.Network("erf", depth) for depth in (1, 2, 3)]
    >>> mixtures = [wl.GaussianMixture(n, 500, snr=4) for n in (100, 1000)]
    >>> wl.sweep(nets, mixtures, steps=20).test_error.shape
    (3, 2, 21)
    """
    schedule = Schedule.checked(steps, lr, discrete, reduction, ridge, subtract_init)
    request = Request.checked(method, schedule, solver, rtol, dtype, seed, backend)
    networks = _listed(nets, "nets", lambda net: _checks.instance(net, "Each of nets", Network))
    datas = _listed(data, "data", check_data)
    if method in ("auto", "asymptotic") and all(
        isinstance(each, GaussianMixture) for each in datas
    ):
        for each in datas:
            regime.check_mixture(_mixture(each, request._replace(method="asymptotic")))
        most = max(each.n for each in datas)
        for net in networks:
            regime.check_width(net, most)
        return asymptotic.asymptotic_grid(
            networks, datas, schedule, request.rtol or asymptotic.DEFAULT_RTOL
        )
    pairs = [(net, each) for net in networks for each in datas]
    curves = []
    with progress("Sweep", len(pairs), "curves") as advance:
        for pair in pairs:
            curves.append(_run(*pair, request))
            advance()
    if schedule.steps is None:
        shared = np.unique(np.concatenate([curve.steps for curve in curves]))
        request = request._replace(schedule=schedule._replace(steps=shared))
        curves = [
            curve if len(curve.steps) == len(shared) else _run(*pair, request)
            for curve, pair in zip(curves, pairs, strict=True)
        ]
    return CurveGrid._stack(curves, networks, datas)
