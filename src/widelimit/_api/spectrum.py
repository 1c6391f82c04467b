"""The spectrum of a network's kernel."""

from __future__ import annotations

from typing import Any, overload

from widelimit import _checks
from widelimit._assessment import regime
from widelimit._backends import choose_backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.layers import KERNELS
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.mlp import lower_for_kernels
from widelimit._errors import InputError
from widelimit._methods.method import SOLVERS
from widelimit._results.data_spectrum import DataSpectrum
from widelimit._results.spectrum import Spectrum
from widelimit._runtime.memory import accounting
from widelimit._theory.spectrum import limiting_spectrum
from widelimit._wording import named


@overload
def spectrum(net: Any, mixture: GaussianMixture, *, kernel: str = "ntk") -> Spectrum: ...
@overload
def spectrum(net: Any, mixture: Dataset, **options: Any) -> DataSpectrum: ...
def spectrum(  # type: ignore[misc]
    net: Any,
    mixture: GaussianMixture | Dataset,
    *,
    kernel: str = "ntk",
    solver: str = "auto",
    seed: int | None = 0,
    backend: str | None = None,
) -> Spectrum | DataSpectrum:
    """The eigenvalues of a network's tangent kernel, or of its conjugate kernel.

    On a mixture it gives their limit as n and p grow in proportion, a `Spectrum`. On a `Dataset` it
    gives those on the training rows, with the labels' share along them, a `DataSpectrum`.

    Args:
        net: A `Network`. On a data set, anything that `kernels` takes.
        mixture: A `GaussianMixture` or a `Dataset`.
        kernel: "ntk" or "ck". The later arguments are for a data set.
        solver: "dense" for all the eigenvalues, "lanczos" for at least 50 and an estimate of the
            rest, or "auto" for the first up to 3,000 rows.
        seed: For the random probes of Lanczos.

    >>> found = wl.spectrum(wl.Network("sin", 3, centered=True), wl.GaussianMixture(5200, 5000, 32))
    >>> round(found.spikes["signal"], 2), round(found.critical_snr, 2)
    (25.56, 0.98)
    >>> found = wl.spectrum(wl.Network("linear", 1), wl.Dataset([[2, 0], [0, 1]], [1.0, 2.0]))
    >>> found.eigenvalues.round(9), found.label_share.round(9)
    (array([4., 1.]), array([0.2, 0.8]))
    """
    tangent = _checks.choice(kernel, "kernel", KERNELS) == "ntk"
    if isinstance(mixture, GaussianMixture):
        changed = solver != "auto", seed != 0, backend is not None
        if any(changed):
            name = ("solver", "seed", "backend")[changed.index(True)]
            raise InputError(named(name) + " is for a Dataset. Drop it, or pass mixture.sample().")
        return limiting_spectrum(net, mixture, kernel)
    if not isinstance(data := mixture, Dataset):
        raise InputError(
            "The data, "
            + named("mixture")
            + f", must be a GaussianMixture or a Dataset(X, y), not {type(data).__name__}."
        )
    from widelimit._kernels.exact import exact_kernel
    from widelimit._solvers.density import data_spectrum

    targets = data.y.reshape(data.n, -1)
    options = _checks.choice(solver, "solver", SOLVERS), _checks.seed(seed)
    layers = lower_for_kernels(net, data.p, targets.shape[1], tangent=tangent)
    regime.check_scale(data.X)
    place = choose_backend(backend, data.n**2 * (data.p + data.n))
    with accounting(), place.running():
        return data_spectrum(exact_kernel(layers, kernel, data.X, place), targets, *options)
