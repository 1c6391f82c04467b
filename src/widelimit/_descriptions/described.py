"""Data that is described by its distribution, from which samples can be drawn."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from widelimit import _checks
from widelimit._descriptions.dataset import Dataset, from_encoded
from widelimit._errors import InputError
from widelimit._runtime.memory import accounting, ledger
from widelimit._stored import Stored
from widelimit._types import Array
from widelimit._wording import named

MAX_TEST_POINTS = 2000


class Described(Stored, ABC):
    """n training rows of p features, drawn independently apart from the sizes of any classes."""

    n: int
    p: int

    @property
    def classes(self) -> Array | None:
        """As in `Dataset`."""
        return None

    @property
    def outputs(self) -> int:
        """The number of columns in the targets."""
        return 1 if self.classes is None or len(self.classes) == 2 else len(self.classes)

    @property
    def smallest_share(self) -> float:
        """The rarest class's share of the rows."""
        return 1.0

    @property
    def mean_squares(self) -> tuple[float, ...]:
        """E ‖x‖²/p in each class."""
        return (1.0,)

    @property
    def between_share(self) -> float:
        """The share of E ‖x‖² that is the variance between the classes' means."""
        return 0.0

    @property
    @abstractmethod
    def effective_dimension(self) -> float:
        """(tr M)²/tr M² for M = E xxᵀ, in the class where that is least."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return rows, and their targets as a `Dataset` encodes them."""

    def sample(self, n_test: int = 0, seed: int | None = None) -> Dataset:
        """Draw a data set. The training rows do not depend on `n_test`."""
        n_test = _checks.integer(n_test, "n_test", 0)
        with accounting():
            return draw_samples(self, n_test, np.random.default_rng(_checks.seed(seed)))


Data = Dataset | Described


def output_count(data: Data) -> int:
    return data.outputs if isinstance(data, Described) else int(data.y[0].size)


def held_out_count(data: Described) -> int:
    """Return how many test points a method draws when it samples the data."""
    return min(data.n, MAX_TEST_POINTS)


def draw_samples(
    data: Described, n_test: int, rng: np.random.Generator, n: int | None = None
) -> Dataset:
    """`n` takes the place of the data's own."""
    n, work = n or data.n, f"Sampling {data}"
    ledger().hold(8 * (n + n_test) * (data.p + 1 + data.outputs), work, "Use fewer rows")
    X, y = data.draw(n, rng)
    X_test, y_test = data.draw(n_test, rng) if n_test else (None, None)
    return from_encoded(X=X, y=y, X_test=X_test, y_test=y_test, classes=data.classes)


def check_data(data: object) -> Data:
    if isinstance(data, Dataset | Described):
        return data
    raise InputError(
        named("data") + " must be a Dataset or a GaussianMixture, GaussianClasses, "
        f"GaussianRegression or Sphere, not {type(data).__name__}. Wrap arrays as "
        "Dataset(X, y, X_test, y_test)."
    )
