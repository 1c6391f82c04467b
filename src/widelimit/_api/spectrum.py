"""The spectrum of a network's kernel."""

from __future__ import annotations

import math
from typing import Any

from widelimit import _checks
from widelimit._assessment import regime
from widelimit._backends import choose_backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described, output_count
from widelimit._descriptions.layers import KERNELS, Layers
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.mlp import lower_for_kernels
from widelimit._descriptions.network import Network
from widelimit._errors import InputError
from widelimit._methods.method import SOLVERS
from widelimit._results.data_spectrum import DataSpectrum
from widelimit._results.spectrum import Spectrum
from widelimit._runtime.memory import accounting
from widelimit._theory.spectrum import limiting_spectrum
from widelimit._theory.validity import closed_form_holds, fault
from widelimit._wording import named


def _by_formula(net: Any, layers: Layers, data: Described, kernel: str) -> Spectrum | None:
    """Return None if a sample should take the formula's place."""
    holds = closed_form_holds(layers, data) or not fault(layers, data, data.n, math.inf)
    if holds and isinstance(data, GaussianMixture) and isinstance(net, Network):
        return limiting_spectrum(net, data, kernel)
    from widelimit._solvers.limit.counting import spectrum_shape
    from widelimit._solvers.limit.curve import resolvent_of
    from widelimit._solvers.samples import check_affordable, reason_to_sample

    if reason := reason_to_sample(layers, data, data.n, math.inf, samples=1):
        check_affordable(data, data.n, reason, "pass a sample of your own, from data.sample()")
        return None
    with accounting():
        found = spectrum_shape(resolvent_of(layers, data))
    spikes = {str(rank): place for rank, place in enumerate(found.spikes, 1)}
    cells = tuple(found.edges.tolist()), tuple(found.shares.tolist())
    return Spectrum(found.support, found.atoms, spikes, None, net, data, None, kernel, cells)


def spectrum(
    net: Any,
    mixture: Dataset | Described,
    *,
    kernel: str = "ntk",
    solver: str = "auto",
    seed: int | None = 0,
    backend: str | None = None,
) -> Spectrum | DataSpectrum:
    """The eigenvalues of a network's tangent kernel, or of its conjugate kernel.

    On a `Dataset` it gives those on the training rows, with the labels' share along them, a
    `DataSpectrum`. On described data it gives their law, a `Spectrum`. Where that formula does not
    hold, or is slower than a sample, it gives the `DataSpectrum` of one. Both have `pdf`, `max_lr`
    and `plot`.

    Args:
        net: As in `kernels`. It counts as infinitely wide.
        mixture: A `Dataset`, or described data.
        kernel: "ntk" or "ck". The later arguments are for a data set or a sample.
        solver: "dense" for all the eigenvalues, "lanczos" for at least 50 and an estimate of the
            rest, or "auto" for the first up to 3,000 rows.
        seed: For a sample, and for the random probes of Lanczos.

    >>> found = wl.spectrum(wl.Network("sin", 3, centered=True), wl.GaussianMixture(5200, 5000, 32))
    >>> round(found.spikes["signal"], 2), round(found.critical_snr, 2)
    (25.56, 0.98)
    >>> found = wl.spectrum(wl.Network("linear", 1), wl.Dataset([[2, 0], [0, 1]], [1.0, 2.0]))
    >>> found.eigenvalues.round(9), found.label_share.round(9)
    (array([4., 1.]), array([0.2, 0.8]))
    """
    tangent = _checks.choice(kernel, "kernel", KERNELS) == "ntk"
    if not isinstance(data := mixture, Dataset | Described):
        raise InputError(
            "The data, "
            + named("mixture")
            + ", must be described data such as a GaussianMixture or a Dataset(X, y), not "
            f"{type(data).__name__}."
        )
    options = _checks.choice(solver, "solver", SOLVERS), _checks.seed(seed)
    layers = lower_for_kernels(net, data.p, output_count(data), tangent=tangent)
    regime.check_scale(data.X if isinstance(data, Dataset) else data)
    wide = layers.trained_by(kernel).with_widths(None)
    if isinstance(data, Described) and (law := _by_formula(net, wide, data, kernel)):
        changed = solver != "auto", seed != 0, backend is not None
        if any(changed):
            name = ("solver", "seed", "backend")[changed.index(True)]
            raise InputError(named(name) + " is for a Dataset. Drop it, or pass mixture.sample().")
        return law
    if isinstance(data, Described):
        data = data.sample(seed=seed)
    from widelimit._kernels.exact import exact_kernel
    from widelimit._solvers.density import data_spectrum

    targets = data.y.reshape(data.n, -1)
    place = choose_backend(backend, data.n**2 * (data.p + data.n))
    with accounting(), place.running():
        return data_spectrum(exact_kernel(layers, kernel, data.X, place), targets, *options)
