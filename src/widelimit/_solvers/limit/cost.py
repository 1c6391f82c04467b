"""What the formula takes, before any of its work is done."""

from __future__ import annotations

from typing import NamedTuple

from widelimit._descriptions.described import Described
from widelimit._descriptions.gaussian import GaussianClasses
from widelimit._descriptions.layers import Layers
from widelimit._solvers.limit.expansion import linear_copies
from widelimit._solvers.limit.geometry import direction_count
from widelimit._solvers.limit.pairs import pair_bytes

RIDGES = 40  # on a usual contour
NEWTON_STEPS = 200  # that a usual curve takes
SLOWER = 7  # than large products, for each flop: these matrices are complex, and small


class Cost(NamedTuple):
    """The memory, and the time as the flops that large matrix products would do in it."""

    bytes: float
    flops: float
    has_matrices: bool = False


def formula_cost(layers: Layers, data: Described) -> Cost:
    if not isinstance(data, GaussianClasses):
        return Cost(0, 0)
    count, copies = len(data.means), linear_copies(layers, data.mean_squares)
    directions, of_norms = direction_count(data), 2 * count + 3
    dense = of_norms + (0 if directions else copies * data.p)
    entries = count * (directions * copies**2 + dense**2)
    flops = 8.0 * NEWTON_STEPS * (count + 6) * dense**3
    flops += RIDGES * entries * (20 * RIDGES * (count + 2) + 20_000) + 2e4 * RIDGES**2 * count**3
    return Cost(
        pair_bytes(count * dense**2, count, data.outputs, RIDGES),
        SLOWER * flops,
        any(each.ndim == 2 for each in data.covariances),
    )
