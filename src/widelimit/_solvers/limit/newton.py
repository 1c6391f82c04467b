"""The fixed point at each ridge z along a path, by Newton's method. Numba compiles all of this.

With nₐ rows and the features' covariance Vₐ in class a, and h units, it finds the ωₐ and e of

    Q = (Σ nₐωₐVₐ + e)⁻¹      τₐ = tr VₐQ + ρₐ/e      ωₐ(1 + τₐ) = 1      Σ nₐωₐτₐ/h + z/e = 1

A `state` holds the ωₐ and then e. The equations have several roots, so each solution is followed
from the one before. A `system` is (nₐ, ρₐ, 1/h, the small blocks' counts, their Vₐ with the blocks
on the last axis, and the dense block's Vₐ).
"""

import cmath

import numpy as np

from widelimit._types import Array

System = tuple[Array, Array, float, Array, Array, Array]
MOST_ITERATIONS = 7
SMALL_STEP = 1e-6  # in the logarithms, after which the error is about its square
FAR_JUMP = 0.5  # from the tangent's prediction, which may have reached another root


def inverses(weights: Array, ridge: complex, covariances: Array) -> Array:
    """Q for each small block. Its real or imaginary part is definite, so it needs no pivots."""
    count, r, _, blocks = covariances.shape
    result, factor = np.zeros((r, r, blocks), np.complex128), np.empty(blocks, np.complex128)
    for u in range(r):
        for j in range(blocks):
            result[u, u, j] = ridge
        for v in range(r):
            for a in range(count):
                for j in range(blocks):
                    result[u, v, j] += weights[a] * covariances[a, u, v, j]
    for k in range(r):
        for j in range(blocks):
            factor[j], result[k, k, j] = 1 / result[k, k, j], 1
        for v in range(r):
            for j in range(blocks):
                result[k, v, j] *= factor[j]
        for u in range(r):
            for j in range(blocks if u != k else 0):
                factor[j], result[u, k, j] = result[u, k, j], 0
            for v in range(r if u != k else 0):
                for j in range(blocks):
                    result[u, v, j] -= factor[j] * result[k, v, j]
    return result


def traces(system: System, weights: Array, ridge: complex) -> tuple[Array, Array]:
    """τₐ, and tr VₐQV_bQ, where the `weights` are nₐωₐ."""
    _, rest, _, counts, small, dense = system
    (count, r, _, blocks), size = small.shape, dense.shape[1]
    inverse, products = inverses(weights, ridge, small), np.zeros(small.shape, np.complex128)
    matrix = np.zeros((size, size), np.complex128)
    for u in range(size):
        matrix[u, u] = ridge
        for a in range(count):
            for v in range(size):
                matrix[u, v] += weights[a] * dense[a, u, v]
    of_dense = dense.reshape(count * size, size).astype(np.complex128) @ np.linalg.inv(matrix)
    single, double = rest / ridge, np.zeros((count, count), np.complex128)
    for a in range(count):
        for u in range(r):
            for v in range(r):
                for w in range(r):
                    for j in range(blocks):
                        products[a, u, v, j] += small[a, u, w, j] * inverse[w, v, j]
            for j in range(blocks):
                single[a] += counts[j] * products[a, u, u, j]
        for u in range(size):
            single[a] += of_dense[a * size + u, u]
        for b in range(a + 1):
            total = 0j
            for u in range(r):
                for v in range(r):
                    for j in range(blocks):
                        total += counts[j] * products[a, u, v, j] * products[b, v, u, j]
            for u in range(size):
                for v in range(size):
                    total += of_dense[a * size + u, v] * of_dense[b * size + v, u]
            double[a, b] = double[b, a] = total
    return single, double


def newton_step(system: System, z: complex, state: Array, step: Array, tangent: Array) -> None:
    """Write the step in the state's logarithms, and their derivative in log z."""
    rows, count, ridge = system[0], len(system[0]), state[-1]
    weights = rows * state[:count]
    single, double = traces(system, weights, ridge)
    misses, slopes = (
        np.empty(count + 1, np.complex128),
        np.zeros((count + 1, count + 1), np.complex128),
    )
    total = z / ridge
    slopes[count, count] = -total
    for a in range(count):
        misses[a], share = cmath.log(state[a] * (1 + single[a])), weights[a] * system[2]
        by_ridge = -single[a]  # since τ falls in proportion when all the state rises
        for b in range(count):
            change = -weights[b] * double[a, b]
            slopes[a, b], by_ridge = change / (1 + single[a]), by_ridge - change
            slopes[count, b] += share * change
        slopes[a, a] += 1
        slopes[a, count] = by_ridge / (1 + single[a])
        slopes[count, a] += share * single[a]
        slopes[count, count] += share * by_ridge
        total += share * single[a]
    misses[count] = cmath.log(total) * total
    inverse = np.linalg.inv(slopes)
    for a in range(count + 1):
        step[a], tangent[a] = 0, -inverse[a, count] * z / ridge
        for b in range(count + 1):
            step[a] -= inverse[a, b] * misses[b]


def converge(system: System, z: complex, state: Array, tangent: Array) -> bool:
    """Improve the state in place, and return whether it reached the root that is wanted."""
    step, moved = np.empty(len(state), np.complex128), 0.0
    for _ in range(MOST_ITERATIONS):
        newton_step(system, z, state, step, tangent)
        size, lowest = 0.0, 0.0
        for a in range(len(state)):
            size += abs(step[a])
            state[a] *= cmath.exp(step[a])
            lowest = min(lowest, state[a].imag / abs(state[a]))
        moved += size / len(state)
        if not moved < FAR_JUMP:
            return False
        if size < SMALL_STEP:  # above the real axis, the right root is above it too
            return lowest > -SMALL_STEP
    return False


def follow(system: System, path: Array, states: Array, least_share: float) -> int:
    """Solve at each z of the path, from the guess at the first in states[0]. Return how many were.

    Where Newton's method fails, the way to the next z is halved, down to `least_share` of it.
    """
    state, tangent = states[0].copy(), np.empty(states.shape[1], np.complex128)
    if not converge(system, path[0], state, tangent):
        return 0
    trial, new_tangent = state.copy(), tangent.copy()
    for i in range(len(path)):
        start = path[max(i - 1, 0)]
        way, done, share = cmath.log(path[i] / start), 0.0 if i else 1.0, 1.0
        while done < 1:
            share = min(share, 1 - done)
            for a in range(len(state)):
                trial[a] = state[a] * cmath.exp(tangent[a] * way * share)
            z = path[i] if done + share >= 1 else start * cmath.exp(way * (done + share))
            if converge(system, z, trial, new_tangent):
                state, trial, tangent, new_tangent = trial, state, new_tangent, tangent
                done, share = done + share, 2 * share
            elif (share := share / 2) < least_share:
                return i
        for a in range(len(state)):
            states[i, a] = state[a]
    return len(path)
