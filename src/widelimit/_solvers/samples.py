"""Means over samples of described data, where no formula holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.described import MAX_TEST_POINTS, Described
from widelimit._descriptions.layers import Layers
from widelimit._errors import InputError, once_each
from widelimit._runtime.memory import accounting, ledger
from widelimit._runtime.progress import progress
from widelimit._runtime.repeats import Tally
from widelimit._solvers.choice import EIGH_FLOPS
from widelimit._solvers.limit.cost import formula_cost
from widelimit._theory.validity import fault
from widelimit._types import Array

MOST_ROWS, MOST_VALUES = 50_000, 10**8  # beyond which one sample takes minutes
FEWEST_IN_ALL = 768  # training and test rows. It is above dense.EXACT_ERROR_ROWS, which is slow
# Samples are added until each loss has this standard error. It is relative to the loss, or to this
# share of its largest value if that is more.
WANTED_ERROR, FLOOR = 0.02, 0.05
# There are at least the first count, and at most the second. Below MANY_ROWS, where samples are
# cheap and differ more, there may be more in proportion, up to the third.
FEWEST, USUAL, MOST = 4, 10, 24
MANY_ROWS = 800
# The flops that take as long as one random number, as one entry of the kernels with its use, and
# as the smallest sample's curve.
DRAW_FLOPS, ENTRY_FLOPS, CURVE_FLOPS = 1.5e3, 5e3, 3e10
LANCZOS_ROWS = 2000  # from which a curve's time grows with the square of the rows


class Means(NamedTuple):
    """By name: means, their standard errors, and half-widths that hold 19 times in 20."""

    values: dict[str, Array]
    stderr: dict[str, Array]
    error_bar: dict[str, Array]


def test_rows(n: int) -> int:
    return max(min(n, MAX_TEST_POINTS), FEWEST_IN_ALL - n)


def reason_to_sample(
    layers: Layers, data: Described, n: int, width: float, samples: int = USUAL
) -> str | None:
    """Return why this many `samples` of n rows should take the formula's place, or None."""
    if found := fault(layers, data, n, width):
        return found
    if n > MOST_ROWS:
        return None
    cost = formula_cost(layers, data)
    if cost.bytes > ledger().free:
        return "the formula would not fit in memory"
    each_row = data.p * (DRAW_FLOPS + 2 * data.p * cost.has_matrices)
    each = (n + test_rows(n)) * (each_row + n * (2 * data.p + ENTRY_FLOPS))
    each += CURVE_FLOPS + EIGH_FLOPS * n * n * min(n, LANCZOS_ROWS)
    return "they are quicker" if samples * each < cost.flops else None


def check_affordable(data: Described, n: int, fault: str, remedy: str) -> None:
    """Refuse to sample very many rows unasked."""
    if n > MOST_ROWS or (n + test_rows(n)) * data.p > MOST_VALUES:
        raise InputError(
            f"The formula does not hold here, since {fault}. Samples take its place only up to "
            f"{MOST_ROWS:,} rows and {MOST_VALUES:,} values, with their test rows. {n:,} rows of "
            f"{data.p:,} features would be very slow. Use fewer, or " + remedy + ".",
            argument="data",
        )


def generators(seed: int | None) -> Iterator[np.random.Generator]:
    """One for each sample. The first draws the rows that `sample(seed=seed)` does."""
    root = np.random.SeedSequence(seed)
    later = (root.spawn(1)[0] for _ in itertools.count())
    return map(np.random.default_rng, itertools.chain([root], later))


def _is_precise(tally: Tally) -> bool:
    losses = [name for name in ("train_loss", "test_loss") if name in tally.means]
    return all(
        (tally.stderr[name] <= WANTED_ERROR * np.maximum(loss, FLOOR * loss.max())).all()
        for name, loss in ((name, tally.means[name]) for name in losses)
    )


def over_samples(
    scores: Callable[[np.random.Generator], dict[str, Array]], n: int, seed: int | None
) -> Means:
    """Average the `scores` of samples of n rows, each of which draws from its own generator."""
    from scipy.special import stdtrit

    tally, most = Tally(), int(np.clip(USUAL * MANY_ROWS / n, USUAL, MOST))
    with once_each(), progress("Samples", most, "samples") as advance:
        for rng in itertools.islice(generators(seed), most):
            with accounting():
                tally.add(scores(rng))
            advance()
            if tally.count >= FEWEST and _is_precise(tally):
                break
    reach = float(stdtrit(tally.count - 1, 0.975))
    return Means(tally.means, tally.stderr, {k: reach * v for k, v in tally.stderr.items()})
