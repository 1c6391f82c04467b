"""The limit of the curves on a mixture, as n and p grow in proportion."""

from __future__ import annotations

from collections.abc import Sequence

from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network
from widelimit._methods.method import Method, Request
from widelimit._results.curve import Curve, CurveGrid
from widelimit._theory.asymptotic import DEFAULT_RTOL, asymptotic_curve, asymptotic_grid


def _curve(layers: Layers, mixture: GaussianMixture, request: Request) -> Curve:
    return asymptotic_curve(layers, mixture, request.descent, request.rtol or DEFAULT_RTOL)


def _grid(
    nets: Sequence[Network], mixtures: Sequence[GaussianMixture], request: Request
) -> CurveGrid:
    return asymptotic_grid(nets, mixtures, request.descent, request.rtol or DEFAULT_RTOL)


METHOD = Method(
    "asymptotic",
    _curve,
    data=(GaussianMixture,),
    infinite_width=True,
    large_p=True,
    grid=_grid,
)
