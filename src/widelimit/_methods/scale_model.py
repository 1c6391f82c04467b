"""Real training, forecast from smaller copies of the network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from widelimit._copies.timer import Timer
from widelimit._descriptions.descent import DescentOptions
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._methods import kernel
from widelimit._methods.method import Method, Request
from widelimit._results.curve import Curve
from widelimit._theory.asymptotic import DEFAULT_RTOL, asymptotic_curve
from widelimit._training.task import Task

if TYPE_CHECKING:
    from widelimit._training.descent_runs import DescentTraining


def _limit(run: DescentTraining, seed: int | None) -> Curve:
    """Return a run's infinite-width curve: on samples from `seed`, or with None, asymptotically."""
    clock = run.clock
    descent = DescentOptions(clock.steps, clock.rate, True, False, clock.penalty, run.subtract_init)
    request = Request(descent, "auto", None, np.dtype(np.float64), seed, run.backend)
    if seed is None:
        assert isinstance(run.data, GaussianMixture)
        return asymptotic_curve(run.layers, run.data, descent, DEFAULT_RTOL)
    return kernel.METHOD.curve(run.layers, run.data, request)


def _curve(layers: Layers, mixture: GaussianMixture, request: Request) -> Curve:
    from widelimit._copies.mixture_forecast import scale_model_curve

    settings = request.descent, request.rtol, request.entropy(), request.backend
    return scale_model_curve(layers, mixture, *settings, _limit, request.timer or Timer())


def _under_recipe(task: Task, request: Request) -> Curve:
    from widelimit._copies.recipe_forecast import recipe_curve

    timer = request.timer or Timer()
    return recipe_curve(task, request.entropy(), request.backend, request.rtol, timer)


METHOD = Method(
    "scale_model",
    _curve,
    data=(GaussianMixture,),
    infinite_width=False,
    under_recipe=_under_recipe,
    takes_seconds=True,
)
