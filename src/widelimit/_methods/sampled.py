"""The exact kernels' curves on described data, averaged over samples. "auto" falls back on it."""

from __future__ import annotations

import math

import numpy as np

from widelimit._descriptions.descent import check_stability
from widelimit._descriptions.described import Described, draw_samples
from widelimit._descriptions.layers import Layers
from widelimit._errors import DivergenceError, RegimeWarning, once_each
from widelimit._methods import asymptotic, kernel
from widelimit._methods.method import Request
from widelimit._results.curve import Curve, with_fields
from widelimit._types import Array
from widelimit._wording import named

SCORES = "train_loss", "test_loss", "test_error", "ensemble_error", "ensemble_loss"


def _mean_curve(
    layers: Layers, data: Described, request: Request, must_be_stable: bool = False
) -> Curve:
    """The first sample settles the rate and the steps, if they are left to their defaults."""
    from widelimit._solvers.samples import over_samples, test_rows

    first: Curve | None = None

    def scores(rng: np.random.Generator) -> dict[str, Array]:
        nonlocal first, request
        rows = draw_samples(data, test_rows(data.n), rng)
        curve = kernel.sample_curve(layers, rows, request, rng)
        if must_be_stable:
            check_stability(curve.lr, curve.max_lr or math.inf, discrete=True)
        first = first or curve
        descent = request.descent._replace(steps=first.steps, lr=first.lr)
        request = request._replace(descent=descent, seed=int(rng.integers(2**32)))
        found = {name: getattr(curve, name) for name in SCORES} | curve.terms
        return {name: values for name, values in found.items() if values is not None}

    values, stderr, error_bar = over_samples(scores, data.n, request.seed)
    assert first
    return Curve(
        first.steps,
        first.lr,
        first.max_lr,
        first.method,
        terms={name: values.pop(name) for name in first.terms},
        stderr={name: stderr[name] for name in SCORES[:4] if name in values},
        error_bar={name: error_bar[name] for name in SCORES[:4] if name in values},
        **values,  # type: ignore[arg-type]
    )


def _curve(layers: Layers, data: Described, request: Request) -> Curve:
    from widelimit._solvers.samples import check_affordable

    if fault := asymptotic.fault(layers, data):
        check_affordable(data, data.n, fault, "for a single sample " + named("method", "kernel"))
    if request.descent.lr is not None:
        return _mean_curve(layers, data, request)
    # Under a steep kernel the default rate may be too high for a later sample, and is then halved.
    with once_each((RegimeWarning, "lr")):
        while True:
            try:
                curve = _mean_curve(layers, data, request, must_be_stable=True)
                return with_fields(curve, max_lr=min(curve.max_lr or math.inf, 2 * curve.lr))
            except DivergenceError as error:
                descent = request.descent._replace(lr=vars(error)["lr"] / 2)
                request = request._replace(descent=descent)


METHOD = kernel.METHOD._replace(curve=_curve, data=(Described,))
