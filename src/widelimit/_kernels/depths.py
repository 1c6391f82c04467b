"""The kernels of every depth, from one pass through the layers."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from widelimit._backends.cpu import Backend, TileState
from widelimit._descriptions.layers import Layers
from widelimit._kernels.kernel import OWN, Samples
from widelimit._kernels.rows import RowRecursion
from widelimit._types import DeviceArray, Rows

MATRICES = 7  # how many n × n matrices the pass holds at once


def kernels_by_depth(
    net: Layers, X: Rows, depths: Collection[int], backend: Backend
) -> Iterator[tuple[int, dict[str, DeviceArray]]]:
    """Yield each of the `depths` with its "ck" and "ntk", taking the next layer as its readout.

    The matrices are valid only until the next depth is asked for.
    """
    samples, xp = Samples(X, np.dtype(np.float64), backend), backend.xp
    n = len(samples.squared_norms)
    has_series = any(activation.closed_form is None for activation in net.activations)
    state = TileState(0, 0, *(xp.zeros((n, n), np.float64) for _ in range(5 if has_series else 3)))
    samples.inner_products(samples.parts[OWN], samples.parts[OWN], state.rho)
    xp.fill_diagonal(state.rho, backend.asarray(samples.squared_norms))
    rows = RowRecursion(net, samples.squared_norms, samples.p, samples.dtype, backend)
    for depth, stage in enumerate(rows.stages(check_range=True, length=1)):
        if stage.series:
            stage.series.fill(state)
        backend.advance(stage.layers, stage.fields, state, last=False)
        if depth in depths:
            scales = backend.asarray(np.sqrt(rows.diagonals[0]))
            found = {"ck": state.rho * scales, "ntk": state.ntk}
            found["ck"] *= scales[:, None]
            for matrix in found.values():
                backend.mirror(matrix, matrix)
            yield depth, found
