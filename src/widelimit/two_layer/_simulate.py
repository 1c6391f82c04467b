"""The risk of real two-layer networks of finite size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._backends import choose_backend
from widelimit._descriptions.activation import as_activation, nonlinearity
from widelimit._descriptions.network import ActivationLike
from widelimit._errors import InputError
from widelimit._runtime.repeats import MAX_REPEATS, Tally, run_repeats
from widelimit._wording import named
from widelimit.two_layer._arguments import (
    FROM_ZERO,
    checked_nonnegative,
    grid_shape,
    training_arguments,
)
from widelimit.two_layer._experiment import Experiment
from widelimit.two_layer._result import Risk

VANISHING_SCALE = 0.001  # the default `init_scale` of the models that start near zero


def _check_sizes(experiment: Experiment) -> None:
    model = experiment.model
    if model != "second_layer" and any(h % 2 for h in experiment.widths):
        raise InputError(
            f"{model} needs an even h, so that the second layer's signs cancel.", argument="h"
        )
    if model == "mirrored" and experiment.n % 2:
        raise InputError("mirrored needs an even n, which counts both x and −x.", argument="n")
    if experiment.trajectories and (
        model == "second_layer" or len(experiment.widths) > 1 or experiment.d < 2
    ):
        raise InputError(
            named("trajectories")
            + " needs a model that trains the first layer, a single h, and d of at least 2."
        )


def _job(experiment: Experiment) -> Any:
    """The function that runs one repeat from its seed."""
    from widelimit.two_layer._first_layer import FirstLayer, StepRule
    from widelimit.two_layer._second_layer import SecondLayer

    return (
        SecondLayer(experiment)
        if experiment.model == "second_layer"
        else FirstLayer(experiment, StepRule.of(experiment))
    )


def simulate(
    model: str,
    activation: ActivationLike,
    n: int,
    d: int,
    h: Any,
    *,
    repeats: int = 10,
    teacher: str = "linear",
    trajectories: bool = False,
    seed: int | None = 0,
    backend: str | None = None,
    signal_var: float = 1.0,
    noise_var: float = 1.0,
    nonlinear_var: float = 0.0,
    ridge: Any = 0.0,
    init_scale: float | None = None,
    time: Any = math.inf,
    noise: str = "antisymmetric",
    n_test: int = 1000,
    max_steps: int = 20_000,
    dtype: Any = "float64",
) -> Risk:
    """Measure what `risk` predicts, with n samples of d features and h units.

    The second layer is solved exactly, and the first is trained by gradient descent. At
    `time=inf`, a network that starts near zero stops on its plateau, at t = 3/(k(1 − √γ)²), and a
    lazy one when its training error is 1e-4 of the noise. `h`, `ridge` and `time` may be arrays,
    which broadcast and share their random draws. All the finite times come from one run, and no
    value depends on the other ridges or times asked for. Variances run high by a term of order 1/n.

    Args:
        repeats: Independent draws to average. Two or more give `stderr`.
        teacher: "linear", or "relu" for a two-layer network of d units. Either has variance
            `signal_var`.
        trajectories: Record the neurons' paths in the first repeat.
        init_scale: By default 0.001 for "vanishing" and "mirrored", and otherwise 1.
        noise: On mirrored data, "antisymmetric" or "independent".
        n_test: Test points for each draw.
        max_steps: The most steps of a run. One that needs more is an error.
        dtype: Of gradient descent. The second layer is always solved in float64.

    >>> found = wl.two_layer.simulate("second_layer", "relu", n=400, d=200, h=200)
    >>> round(float(found.variance), 1)
    1.0
    """
    from widelimit._training.lost_updates import warn_of_lost_updates

    given = training_arguments(model, ridge, time) | {
        "h": checked_nonnegative(h, "h", positive=True)
    }
    shape = grid_shape(given)
    widths, width_of = np.unique(given["h"], return_inverse=True)
    varied = given["ridge" if model == "second_layer" else "time"]
    ridges_or_times, value_of = np.unique(varied, return_inverse=True)
    if init_scale is None or (model in FROM_ZERO and _checks.number(init_scale, "init_scale") == 0):
        init_scale = VANISHING_SCALE if model in FROM_ZERO else 1.0
    function, n, d = as_activation(activation), _checks.integer(n, "n"), _checks.integer(d, "d")
    if model == "second_layer":
        flops = n * float(widths[-1]) * n
    elif nonlinearity(function).built_in:
        flops = n * float(widths[-1]) * (100 * d)
    else:  # any other activation is evaluated on the host, so a GPU would not help
        flops = 0.0
    chosen = choose_backend(backend, flops)
    experiment = Experiment(
        model,
        function,
        n,
        d,
        [_checks.integer(width, "h") for width in widths.tolist()],
        ridges_or_times.tolist(),
        _checks.integer(n_test, "n_test"),
        _checks.choice(teacher, "teacher", ("linear", "relu")),
        _checks.number(signal_var, "signal_var"),
        _checks.number(noise_var, "noise_var"),
        _checks.number(nonlinear_var, "nonlinear_var"),
        _checks.choice(noise, "noise", ("antisymmetric", "independent")) == "antisymmetric",
        _checks.number(init_scale, "init_scale", positive=True),
        _checks.integer(max_steps, "max_steps"),
        _checks.flag(trajectories, "trajectories"),
        _checks.precision(dtype),
        chosen.name,
    )
    _check_sizes(experiment)
    needed, widest, memory = experiment.bytes_needed(), experiment.widths[-1], chosen.memory()
    memory.require(needed, f"Simulating n={n}, d={d}, h={widest}", "Use smaller sizes")
    seeds = np.random.SeedSequence(_checks.seed(seed)).spawn(
        _checks.integer(repeats, "repeats", 1, MAX_REPEATS)
    )
    tally, paths, lost = Tally(), None, 0.0
    for found in run_repeats(_job(experiment), seeds, min(chosen.workers(), memory.free // needed)):
        paths = found.get("trajectories") if paths is None else paths
        lost = max(lost, found.get("lost", 0.0))
        tally.add(
            {
                "bias": found["bias"],
                "variance": found["variance"],
                "total": found["bias"] + found["variance"],
            }
        )
    warn_of_lost_updates(lost)
    places = (
        np.broadcast_to(width_of.reshape(given["h"].shape), shape),
        np.broadcast_to(value_of.reshape(varied.shape), shape),
    )
    means, stderr = (
        {name: table[places] for name, table in tables.items()}
        for tables in (tally.means, tally.stderr)
    )
    arguments = {"gamma1": np.array(d / n), "gamma2": given.pop("h") / n} | given
    return Risk(
        **means, stderr=stderr, model=model, simulated=True, arguments=arguments, trajectories=paths
    )
