"""The limiting spectrum of the tangent kernel on a Gaussian mixture."""

from __future__ import annotations

import math

from widelimit._descriptions.measures import MarchenkoPastur
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network
from widelimit._results.spectrum import Spectrum
from widelimit._theory.coefficients import coefficients
from widelimit._theory.recursion import spike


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
        found,
    )
