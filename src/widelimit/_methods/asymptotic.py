"""The curves on described data, by formula. A mixture has a closed form, which is far quicker."""

from __future__ import annotations

from collections.abc import Sequence

from widelimit._descriptions.descent import Clock, DescentOptions
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network
from widelimit._methods.method import Data, Method, Request
from widelimit._results.curve import Curve, CurveGrid
from widelimit._runtime.memory import accounting
from widelimit._theory import validity
from widelimit._theory.asymptotic import (
    DEFAULT_RTOL,
    asymptotic_curve,
    asymptotic_grid,
    mixture_clock,
)


def fault(layers: Layers, data: Described) -> str | None:
    if validity.closed_form_holds(layers, data):
        return None
    return validity.fault(layers, data, data.n, validity.counted_width(layers))


def clock(layers: Layers, data: Described, descent: DescentOptions) -> Clock:
    if isinstance(data, GaussianMixture) and validity.closed_form_holds(layers, data):
        return mixture_clock(layers, data, descent)
    from widelimit._solvers.limit.curve import limit_clock, resolvent_of

    with accounting():
        return limit_clock(resolvent_of(layers, data), descent)


def _curve(layers: Layers, data: Described, request: Request) -> Curve:
    if isinstance(data, GaussianMixture) and validity.closed_form_holds(layers, data):
        return asymptotic_curve(layers, data, request.descent, request.rtol or DEFAULT_RTOL)
    from widelimit._solvers.limit.curve import limit_curve

    with accounting():
        return limit_curve(layers, data, request.descent, request.rtol)


def closed_form_grid(
    nets: Sequence[Network], data: Sequence[Data], request: Request
) -> CurveGrid | None:
    """All the curves at once, or None unless the closed form serves every pair."""
    mixtures = [each for each in data if isinstance(each, GaussianMixture)]
    if len(mixtures) < len(data) or request.solver != "auto":
        return None
    return asymptotic_grid(nets, mixtures, request.descent, request.rtol or DEFAULT_RTOL)


METHOD = Method(
    "asymptotic",
    _curve,
    data=(Described,),
    infinite_width=True,
    counts_readout=True,
    fault=fault,
)
