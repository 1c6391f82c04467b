"""Forecasting curves and predictions, without training."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from widelimit import _checks, _methods
from widelimit._api.judging import judge_descent, judge_prediction, judge_recipe, then
from widelimit._api.recipes import Net, task_of, wants_recipe
from widelimit._assessment import regime
from widelimit._copies.timer import Timer
from widelimit._descriptions.dataset import (
    DEFAULT_TEST_FRACTION,
    Dataset,
    altered,
    new_rows,
    rows_to_split,
    with_rows,
)
from widelimit._descriptions.descent import CONVERGED, DescentOptions, check_steps
from widelimit._descriptions.described import Described, check_data
from widelimit._descriptions.layers import KERNELS, Layers
from widelimit._descriptions.mlp import MLP, is_module
from widelimit._descriptions.network import Network, lower
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import InputError
from widelimit._methods import METHOD_NAMES, METHODS
from widelimit._methods.asymptotic import closed_form_grid
from widelimit._methods.kernel import backend_for, kernel_problem, samples_of
from widelimit._methods.method import NO_DESCENT, Data, Method, Request
from widelimit._results.combining import stack_curves
from widelimit._results.curve import Curve, CurveGrid, with_source
from widelimit._runtime.memory import accounting, ledger
from widelimit._runtime.progress import progress
from widelimit._types import Array
from widelimit._wording import named

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

CURVE_ARRAYS, ERROR_ARRAYS = 6, 3  # that a curve holds, and that error rates add


def _trained(net: Net, kernel: str, method: str) -> Layers:
    """Lower the network to layers, of which `kernel` says which are trained.

    The activation must have a derivative, except for the CK of the methods named here.
    """
    tangent = _checks.choice(kernel, "kernel", KERNELS) == "ntk" or method not in (
        "auto",
        "kernel",
        "asymptotic",
    )
    return lower(net, tangent=tangent).trained_by(kernel)


def forecast(
    net: Net,
    data: Dataset | Described,
    steps: ArrayLike | None = None,
    *,
    lr: float | None = None,
    method: str = "auto",
    discrete: bool = False,
    reduction: str = "sum",
    ridge: float = 0.0,
    subtract_init: bool = False,
    solver: str = "auto",
    rtol: float | None = None,
    dtype: DTypeLike = "float64",
    seed: int | None = 0,
    backend: str | None = None,
    recipe: Recipe | None = None,
    kernel: str = "ntk",
    seconds: float | None = None,
) -> Curve:
    """Forecast how a network trains, without training it.

    With a `recipe`, `net` is an `MLP`, a PyTorch module or a `Network`, and the curve has a point
    for each epoch. Narrow copies of several widths w are trained, and for the real width N,

        log loss(w) = log loss(N) + slope · (w^−0.9 − N^−0.9)

    is fitted. `error_bar` says how far to trust that. By default it takes at most 40% of
    one real run, or two seconds, and `cost` says what it took. Where real training is cheaper, that
    is done. Of the other arguments, `method` ("scale_model", or "kernel" for SGD), `rtol`,
    `seconds`, `dtype`, `seed` and `backend` apply. docs/recipes.md has the rest.

    Without one, a `Network` descends ½ Σ‖f(x) − y‖² over all the rows. With Θ the tangent kernel,
    K the conjugate kernel, k outputs and t = lr × steps,

        train loss = [‖exp(−tΘ) y‖² + k·tr(exp(−2tΘ) K)]/2n

    under gradient flow without ridge. docs/formulas.md has the rest.

    Args:
        steps: N for 0…N; a list, which may hold fractions (for flow) and inf; or None for a
            logarithmic grid from 0 to convergence, or to where rounding would take over.
        lr: The learning rate, in the NTK parameterisation; by default half of `max_lr`.
        method: "asymptotic", "kernel", "equivalent", "linearized" or "scale_model", which
            docs/methods.md compares. "auto" is "kernel" on a data set. On described data it is
            "asymptotic" where that holds, and otherwise the mean of "kernel" over samples.
        discrete: Follow gradient descent's steps, and not gradient flow.
        reduction: "sum", or "mean" to divide the loss that is descended by n.
        ridge: Add (ridge/2)‖θ − θ₀‖² to the loss that is descended.
        subtract_init: Train f − f₀, which starts at zero.
        solver: "dense", "lanczos" or "auto", for the methods "kernel" and "equivalent".
        rtol: The accuracy wanted: by default 1e-10 of each value for a mixture's closed form, 1e-6
            of the initial loss for the rest of "asymptotic" and 1e-8 for "linearized", 1e-5 of the
            curve's largest value for Lanczos, and a standard error of 0.025 for "scale_model".
            Halving that takes about four times as long.
            Under a recipe it is a standard error to reach at any cost, in place of the budget.
        dtype: "float64" or "float32", for kernel matrices.
        seed: For samples of described data, and for random probes.
        backend: "cpu", "gpu" or "auto"; see `config`.
        kernel: "ntk" trains every layer. "ck" trains the readout alone, so that Θ is K. On
            described data, the width of the last hidden layer then counts.
        seconds: A limit on the time, for "scale_model". The best estimate so far is returned. If
            not even one fits, an `InputError` says at the start how long one would take.

    >>> net = wl.Network("relu", depth=3, centered=True)
    >>> curve = wl.forecast(net, wl.GaussianMixture(1200, 600, snr=2), [0, 50, 500], lr=0.01)
    >>> curve.train_loss.round(4), curve.test_error.round(4)
    (array([0.5198, 0.306 , 0.0117]), array([0.5   , 0.3087, 0.1461]))

    >>> data = wl.GaussianMixture(200, 10, snr=2).sample(n_test=200, seed=0)
    >>> recipe = wl.Recipe("adam", lr=5e-5, epochs=3, batch_size=32)
    >>> curve = wl.forecast(wl.MLP("relu", 2, width=4096), data, recipe=recipe)
    >>> curve.method, curve.epochs, curve.test_error[-1].round(1).item()
    ('scale_model', array([0, 1, 2, 3]), 0.1)
    """
    timer = None if seconds is None and recipe is None else Timer(seconds)
    name = _checks.choice(method, "method", METHOD_NAMES)
    if wants_recipe(net, recipe, steps):
        others = {"discrete": discrete, "reduction": reduction, "ridge": ridge, "solver": solver}
        others |= {"subtract_init": subtract_init, "kernel": kernel}
        task = task_of(net, data, recipe, steps=steps, lr=lr, **others)
        request = Request.checked(NO_DESCENT, solver, rtol, dtype, seed, backend)
        request = request._replace(timer=timer)
        chosen = _methods.for_recipe(name, task, request)
        with then(lambda: judge_recipe(net, task, chosen.infinite_width)):
            return _methods.run_recipe(chosen, task, request)
    descent = DescentOptions.checked(steps, lr, discrete, reduction, ridge, subtract_init)
    request = Request.checked(descent, solver, rtol, dtype, seed, backend)
    if timer:
        request = request._replace(timer=timer)
    data, layers = check_data(data), _trained(net, kernel, name)
    chosen = _methods.resolve(name, layers, data)
    _methods.check_support(chosen, layers, data, request)
    with then(lambda: judge_descent(chosen, layers, data)):
        return _methods.run(chosen, layers, data, request)


def _step_chosen_on_held_out_rows(
    method: Method, layers: Layers, data: Dataset, request: Request
) -> float:
    """Return the step with the least loss on a share of the training rows, fitted on the rest."""
    whole = data.without_test_rows()
    rows = rows_to_split(whole)._replace(grouped=False)  # since a class may go without test rows
    if not rows.units.any():
        return math.inf
    descent = request.descent._replace(steps=None)
    with accounting():
        ledger().hold(data.X.nbytes, "Choosing the step", "Give " + named("step"))
        part = with_rows(whole, *rows.split(DEFAULT_TEST_FRACTION, request.seed))
        curve = method.curve(layers, part, request._replace(descent=descent))
    # A curve that ends with the rows unfitted may have been cut short of rounding.
    is_fitted = curve.train_loss[-1] <= CONVERGED * curve.train_loss[0]
    if curve.best_step is None or (is_fitted and curve.best_step == curve.steps[-1]):
        return math.inf
    # The same time on the summed loss. Its rate falls with the rows, unless that rate was given.
    step = curve.best_step * (data.n / part.n if descent.lr is None or descent.mean else 1)
    return round(step) if descent.discrete else step


def predict(
    net: Network,
    data: Dataset | Described,
    X: ArrayLike,
    step: float | None = None,
    *,
    lr: float | None = None,
    method: str = "auto",
    discrete: bool = False,
    reduction: str = "sum",
    ridge: float | None = None,
    subtract_init: bool = False,
    solver: str = "auto",
    rtol: float | None = None,
    dtype: DTypeLike = "float64",
    seed: int | None = 0,
    backend: str | None = None,
    kernel: str = "ntk",
) -> Array:
    """The mean output Θ(X, train) g(Θ) y on new rows, after training for `step` steps.

    By default it stops at the step that does best on a held-out fifth of the training rows, which
    takes a forecast more. With a `ridge`, even of 0, or on described data, it trains to the end.

    X has shape (m, p), and the result (m,) or (m, k), like `data.y`. For classes it holds scores:
    take the sign for two, or the largest for more. `method` is "kernel" or "equivalent", and the
    other arguments are those of `forecast`. The mean does not depend on `subtract_init`.

    >>> data = wl.Dataset([[1.0], [2.0]], [3.0, 6.0])
    >>> wl.predict(wl.Network("linear", depth=1), data, [[5.0]]).round(9)
    array([15.])
    """
    from widelimit._solvers.prediction import mean_prediction

    if step is not None and _checks.any_array(step, "step").ndim:
        raise InputError(named("step") + f" must be one number, which may be inf, not {step!r}.")
    if isinstance(net, MLP) or is_module(net):
        raise InputError(
            named("net") + " must be a Network. For the mean of an ordinary MLP at infinite width "
            "and time, use posterior(net, data, X, kernel='ntk', noise=ridge, "
            "prior='network').mean."
        )
    _checks.flag(subtract_init, "subtract_init")
    steps = check_steps([math.inf if step is None else step], discrete, "step")
    penalty = 0.0 if ridge is None else ridge
    descent = DescentOptions.checked(steps, lr, discrete, reduction, penalty, True)
    _checks.choice(method, "method", ["auto", *(m.name for m in METHODS.values() if m.kernels)])
    chosen = METHODS["kernel" if method == "auto" else method]
    layers = _trained(net, kernel, method)
    request = Request.checked(descent, solver, rtol, dtype, seed, backend)
    _methods.check_support(chosen, layers, check_data(data), request)
    assert chosen.kernels
    place = backend_for(data, request)
    with then(lambda: judge_prediction(chosen, layers, data)), accounting(), place.running():
        samples = samples_of(data, request, n_test=0)
        samples = altered(samples, X_test=new_rows(samples, X, "X").view(), y_test=None)
        chosen.check_rows(layers, samples, request)
        if step is None and ridge is None and isinstance(data, Dataset):
            steps = np.array([_step_chosen_on_held_out_rows(chosen, layers, data, request)])
            request = request._replace(descent=descent._replace(steps=steps))
        problem = kernel_problem(chosen.kernels, layers, samples, request, place)
        return mean_prediction(problem, solver).reshape(-1, *samples.y.shape[1:])


def sweep(
    nets: Network | Iterable[Network],
    data: Dataset | Described | Iterable[Dataset | Described],
    steps: ArrayLike | None = None,
    *,
    lr: float | None = None,
    method: str = "auto",
    discrete: bool = False,
    reduction: str = "sum",
    ridge: float = 0.0,
    subtract_init: bool = False,
    solver: str = "auto",
    rtol: float | None = None,
    dtype: DTypeLike = "float64",
    seed: int | None = 0,
    backend: str | None = None,
    kernel: str = "ntk",
) -> CurveGrid:
    """`forecast` each network on each data set or description, at the same steps.

    With `lr=None` each pair has its own rate. With `steps=None` the grid runs until all converge.

    >>> nets = [wl.Network("erf", depth) for depth in (1, 2, 3)]
    >>> mixtures = [wl.GaussianMixture(n, 500, snr=4) for n in (100, 1000)]
    >>> wl.sweep(nets, mixtures, steps=20).test_error.shape
    (3, 2, 21)
    """
    descent = DescentOptions.checked(steps, lr, discrete, reduction, ridge, subtract_init)
    request = Request.checked(descent, solver, rtol, dtype, seed, backend)
    _checks.choice(method, "method", METHOD_NAMES)
    each_net = "Each of " + named("nets")
    networks = _checks.listed(nets, "nets", lambda net: _checks.instance(net, each_net, Network))
    datas = _checks.listed(data, "data", check_data)
    if _checks.choice(kernel, "kernel", KERNELS) == "ntk" and method in ("auto", "asymptotic"):
        with accounting():
            grid = closed_form_grid(networks, datas, request)
        if grid is not None:
            most = max(each.n for each in datas)
            for net in networks:
                regime.check_width(lower(net), most)
            return grid
    pairs = [
        (_methods.resolve(method, layers, each), layers, each)
        for layers in (_trained(net, kernel, method) for net in networks)
        for each in datas
    ]
    for pair in pairs:
        _methods.check_support(*pair, request)

    def judge_pairs() -> None:
        for pair in pairs:
            judge_descent(*pair)

    with then(judge_pairs), accounting():
        return stack_curves(_one_by_one(pairs, request), networks, datas)


def _one_by_one(pairs: Sequence[tuple[Method, Layers, Data]], request: Request) -> list[Curve]:
    def hold_curves(steps: Array) -> None:
        has_errors = any(getattr(each, "classes", ()) is not None for _, _, each in pairs)
        arrays = 2 * (CURVE_ARRAYS + ERROR_ARRAYS * has_errors)  # the grid stacks a copy of each
        work = f"A sweep of {len(pairs)} curves with {len(steps)} points each"
        ledger().hold(8 * arrays * len(pairs) * len(steps), work, "Use fewer steps")

    descent, curves = request.descent, []
    if descent.steps is not None:
        hold_curves(descent.steps)
    with progress("Sweep", len(pairs), "curves") as advance:
        for pair in pairs:
            curves.append(_methods.run(*pair, request))
            advance()
    if descent.steps is not None:
        return curves
    shared = np.unique(np.concatenate([curve.steps for curve in curves]))
    hold_curves(shared)
    request = request._replace(descent=descent._replace(steps=shared))
    return [
        curve
        if len(curve.steps) == len(shared)
        else with_source(how.curve(layers, data, request), layers.label, data)
        for curve, (how, layers, data) in zip(curves, pairs, strict=True)
    ]
