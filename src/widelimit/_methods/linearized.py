"""The training loss of a finite network's linearisation, on a mixture."""

from __future__ import annotations

from widelimit._descriptions.descent import DescentOptions
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._methods.method import Limit, Method, Request
from widelimit._results.curve import Curve
from widelimit._theory.coefficients import has_second_order
from widelimit._theory.validity import closed_form_fault


def _curve(layers: Layers, mixture: GaussianMixture, request: Request) -> Curve:
    from widelimit._theory.linearized import DEFAULT_RTOL, linearized_curve

    return linearized_curve(layers, mixture, request.descent, request.rtol or DEFAULT_RTOL)


def _covered(layers: Layers, descent: DescentOptions) -> bool:
    return has_second_order(layers) and not (descent.discrete or descent.ridge)


COVERS = "centred networks without bias, under gradient flow and without ridge"
METHOD = Method(
    "linearized",
    _curve,
    data=(GaussianMixture,),
    infinite_width=False,
    fault=closed_form_fault,
    limit=Limit(_covered, COVERS, otherwise="scale_model"),
)
