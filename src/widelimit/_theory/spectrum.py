"""The limiting spectrum of a network's kernel on a Gaussian mixture."""

from __future__ import annotations

import math

from widelimit._descriptions.measures import MarchenkoPastur
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network, lower
from widelimit._results.spectrum import Spectrum
from widelimit._theory.coefficients import layer_states, output_coefficients
from widelimit._theory.long_rows import with_longest_row
from widelimit._theory.recursion import paired_strengths, spike


def limiting_spectrum(net: Network, mixture: GaussianMixture, kernel: str) -> Spectrum:
    layers = lower(net, tangent=kernel == "ntk").trained_by(kernel)
    state, found = layer_states(layers)[-1], output_coefficients(layers)
    n, p, snr = mixture.n, mixture.p, mixture.snr
    beta0, beta1, ratio = found.beta0, found.beta1, n / p
    names = "constant" if found.ntk_constant else "ones", "norms"
    # The expansion leaves out terms of order 1/p, so one that weak makes no spike in the limit.
    strengths = {"signal": beta1 * (1 + snr)} | {
        name: strength
        for name, strength in zip(names, paired_strengths(state, p, snr), strict=True)
        if strength > found.kappa2 / p
    }
    places = {name: spike(beta0, beta1, ratio, strength) for name, strength in strengths.items()}
    law = MarchenkoPastur(ratio)
    support = beta0 + beta1 * law.support[0], beta0 + beta1 * law.support[1]
    top = max(support[1], *places.values())
    if (row := with_longest_row(layers, mixture, top)) > top:
        places["row"] = row
    return Spectrum(
        support,
        {beta0: 1.0} if beta1 == 0 else {beta0: law.atoms[0]} if law.atoms else {},
        {name: place for name, place in places.items() if place >= 0},
        1 / math.sqrt(ratio),
        net,
        mixture,
        found,
        kernel,
    )
