"""Real training, forecast from smaller copies of the network."""

from __future__ import annotations

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._methods.method import Method, Request


def _curve(layers: Layers, mixture: GaussianMixture, request: Request) -> Curve:
    from widelimit._training.scale_model import DEFAULT_RTOL, scale_model_curve

    rtol = request.rtol or DEFAULT_RTOL
    return scale_model_curve(layers, mixture, request.schedule, rtol, request.seed, request.backend)


METHOD = Method("scale_model", _curve, data=(GaussianMixture,), infinite_width=False)
