"""Real training, forecast from smaller copies of the network."""

from __future__ import annotations

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._methods.method import Method, Request
from widelimit._training.task import Task


def _curve(layers: Layers, mixture: GaussianMixture, request: Request) -> Curve:
    from widelimit._training.scale_model import DEFAULT_RTOL, scale_model_curve

    rtol = request.rtol or DEFAULT_RTOL
    return scale_model_curve(layers, mixture, request.schedule, rtol, request.seed, request.backend)


def _under_recipe(task: Task, request: Request) -> Curve:
    from widelimit._training.copies import Copies

    copies = Copies(task, request.entropy(), request.backend)
    copies.refine(request.rtol)
    copies.warn_of_doubts()
    return copies.curve()


METHOD = Method(
    "scale_model", _curve, data=(GaussianMixture,), infinite_width=False, under_recipe=_under_recipe
)
