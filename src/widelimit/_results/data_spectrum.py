"""The spectrum of a kernel on a data set."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._stored import Stored
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class DataSpectrum(Stored):
    """The eigenvalues λ of a kernel Θ on the training rows, and where the labels y lie among them.

    Gradient flow learns the labels' part along an eigenvector in about 1/(lr·λ) steps.

    Attributes:
        eigenvalues: Descending. All n from the dense solver, and the leading ones from Lanczos.
        label_share: The share of ‖y‖² along the eigenvector of each.
        alignment: yᵀΘy/(‖Θ‖_F ‖y yᵀ‖_F), from 0 to 1.
        nodes, density, label_density: The whole spectrum, as descending points with their shares of
            the n directions and of ‖y‖². With Lanczos, those below the leading ones stand for many
            eigenvalues each, and `density` comes from random probes.
        solver: "dense" or "lanczos".
    """

    eigenvalues: Array = field(repr=False)
    label_share: Array = field(repr=False)
    alignment: float
    nodes: Array = field(repr=False)
    density: Array = field(repr=False)
    label_density: Array = field(repr=False)
    solver: str

    @property
    def max_lr(self) -> float:
        """2/λ_max, above which descent on the summed loss diverges."""
        return 2 / float(self.nodes[0]) if self.nodes[0] else math.inf

    def _below(self, shares: Array, x: Any) -> Any:
        places = np.searchsorted(self.nodes[::-1], _checks.real_array(x, "x"), side="right")
        return np.append(0, np.cumsum(shares[::-1]))[places]

    def cdf(self, x: Any) -> Any:
        """The share of the eigenvalues that are at most x."""
        return self._below(self.density, x)

    def label_cdf(self, x: Any) -> Any:
        """The share of ‖y‖² along those, which is about what is left after 1/(lr·x) steps."""
        return self._below(self.label_density, x)

    def pdf(self, x: Any, bandwidth: float = 0.15) -> Any:
        """The density of the eigenvalues above zero, smoothed by this deviation in log λ."""
        x, width = _checks.real_array(x, "x"), _checks.number(bandwidth, "bandwidth", positive=True)
        safe, total = np.where(x <= 0, 1.0, x), np.zeros_like(x)
        for node, share in zip(self.nodes[self.nodes > 0], self.density, strict=False):
            total += share * np.exp(-np.square(np.log(safe / node) / width) / 2)
        return np.where(x <= 0, 0.0, total / (safe * width * math.sqrt(2 * math.pi)))[()]

    def plot(self, ax: Axes | None = None, *, lr: float | None = None) -> Axes:
        """Draw which directions hold the labels, and how soon `lr` (`max_lr`/2) learns each."""
        from widelimit._plots.spectrum import plot_data_spectrum

        return plot_data_spectrum(
            self, ax, None if lr is None else _checks.number(lr, "lr", positive=True)
        )
