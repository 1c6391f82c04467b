"""How many of the kernel's eigenvalues lie above each point, and from that its spectrum.

Just above the negative axis, Im log det(K + z) is π times the number of eigenvalues below −z. The
fixed point gives that determinant too, so no part of the spectrum is missed, however narrow.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widelimit._solvers.limit.resolvent import Points, Resolvent, inverses
from widelimit._types import Array

ANGLES = np.geomspace(0.3, 3e-10, 10)  # from the axis, by which each point is approached
FIRST_POINTS, ROUNDS = 60, 14  # the table starts with these, and halves its cells this often
LARGEST_SHARE = 1 / 300  # of the rows, that a cell may hold
ATOM_WIDTH = 1e-4  # relative to its place
NARROWEST = 3 * ATOM_WIDTH  # cells are not halved below this
MOST_SPIKES = 20
EMPTY = 0.02  # eigenvalues, below which a cell counts as empty
WHOLE = 1e-4  # a count that is this near a whole number lies in a gap


class Shape(NamedTuple):
    """A spectrum as in `Spectrum`, with its continuous part's share of the rows in each cell."""

    support: tuple[float, float]
    atoms: dict[float, float]
    spikes: list[float]
    edges: Array
    shares: Array


def _count_above(resolvent: Resolvent, point: Points) -> float:
    features, rows, (z, omegas) = resolvent.features, resolvent.rows, (point.z[0], point.omegas[0])
    weights, gram = rows * omegas, 0j
    phase = rows @ (omegas.imag - np.angle(omegas)) + (weights @ features.rest / z).imag
    for blocks in features.blocks:
        shifts = np.linalg.eigvals(np.tensordot(weights, blocks.covariances, (0, 1))) / z
        phase -= blocks.counts @ np.abs(np.angle(1 + shifts)).sum(axis=1)
        inverse = inverses(blocks, weights[None], point.ridges)[0]
        gram += np.tensordot(blocks.means @ inverse, blocks.means, ([0, 2], [0, 2]))
    of_means = np.abs(np.angle(np.linalg.eigvals(np.diag(1 / weights) + gram))).sum()
    return float(of_means - np.angle(weights).sum() - phase) / math.pi


def _counts_above(resolvent: Resolvent, places: Array) -> Array:
    """At ascending `places`."""
    turns = -np.exp(-1j * ANGLES)
    arc = resolvent.far * np.exp(1j * np.linspace(0, math.pi - ANGLES[0], 4))
    starts = resolvent.at(np.append(arc, places[::-1] * turns[0]))
    counts = []
    for row, place in enumerate(places[::-1], len(arc)):
        start = Points(*(each[row] for each in starts))
        counts.append(_count_above(resolvent, resolvent.onwards(start, place * turns[1:])))
    return np.array(counts[::-1])


def _table(resolvent: Resolvent, atoms: Array) -> tuple[Array, Array]:
    """Places, and the counts above them. Cells are halved where they hold many, or lead."""
    low = 0.99 * resolvent.features.rest.min() or resolvent.least_ridge
    around = np.outer(atoms, [1 - ATOM_WIDTH, 1 + ATOM_WIDTH])
    places = np.union1d(np.geomspace(low, 1.5 * resolvent.top, FIRST_POINTS), around)
    above = _counts_above(resolvent, places)
    for _ in range(ROUNDS):
        held = -np.diff(above)
        at_an_end = (above[1:] < MOST_SPIKES) | (np.cumsum(held) - held < 1)
        split = np.where(at_an_end, held > 0.4, held > LARGEST_SHARE * resolvent.n)
        split &= np.diff(np.log(places)) > NARROWEST
        new = np.sqrt(places[1:] * places[:-1])[split]
        order = np.argsort(np.append(places, new))
        places = np.append(places, new)[order]
        above = np.append(above, _counts_above(resolvent, new))[order]
    return places, np.minimum.accumulate(np.maximum(above, 0))


def spectrum_shape(resolvent: Resolvent) -> Shape:
    rest, n = resolvent.features.rest, resolvent.n
    if not resolvent.top:
        return Shape((0.0, 0.0), {0.0: 1.0}, [], np.arange(2.0), np.zeros(1))
    candidates = np.unique(rest[rest > 0])
    with resolvent.threads():
        places, above = _table(resolvent, candidates)
    held, atoms = -np.diff(above), {0.0: n - above[0]}
    for place in candidates:
        near = np.abs(places[1:] + places[:-1] - 2 * place) < 2 * ATOM_WIDTH * place
        if held[near].sum() > LARGEST_SHARE * n:
            atoms[place], held[near] = held[near].sum(), 0

    def place_of(count: float) -> float:
        return float(np.interp(-count, -above, places))

    # The spikes are the few eigenvalues above the last gap, or the last sudden step in the count.
    is_whole, cells = np.abs(above - above.round()) < WHOLE + 1e-11 * n, -np.diff(above)
    is_sudden = (np.diff(np.log(places)) <= NARROWEST) & (cells > 0.5) & (np.roll(cells, 1) < 0.1)
    gaps = above[:-1][(is_whole[:-1] & is_whole[1:] & (cells < 0.5)) | is_sudden]
    count = round(gaps[gaps < min(MOST_SPIKES, n / 2)].max(initial=0))
    held[above[1:] < count - 0.5] = 0
    held[above[:-1] < count + EMPTY] = 0
    filled = np.flatnonzero(held > EMPTY)
    ends = places[[filled[0], filled[-1] + 1]] if len(filled) else [max(atoms)] * 2
    return Shape(
        (float(ends[0]), float(ends[1])),
        {float(place): float(rows / n) for place, rows in atoms.items() if rows > 0.5 + 1e-6 * n},
        [place_of(rank + 0.5) for rank in range(count)],
        places,
        held / n,
    )
