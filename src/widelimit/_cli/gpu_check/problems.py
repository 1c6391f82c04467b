"""The generated data that the checks run on, and its sizes."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from widelimit._descriptions.dataset import Dataset

Answers = dict[str, Any]  # arrays or numbers on the host, by name


class Size(NamedTuple):
    """How large the problems are.

    Attributes:
        many: Rows for kernels and Lanczos. Only more than a GPU's tile holds give a tile off the
            diagonal, which has its own CUDA kernel.
        rows: Rows for dense solvers and training.
        few: Test rows, and rows for work that is repeated or dear.
    """

    many: int
    rows: int
    few: int
    features: int
    width: int
    steps: int


FULL = Size(many=6000, rows=2000, few=500, features=128, width=1024, steps=10)
SMALL = Size(many=90, rows=60, few=24, features=12, width=32, steps=3)


@functools.cache
def generated(size: Size, rows: int, classes: int = 0) -> Dataset:
    """Noisy regression, or classification. It is cached to keep it out of the GPU's timings."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + size.few, size.features))
    signal = X @ rng.standard_normal((size.features, classes or 1)) / np.sqrt(size.features)
    noisy = np.tanh(signal) + 0.3 * rng.standard_normal(signal.shape)
    y = noisy.argmax(axis=1) if classes else noisy[:, 0]
    return Dataset(X[:rows], y[:rows], X[rows:], y[rows:])
