"""A limiting spectrum against a sampled one, and a data set's against its labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._api.kernels import ck, ntk
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._results.data_spectrum import DataSpectrum
from widelimit._results.spectrum import Spectrum
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SAMPLED = 2000  # rows or features; a larger mixture is sampled at the same ratio
WIDE_SPAN = 10  # between the ends of a continuous part


def _sampled_eigenvalues(spectrum: Spectrum, seed: int | None) -> tuple[Array, str] | None:
    """Return those of one exact kernel, with their label, unless it would be too large."""
    data = spectrum.mixture
    if isinstance(data, GaussianMixture):
        shrink = max(1, max(data.n, data.p) / MAX_SAMPLED)
        n, p = (max(2, round(size / shrink)) for size in (data.n, data.p))
        data = GaussianMixture(n, p, data.snr)
    elif data.n > 2 * MAX_SAMPLED or data.n * data.p > 10 * MAX_SAMPLED**2:
        return None
    kernel = (ck if spectrum.kernel == "ck" else ntk)(spectrum.net, data.sample(seed=seed).X)
    return np.linalg.eigvalsh(kernel), f"sampled, n={data.n}, p={data.p}"


def plot_spectrum(spectrum: Spectrum, ax: Axes | None, sample: bool, seed: int | None) -> Axes:
    """A continuous part that spans decades is drawn as a density in log λ."""
    ax, (low, high) = style.axes(ax), spectrum.support
    in_logs = spectrum.critical_snr is None and high > WIDE_SPAN * low > 0
    x = low + (high - low) * np.square(np.sin(np.linspace(0, np.pi / 2, 400)))
    x = np.geomspace(low, high, 5000) if in_logs else x
    density = spectrum.pdf(x) * (x if in_logs else 1)
    ax.plot(x, density, color=style.COLOURS[0], label="limit")
    height = 1.1 * density.max() if in_logs else 3 * float(np.median(density[1:-1]))
    if sample and (sampled := _sampled_eigenvalues(spectrum, seed)):
        values, label = sampled
        in_bulk = values <= (1.2 * high if high > low else 3 * np.median(values))
        bins = np.geomspace(low / 1.2, 1.2 * high, 81) if in_logs else 50
        counts, edges = np.histogram(values[in_bulk], bins)
        heights = counts / (len(values) * np.diff(np.log(edges) if in_logs else edges))
        ax.stairs(heights, edges, fill=True, color=style.COLOURS[5], alpha=0.5, label=label)
        if len(outliers := values[~in_bulk]):
            marks = {"color": "black", "clip_on": False, "label": "sampled outliers"}
            ax.plot(outliers, 0 * outliers, "x", **marks)  # type: ignore[arg-type]
        height = max(height, 1.3 * np.sort(heights)[-3 if spectrum.atoms else -1])
    for place, mass in spectrum.atoms.items():
        ax.axvline(place, color=style.COLOURS[0], ls=":", label=f"atom of mass {mass:.2g}")
    for rank, (name, place) in enumerate(spectrum.spikes.items(), 1):
        if name.isdigit():
            ax.axvline(place, color=style.COLOURS[1], ls="--", label="spikes" * (rank == 1))
        else:
            ax.axvline(place, color=style.COLOURS[rank], ls="--", label=f"{name} spike")
    if in_logs or (max(spectrum.spikes.values(), default=0) > 4 * high and low > 0):
        ax.set_xscale("log")
    ax.set(
        xlabel=f"eigenvalue of the {spectrum.kernel.upper()}",
        ylabel="density of its logarithm" if in_logs else "density",
        ylim=(0, height or 1),
    )
    style.legend(ax)
    return ax


def plot_data_spectrum(spectrum: DataSpectrum, ax: Axes | None, lr: float | None) -> Axes:
    seen = spectrum.nodes > 0
    if not seen.any():
        raise InputError("The kernel is zero on these rows, so there is no spectrum to plot.")
    ax, nodes, rate = style.axes(ax), spectrum.nodes[seen], lr or spectrum.max_lr / 2
    labels = spectrum.label_density[seen]
    edges = np.geomspace(nodes[-1] / 1.1, nodes[0] * 1.1, 31)
    heights = np.histogram(nodes, edges, weights=labels)[0]
    ax.stairs(heights, edges, fill=True, color=style.COLOURS[5], label="labels at this eigenvalue")
    for shares, name, colour in (
        (labels, "labels learned by then", style.COLOURS[0]),
        (spectrum.density[seen], "directions learned by then", style.COLOURS[1]),
    ):
        sums = np.cumsum(shares)
        points = np.r_[edges[-1], nodes, edges[0]], np.r_[0, sums, sums[-1]]
        ax.step(*points, where="post", color=colour, label=name)
    ax.set(xscale="log", xlim=(edges[-1], edges[0]), ylim=(0, 1.02), ylabel="share")
    ax.set_xlabel(f"eigenvalue of the kernel (alignment with the labels: {spectrum.alignment:.2g})")

    def inverse(values: Any) -> Any:
        return 1 / (rate * np.maximum(values, 1e-150))

    top = ax.secondary_xaxis("top", functions=(inverse, inverse))
    top.set_xlabel(f"steps to learn a direction, at lr = {rate:.3g}")
    style.legend(ax)
    return ax
