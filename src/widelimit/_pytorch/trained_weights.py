"""Signs that a module's weights were trained, and are no independent random draw.

They are set so that a new module shows none, at any scale, whether its weights are uniform, normal,
truncated normal or orthogonal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from widelimit._pytorch.chains import NORMS
from widelimit._pytorch.initial_weights import DEVIATIONS, UNIFORM_SCATTER, values_of
from widelimit._pytorch.tracing import Link
from widelimit._types import Array

if TYPE_CHECKING:
    from torch import Tensor

MOST_VALUES = 512  # rows and columns of a layer that are searched
FEWEST_WEIGHTS = 256  # of a layer whose distribution is judged
MOST_ENDS = 64  # inputs and outputs of two layers in a row that are searched
# At a sharp edge, the EDGE_VALUES largest of n weights lie within SHARP_EDGE/n root mean squares.
EDGE_VALUES, SHARP_EDGE = 8, 200
MANY_CHANGES = 10  # of a parameter in place, where building and initialising make two or three


def _norm(matrix: Array) -> float:
    """Estimate the largest singular value by power iteration, which is close for an outlier."""
    vector = matrix[np.square(matrix).sum(axis=1).argmax()]
    for _ in range(30):
        vector = matrix.T @ (matrix @ vector)
        vector /= np.linalg.norm(vector)
    return float(np.linalg.norm(matrix @ vector))


def _has_blurred_edge(weights: Array) -> bool:
    """Return whether weights of unit size are spread evenly, but trail off beyond their bound."""
    largest = np.partition(np.abs(weights).ravel(), -EDGE_VALUES)[-EDGE_VALUES:]
    edge = math.sqrt(3) * (1.01 + DEVIATIONS * UNIFORM_SCATTER / math.sqrt(weights.size))
    even = np.mean(np.square(np.square(weights))) < 2.1  # 1.8 if uniform, and 3 if normal
    return bool(even and largest.max() > edge and np.ptp(largest) > SHARP_EDGE / weights.size)


def _has_outlier(weights: Array) -> bool:
    """Return whether weights of unit size have a singular value beyond a random matrix's."""
    # That norm scatters about √rows + √columns on Tracy and Widom's scale.
    roots = np.sqrt(weights.shape)
    return bool(_norm(weights) > roots.sum() + DEVIATIONS * np.cbrt((1 / roots).sum()) / 2)


def _has_moved(weights: Tensor) -> bool:
    part = values_of(weights[:MOST_VALUES, :MOST_VALUES]).astype(float)
    if part.size < FEWEST_WEIGHTS or not part.any():
        return False
    part /= math.sqrt(np.square(part).mean())
    return _has_blurred_edge(part) or _has_outlier(part)


def _are_aligned(first: Tensor, second: Tensor) -> bool:
    """Return whether the units' incoming weights tell of their outgoing ones.

    In independent layers each entry of the product is a sum of terms with random signs. Divided by
    their deviations, the entries of a small corner are then nearly a standard normal matrix.
    """
    ends = min(MOST_ENDS, len(first) // 4 + 1)
    incoming, outgoing = (
        values_of(part).astype(float) for part in (first[:, :ends], second[:ends])
    )
    deviations = np.sqrt(np.square(outgoing) @ np.square(incoming))
    if not deviations.all():
        return False
    product = outgoing @ incoming / deviations
    return bool(np.linalg.norm(product, 2) > np.sqrt(product.shape).sum() + DEVIATIONS - 1)


def _was_stepped(linears: Sequence[Link]) -> bool:
    """Return whether every parameter was changed in place many times, and not just drawn again.

    PyTorch counts such changes, though not across a copy or a file. A layer that was drawn again
    nearly always has a constant bias, or else weights within nn.Linear's own bound.
    """
    layers = [link.module for link in linears]
    parameters = [each for layer in layers for each in layer.parameters()]
    if any(each.is_inference() or each._version < MANY_CHANGES for each in parameters):
        return False
    return any(
        (layer.bias is None or (layer.bias != layer.bias[0]).any())
        and layer.weight.abs().max() > 1.001 / math.sqrt(layer.in_features)
        for layer in layers
    )


def signs_of_training(chain: Sequence[Link]) -> Iterator[str]:
    linears = [link for link in chain if link.kind == "Linear"]
    for link in chain:
        if link.kind in NORMS and (link.module.weight != 1).any():
            yield f"the gains of {link.name} have moved"
    if _was_stepped(linears):
        yield "its parameters have been updated many times"
    for link in linears:
        if link.module.weight.grad is not None:
            yield f"{link.name} holds a gradient"
        if _has_moved(link.module.weight):
            yield f"the weights of {link.name} have moved"
    for first, second in itertools.pairwise(linears):
        if _are_aligned(first.module.weight, second.module.weight):
            yield f"the weights of {first.name} and {second.name} depend on each other"
