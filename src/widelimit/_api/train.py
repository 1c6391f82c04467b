"""Training the real network."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from widelimit import _checks
from widelimit._api.judging import judge_recipe, then
from widelimit._api.recipes import Net, task_of, wants_recipe
from widelimit._assessment import regime
from widelimit._backends import choose_backend
from widelimit._descriptions.dataset import Dataset, altered
from widelimit._descriptions.descent import Clock, DescentOptions
from widelimit._descriptions.described import Described, check_data
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.network import lower
from widelimit._descriptions.recipe import Recipe
from widelimit._errors import DivergenceError, RegimeWarning, warn
from widelimit._methods import asymptotic, resolve
from widelimit._methods.kernel import exact_kernels, kernel_problem
from widelimit._methods.method import NO_DESCENT, Data, Request
from widelimit._results.cost import Cost
from widelimit._results.curve import FIELDS, Curve, defer_max_lr, with_halves, with_source
from widelimit._runtime.memory import accounting
from widelimit._runtime.repeats import MAX_REPEATS, Tally
from widelimit._theory.validity import closed_form_holds
from widelimit._types import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from widelimit._training.descent_runs import DescentTraining


def _clock(layers: Layers, data: Data, request: Request) -> Clock:
    """The learning rate, and the limit on it that infinite width sets."""
    if isinstance(data, Described):
        if resolve("auto", layers, data) is asymptotic.METHOD:
            return asymptotic.clock(layers, data, request.descent)
        data = data.sample(seed=request.seed)
    from widelimit._solvers.choice import kernel_modes

    backend = choose_backend(request.backend, data.n**2 * data.p)
    at_start = request.descent._replace(steps=np.zeros(1), subtract_init=True)
    probe = request._replace(descent=at_start, dtype=np.dtype(np.float64), rtol=1e-8)
    with accounting(), backend.running():
        rows = altered(data, X_test=None, y_test=None)
        problem = kernel_problem(exact_kernels, layers, rows, probe, backend)
        return kernel_modes(problem, "auto").clock(request.descent)


def train(
    net: Net,
    data: Dataset | Described,
    steps: ArrayLike | None = None,
    *,
    lr: float | None = None,
    repeats: int = 1,
    reduction: str = "sum",
    ridge: float = 0.0,
    subtract_init: bool = False,
    dtype: DTypeLike = "auto",
    seed: int | None = 0,
    backend: str | None = None,
    recipe: Recipe | None = None,
) -> Curve:
    """Train a real network, under a `recipe` or by full-batch gradient descent.

    A recipe trains an `MLP`, a PyTorch module (from new weights) or a `Network` with a `width`, as
    PyTorch would. Only `repeats`, `dtype`, `seed` and `backend` go with it.

    Without one, a step of a `Network` is θ ← θ − lr·∇[½ Σ‖f(x) − y‖² + (ridge/2)‖θ − θ₀‖²]. Compare
    the result with `forecast(..., discrete=True)`, whose arguments these are.

    Args:
        steps: N for 0…N, or a list of the whole steps to record. Test rows are evaluated only at
            those, so a short list saves time.
        repeats: Runs to average, each from new parameters and a new sample of described data.
            Two or more give `stderr`, and on a data set the `ensemble_error` of their mean
            prediction.
        dtype: "float32" or "float64". "auto" is the first, unless that rounds the updates away.

    Raises:
        DivergenceError: If the loss grows a millionfold, or a recipe leaves it 100 times higher.

    >>> net = wl.Network("relu", depth=2, width=256)
    >>> curve = wl.train(net, wl.GaussianMixture(40, 100, snr=4), steps=200, repeats=2)
    >>> bool(curve.train_loss[-1] < 1e-3)
    True
    """
    return train_with_outputs(
        net, data, steps, lr, repeats, reduction, ridge, subtract_init, dtype, seed, backend, recipe
    )[0]


def train_with_outputs(
    net: Net,
    data: Data,
    steps: ArrayLike | None,
    lr: float | None,
    repeats: int,
    reduction: str,
    ridge: float,
    subtract_init: bool,
    dtype: DTypeLike,
    seed: int | None,
    backend: str | None,
    recipe: Recipe | None = None,
    keep_outputs: bool = False,
) -> tuple[Curve, Array | None]:
    """`train`, and if asked, the mean outputs on a data set's test rows at each step."""
    from widelimit._training.descent_runs import DescentTraining, ensemble_error, has_ensemble
    from widelimit._training.lost_updates import AUTO, warn_of_lost_updates
    from widelimit._training.recipe_runs import RecipeTraining
    from widelimit._training.stacks import mean_of_runs

    started = time.perf_counter()
    repeats = _checks.integer(repeats, "repeats", 1, MAX_REPEATS)
    ensemble = has_ensemble(data, repeats)
    automatic = isinstance(dtype, str) and dtype == AUTO
    dtype = "float32" if automatic else dtype
    if wants_recipe(net, recipe, steps):
        others = {"reduction": reduction, "ridge": ridge, "subtract_init": subtract_init}
        task = task_of(net, data, recipe, steps=steps, lr=lr, **others)
        request = Request.checked(NO_DESCENT, "auto", None, dtype, seed, backend)
        runs = RecipeTraining(task, request.entropy(), request.dtype, request.backend)
        runs = runs._replace(keep_outputs=keep_outputs, float64_if_needed=automatic)
        with then(lambda: judge_recipe(net, task)), accounting():
            curve, outputs = mean_of_runs(runs.placed(), repeats)
        curve = replace(curve, cost=_cost(started, task.width, repeats))
        return curve, _shaped(outputs, data) if keep_outputs else None

    layers = lower(net)
    width = max(layers.finite_widths("train"))
    data = check_data(data)
    descent = DescentOptions.checked(
        steps, lr, True, reduction, ridge, subtract_init
    ).for_real_descent()
    request = Request.checked(descent, "auto", None, dtype, seed, backend)
    settled = functools.cache(functools.partial(_clock, layers, data, request))
    # If lr is given, max_lr is computed only when it is read, unless it has a closed form.
    is_known = isinstance(data, Described) and closed_form_holds(layers, data)
    lazy_max_lr = descent.lr is not None and not is_known
    clock = descent.clock_without_limit(data.n) if lazy_max_lr else settled()
    run = DescentTraining(
        layers,
        data,
        clock,
        descent.subtract_init,
        request.dtype,
        request.backend,
        ensemble or keep_outputs,
    )
    seeds = np.random.SeedSequence(request.seed).spawn(repeats)
    with then(lambda: regime.check_samples(layers, data)):
        try:
            tally = _tally(run.placed(), seeds, automatic)
        except DivergenceError as error:
            raise run._replace(clock=settled()).divergence(error.step or 0) from None
    values, stderr = tally.means, tally.stderr
    warn_of_lost_updates(float(values.pop("lost")))
    outputs = values.pop("outputs", None)
    stderr = {name: errors for name, errors in stderr.items() if name in FIELDS}
    if ensemble:
        values["ensemble_error"] = ensemble_error(outputs, data)
    first, last = values["train_loss"][[clock.steps.argmin(), clock.steps.argmax()]]
    if last > first and settled().diverges:
        warn(
            RegimeWarning,
            f"The loss has risen, and lr={clock.lr:g} is above max_lr={settled().max_lr:.4g}. "
            "Lower it.",
            "lr",
        )
    curve = Curve(
        clock.steps,
        clock.lr,
        clock.max_lr,
        "train",
        stderr=stderr,
        cost=_cost(started, width, repeats),
        **with_halves(values),
    )
    with_source(curve, layers.label, data)
    if lazy_max_lr:
        defer_max_lr(curve, lambda: settled().max_lr)
    return curve, _shaped(outputs, data) if keep_outputs else None


def _tally(
    run: DescentTraining, seeds: Sequence[np.random.SeedSequence], float64_if_needed: bool
) -> Tally:
    """Average the runs. If allowed, start again in float64 once one has lost its updates."""
    from widelimit._training.lost_updates import MOST_LOST

    tally = Tally()
    for curves in run.repeat(seeds):
        if float64_if_needed and curves["lost"] > MOST_LOST:
            break
        tally.add(curves)
    else:
        return tally
    return _tally(run._replace(dtype=np.dtype(np.float64)), seeds, False)


def _cost(started: float, width: int, repeats: int) -> Cost:
    seconds = time.perf_counter() - started
    return Cost(seconds, {width: repeats}, seconds / repeats)


def _shaped(outputs: Array | None, data: Data) -> Array:
    """Reshape each step's outputs like the data set's targets."""
    assert outputs is not None
    assert isinstance(data, Dataset)
    return outputs.reshape(*outputs.shape[:2], *data.y.shape[1:])
