"""A finite network's own tangent kernel, layer by layer, with no Jacobian formed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._runtime.progress import progress
from widelimit._training.stages import Dense, Gradients, Mode, Stage, Workspace
from widelimit._types import Array, DeviceArray

MOST_ROWS = 2048  # at a time


class Term(NamedTuple):
    """Adds (Δ Δ′ᵀ) ∘ (rate·H H′ᵀ + offset), for `errors` Δ, (rows, k, units), and `inputs` H."""

    errors: DeviceArray
    inputs: DeviceArray | None
    rate: float
    offset: float


class TangentKernel:
    """The empirical tangent kernel of a chain of stages, whose layers have these `sizes`."""

    def __init__(self, stages: Sequence[Stage], sizes: Sequence[int], space: Workspace) -> None:
        self._stages, self._sizes, self._space = stages, sizes, space
        self._backend, self._k = space.backend, sizes[-1]

    def _terms(self, X: Array) -> list[Term]:
        """Return the kernel's terms on these rows, by one pass forward and one back per output."""
        xp, dtype, rows, k = self._backend.xp, self._space.dtype, len(X), self._k
        values = self._backend.asarray(X.astype(dtype)[None])
        for stage in self._stages:
            values = stage.forward(values, Mode.EVALUATION)
        terms: dict[tuple[int, int], Term] = {}
        for output in range(k):
            errors = xp.zeros((1, rows, k), dtype)
            errors[:, :, output] = 1
            for place, stage in reversed(list(enumerate(self._stages))):
                errors, gradients = stage.backward(errors)
                for slot, term in enumerate(_terms_of(stage, gradients)):
                    if not output:
                        inputs = None if term.inputs is None else term.inputs.copy()
                        whole = xp.empty((rows, k, term.errors.shape[1]), dtype)
                        terms[place, slot] = term._replace(errors=whole, inputs=inputs)
                    terms[place, slot].errors[:, output] = term.errors
        return list(terms.values())

    def _block(self, left: list[Term], right: list[Term], shape: Any, full: bool) -> DeviceArray:
        xp, (n, m), k = self._backend.xp, shape, self._k
        total = xp.zeros((n, k, m, k) if full else shape, self._space.dtype)
        for one, other in zip(left, right, strict=True):
            a, b = (
                each.errors.reshape(len(each.errors) * (k if full else 1), -1)
                for each in (one, other)
            )
            product, factor = (a @ b.T).reshape(total.shape), one.offset
            if one.inputs is not None and other.inputs is not None:
                factor = one.rate * (one.inputs @ other.inputs.T) + one.offset
                factor = factor.reshape(n, 1, m, 1) if full else factor
            product *= factor
            total += product
        return total if full else total / k

    def _batch(self, rows: int, full: bool) -> int:
        """Return how many rows to take at once.

        The terms of two batches and the buffers may take half of the memory, and a block the rest.
        """
        memory, size = self._backend.memory(), np.dtype(self._space.dtype).itemsize
        units = max(self._sizes) + len(self._stages) * max(self._sizes[1:])
        row_bytes = size * (3 * self._sizes[0] + (2 * self._k + 6) * units)
        most = min(MOST_ROWS, int((memory.free / 10 / size) ** 0.5) // (self._k if full else 1))
        return int(next(memory.batches(rows, row_bytes, max(most, 1))).stop)

    def fill(self, out: Array, X: Array, Y: Array | None) -> None:
        """Write the kernel between X and Y into `out`. Y defaults to X.

        `out` has shape (n, m) for the mean over the outputs, or else (n, k, m, k).
        """
        full, columns = out.ndim == 4, X if Y is None else Y
        size = self._batch(max(len(X), len(columns)), full)
        view = out.transpose(0, 2, 1, 3) if full else out
        with progress("Kernel", -(-len(X) // size), "batches") as advance:
            for i in range(0, len(X), size):
                left = self._terms(X[i : i + size])
                for j in range(0, i + 1 if Y is None else len(Y), size):
                    own = Y is None and i == j
                    place = view[i : i + size, j : j + size]
                    right = left if own else self._terms(columns[j : j + size])
                    block = self._backend.host(self._block(left, right, place.shape[:2], full))
                    place[...] = block.transpose(0, 2, 1, 3) if full else block
                    if Y is None and not own:
                        turned = place.transpose(1, 0, 3, 2) if full else place.T
                        view[j : j + size, i : i + size] = turned
                    del right, block
                advance()


def _terms_of(stage: Stage, gradients: Gradients) -> list[Term]:
    """Return a stage's terms. Weights and a bias have the same errors, and so share one term."""
    terms: dict[int, Term] = {}
    for parameter, (left, errors, _) in gradients:
        if rate := parameter.rate(1.0):
            term = terms.get(id(errors), Term(errors[0], None, 0.0, 0.0))
            if isinstance(stage, Dense) and parameter is stage.weights:
                terms[id(errors)] = term._replace(inputs=left[0].T, rate=rate)
            else:
                terms[id(errors)] = term._replace(offset=rate)
    return list(terms.values())
