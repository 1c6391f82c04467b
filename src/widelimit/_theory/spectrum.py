"""The limiting spectrum of the tangent kernel on a Gaussian mixture."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from widelimit import _checks
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network
from widelimit._stored import Stored
from widelimit._theory.coefficients import coefficients
from widelimit._theory.measures import MarchenkoPastur
from widelimit._theory.recursion import spike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Spectrum(Stored):
    """The eigenvalues of the NTK: the law of β₀ + β₁x under Marchenko–Pastur, and a few spikes.

    Attributes:
        support: The ends of the continuous part.
        atoms: The mass at each isolated point.
        spikes: Single eigenvalues by what causes them: the class "signal"; the "constant" output
            of an uncentred or biased network; and in a centred one, the second-order terms along
            the vector of "ones" and along the rows' "norms".
        critical_snr: √(p/n), the phase transition above which the signal has a spike.
    """

    support: tuple[float, float]
    atoms: dict[float, float]
    spikes: dict[str, float]
    critical_snr: float
    net: Network = field(repr=False)
    mixture: GaussianMixture = field(repr=False)

    def pdf(self, x: Any) -> Any:
        """The density of the continuous part."""
        found = coefficients(self.net)
        law = MarchenkoPastur(self.mixture.n / self.mixture.p)
        offsets = _checks.real_array(x, "x") - found.beta0
        return law.pdf(offsets / found.beta1) / found.beta1 if found.beta1 else 0 * law.pdf(offsets)

    def plot(self, ax: Axes | None = None, *, sample: bool = True, seed: int | None = 0) -> Axes:
        """Draw the density and the spikes over the eigenvalues of one sampled, exact kernel."""
        from widelimit._plots.spectrum import plot_spectrum

        return plot_spectrum(self, ax, sample, seed)


def __getattr__(name: str) -> Any:
    """Pickles of 35d289b look for the public function here."""
    if name != "spectrum":
        raise AttributeError(name)
    return sys.modules["widelimit"].spectrum


def limiting_spectrum(net: Network, mixture: GaussianMixture) -> Spectrum:
    found = coefficients(net)
    ratio = mixture.n / mixture.p
    beta0, beta1 = found.beta0, found.beta1
    strengths = {
        "signal": beta1 * (1 + mixture.snr),
        "constant": mixture.p * found.ntk_constant,
        "ones": found.beta3 or 0.0,
        "norms": 2 * (found.beta2 or 0.0),
    }
    places = {name: spike(beta0, beta1, ratio, strength) for name, strength in strengths.items()}
    law = MarchenkoPastur(ratio)
    return Spectrum(
        (beta0 + beta1 * law.support[0], beta0 + beta1 * law.support[1]),
        {beta0: 1.0} if beta1 == 0 else {beta0: law.atoms[0]} if law.atoms else {},
        {name: place for name, place in places.items() if place >= 0},
        1 / math.sqrt(ratio),
        net,
        mixture,
    )
