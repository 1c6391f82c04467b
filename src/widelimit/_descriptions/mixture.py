"""The two-class Gaussian mixture."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from widelimit import _checks
from widelimit._descriptions.described import Described
from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named

MAX_SNR = 1e100


@dataclass(frozen=True, init=False)
class GaussianMixture(Described):
    """n samples with balanced labels y = ±1 and p features x ~ N(yμ, I), where ‖μ‖² = snr.

    In samples, μ lies along (1, …, 1).

    >>> wl.GaussianMixture(n=100, p=50, snr=2).sample(n_test=20, seed=0)
    Dataset(100 training rows, 20 test rows, 50 features, 2 classes)
    """

    n: int
    p: int
    snr: float

    def __init__(self, n: int, p: int, snr: float) -> None:
        vars(self).update(
            n=_checks.integer(n, "n"), p=_checks.integer(p, "p"), snr=_checks.number(snr, "snr")
        )
        if self.snr > MAX_SNR:
            raise InputError(named("snr") + f" must be at most {MAX_SNR:g}, not {snr!r}.")

    @property
    def classes(self) -> Array:
        return np.array([-1.0, 1.0])

    @property
    def smallest_share(self) -> float:
        return 0.5

    @property
    def mean_squares(self) -> tuple[float, ...]:
        return (1 + self.snr / self.p,) * 2

    @property
    def between_share(self) -> float:
        return self.snr / (self.p + self.snr)

    @property
    def effective_dimension(self) -> float:
        return (self.p + self.snr) ** 2 / (self.p - 1 + (1 + self.snr) ** 2)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        y = rng.permutation(np.where(np.arange(count) % 2, -1.0, 1.0))
        X = rng.standard_normal((count, self.p))
        X += math.sqrt(self.snr / self.p) * y[:, None]
        return X, y


def has_spike(mixture: GaussianMixture) -> bool:
    """Return whether the signal splits an eigenvalue off the bulk: the BBP phase transition."""
    return mixture.n / mixture.p * mixture.snr * mixture.snr > 1
