"""The two-class Gaussian mixture."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from widelimit import _checks
from widelimit._descriptions.dataset import Dataset, from_encoded
from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._stored import Stored
from widelimit._types import Array
from widelimit._wording import named

MAX_TEST_POINTS = 2000
MAX_SNR = 1e100


@dataclass(frozen=True, init=False)
class GaussianMixture(Stored):
    """n samples with balanced labels y = ±1 and p features x ~ N(yμ, I), where ‖μ‖² = snr.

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

    def sample(self, n_test: int = 0, seed: int | None = None) -> Dataset:
        """Draw a data set, with μ along (1, …, 1). The training rows do not depend on `n_test`."""
        n_test = _checks.integer(n_test, "n_test", 0)
        return draw_samples(self, n_test, np.random.default_rng(_checks.seed(seed)))


def has_spike(mixture: GaussianMixture) -> bool:
    """Return whether the signal splits an eigenvalue off the bulk: the BBP phase transition."""
    return mixture.n / mixture.p * mixture.snr * mixture.snr > 1


def held_out_count(mixture: GaussianMixture) -> int:
    """Return how many test points a method draws when it samples the mixture."""
    return min(mixture.n, MAX_TEST_POINTS)


def draw_samples(mixture: GaussianMixture, n_test: int, rng: np.random.Generator) -> Dataset:
    remedy = "Use " + named("method", "asymptotic") + ", which needs no samples"
    ledger().hold(8 * (mixture.n + n_test) * (mixture.p + 2), f"Sampling {mixture}", remedy)

    def rows(count: int) -> tuple[Array, Array]:
        y = rng.permutation(np.where(np.arange(count) % 2, -1.0, 1.0))
        X = rng.standard_normal((count, mixture.p))
        X += math.sqrt(mixture.snr / mixture.p) * y[:, None]
        return X, y

    X, y = rows(mixture.n)
    X_test, y_test = rows(n_test) if n_test else (None, None)
    return from_encoded(X=X, y=y, X_test=X_test, y_test=y_test, classes=np.array([-1.0, 1.0]))


def check_data(data: object) -> Dataset | GaussianMixture:
    if isinstance(data, Dataset | GaussianMixture):
        return data
    raise InputError(
        named("data") + f" must be a Dataset or a GaussianMixture, not {type(data).__name__}. Wrap "
        "arrays as Dataset(X, y, X_test, y_test)."
    )
