"""The limiting spectrum of a network's kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions.described import Described
from widelimit._descriptions.measures import MarchenkoPastur
from widelimit._results.coefficients import Coefficients
from widelimit._stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Spectrum(Stored):
    """A kernel's eigenvalues on described data: a continuous part, and a few spikes.

    On a mixture, the continuous part is the law of β₀ + β₁x under Marchenko–Pastur.

    Attributes:
        support: The ends of the continuous part. There may be gaps between them.
        atoms: The mass at each isolated point.
        spikes: Single eigenvalues above the rest, from the largest down as "1", "2" and so on. On a
            mixture they go by their causes: the class "signal"; the "constant" output of an
            uncentred or biased network, or else the second-order term along the vector of "ones";
            that along the rows' "norms"; and the longest "row", if it tops all the others.
        critical_snr: On a mixture √(p/n), above which the signal has a spike if β₁ > 0.
        mixture: The described data.
        kernel: "ntk", or "ck", which has α₀ and α₁ in place of β₀ and β₁.
    """

    support: tuple[float, float]
    atoms: dict[float, float]
    spikes: dict[str, float]
    critical_snr: float | None
    net: Any = field(repr=False)
    mixture: Described = field(repr=False)
    _coefficients: Coefficients | None = field(repr=False)  # with the kernel's own for the β's
    kernel: str = "ntk"
    # Without coefficients: the edges of many cells, and each one's share of the eigenvalues.
    _cells: tuple[tuple[float, ...], tuple[float, ...]] = field(default=((), ()), repr=False)

    @property
    def max_lr(self) -> float:
        """2 over the largest eigenvalue, above which descent on the summed loss diverges."""
        top = max(self.support[1], *self.spikes.values(), *self.atoms, 0)
        return 2 / top if top else math.inf

    def pdf(self, x: Any) -> Any:
        """The density of the continuous part."""
        x, found = _checks.real_array(x, "x"), self._coefficients
        if found is None:
            edges, shares = self._cells
            return np.r_[0, shares / np.diff(edges), 0][np.searchsorted(edges, x)]
        law, offsets = MarchenkoPastur(self.mixture.n / self.mixture.p), x - found.beta0
        return law.pdf(offsets / found.beta1) / found.beta1 if found.beta1 else 0 * law.pdf(offsets)

    def plot(self, ax: Axes | None = None, *, sample: bool = True, seed: int | None = 0) -> Axes:
        """Draw the density and the spikes over the eigenvalues of one sampled, exact kernel."""
        from widelimit._plots.spectrum import plot_spectrum

        return plot_spectrum(self, ax, sample, seed)
