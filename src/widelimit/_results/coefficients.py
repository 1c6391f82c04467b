"""The numbers in a network's equivalent kernels."""

from __future__ import annotations

from dataclasses import dataclass, field

from widelimit._stored import Stored


@dataclass(frozen=True)
class Coefficients(Stored):
    """For inputs with ‖x‖² ≈ p, G = XXᵀ/p and ψᵢ = √p (‖xᵢ‖²/p − 1),

        CK  ≈ alpha0·I + alpha1·G + alpha2·ψψᵀ/p + (ck_constant + alpha3/p)·11ᵀ
        NTK ≈ beta0·I  + beta1·G  + beta2·ψψᵀ/p  + (ntk_constant + beta3/p)·11ᵀ

    `tau2` and `kappa2` are the two diagonals. The coefficients numbered 2 and 3 are None unless
    the network is centred and has no bias. `layers[i]` describes its first i + 1 hidden layers.
    """

    tau2: float
    kappa2: float
    alpha0: float
    alpha1: float
    alpha2: float | None
    alpha3: float | None
    beta0: float
    beta1: float
    beta2: float | None
    beta3: float | None
    ck_constant: float
    ntk_constant: float
    layers: tuple[Coefficients, ...] = field(default=(), repr=False)
