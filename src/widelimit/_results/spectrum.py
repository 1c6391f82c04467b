"""The limiting spectrum of a network's kernel."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from widelimit import _checks
from widelimit._descriptions.measures import MarchenkoPastur
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network
from widelimit._results.coefficients import Coefficients
from widelimit._stored import Stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Spectrum(Stored):
    """A kernel's eigenvalues: the law of β₀ + β₁x under Marchenko–Pastur, and a few spikes.

    Attributes:
        support: The ends of the continuous part.
        atoms: The mass at each isolated point.
        spikes: Single eigenvalues by what causes them: the class "signal"; the "constant" output
            of an uncentred or biased network, or else the second-order term along the vector of
            "ones"; that along the rows' "norms"; and the longest "row", if it tops all the others.
        critical_snr: √(p/n), the phase transition above which the signal has a spike, if β₁ > 0.
        kernel: "ntk", or "ck", which has α₀ and α₁ in place of β₀ and β₁.
    """

    support: tuple[float, float]
    atoms: dict[float, float]
    spikes: dict[str, float]
    critical_snr: float
    net: Network = field(repr=False)
    mixture: GaussianMixture = field(repr=False)
    _coefficients: Coefficients = field(repr=False)  # with the kernel's own for the β's
    kernel: str = "ntk"

    def pdf(self, x: Any) -> Any:
        """The density of the continuous part."""
        found = self._coefficients
        law = MarchenkoPastur(self.mixture.n / self.mixture.p)
        offsets = _checks.real_array(x, "x") - found.beta0
        return law.pdf(offsets / found.beta1) / found.beta1 if found.beta1 else 0 * law.pdf(offsets)

    def plot(self, ax: Axes | None = None, *, sample: bool = True, seed: int | None = 0) -> Axes:
        """Draw the density and the spikes over the eigenvalues of one sampled, exact kernel."""
        from widelimit._plots.spectrum import plot_spectrum

        return plot_spectrum(self, ax, sample, seed)
