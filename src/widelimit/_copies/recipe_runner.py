"""Training narrow copies of a network under a recipe, with our own loop."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from widelimit._backends import choose_backend
from widelimit._copies.estimates import Caveat, Estimates
from widelimit._copies.estimator import PLAIN_TREND, Scale, usual_scale
from widelimit._copies.experiment import Price
from widelimit._copies.forecast import CopyRunner
from widelimit._copies.narrowing import copy_widths, narrowed
from widelimit._copies.records import Record, Run, counts_by_width, record_of
from widelimit._copies.timer import timed
from widelimit._descriptions.dataset import Dataset, altered
from widelimit._descriptions.described import Described
from widelimit._errors import DivergenceError
from widelimit._results.curve import CONTRASTS
from widelimit._runtime.memory import ledger
from widelimit._training.recipe_runs import RecipeTraining
from widelimit._training.scored_rows import ScoredRows, rows_to_score
from widelimit._training.stacks import run_all, usual_stack_size
from widelimit._training.task import Task
from widelimit._types import Array
from widelimit._wording import TRAIN, named

COPY_WIDTHS = 16, 32, 64, 128, 256, 512, 1024, 2048
ERROR_RATES = "train_error", "test_error"
TRIAL_WIDTH, TRIAL_STEPS, TRIAL_ROWS = 128, 16, 2048
# Shares of the score that the error bar allows for each fault, for each unit of its measure.
PER_EROSION, PER_BOTTLENECK, PER_INITIAL_NOISE = 0.25, 0.25, 0.1
# The same for the square of the input's directions over the widest copy's width, up to a limit.
PER_CROWDED_INPUT, MOST_FOR_CROWDED_INPUT = 0.08, 0.3
SAMPLED_ROWS = 128  # from which the input's directions are counted


class Rows(NamedTuple):
    """The data as copies train on it, which all the candidates of a search share."""

    data: Dataset | Described
    scored: ScoredRows | None
    directions: float


def _directions(X: Array) -> float:
    """Count the directions in which the rows vary, as (tr C)²/tr C² for their covariance C."""
    rows = X[:: math.ceil(len(X) / SAMPLED_ROWS)].astype(float)
    rows /= np.abs(rows).max() or 1
    rows -= rows.mean(axis=0)
    gram = rows @ rows.T
    squares = np.square(gram[~np.eye(len(gram), dtype=bool)])
    return float(np.diagonal(gram).mean() ** 2 / squares.mean()) if squares.any() else 0.0


def prepared_rows(data: Dataset | Described) -> Rows:
    """Convert the features to float32 once for all the copies, and choose the rows to score.

    Their memory is counted as held until the `accounting` block ends.
    """
    if not isinstance(data, Dataset):
        return Rows(data, None, data.effective_dimension)
    arrays = {"X": data.X} | ({} if data.X_test is None else {"X_test": data.X_test})
    needed = 4 * sum(each.size for each in arrays.values())
    ledger().hold(needed, f"Training on {data.n} rows", "Use fewer rows")
    directions = _directions(data.X)
    with np.errstate(over="ignore"):  # training then names the overflow
        data = altered(data, **{name: each.astype(np.float32) for name, each in arrays.items()})
    return Rows(data, rows_to_score(data), directions)


class RecipeRunner(CopyRunner):
    """Trains narrow copies of a network under a recipe.

    Runs with the same number see the same batches. A narrower copy's initial weights come from the
    top-left block of a wider copy's random draws, so that the two share much of their noise.
    A record's one check is "erosion": how far Adam's weight decay wore the initial weights away.
    """

    trend, scores_start, wide_bar, how_to_check = PLAIN_TREND, True, 0.5, TRAIN
    affords_run_off = True

    def __init__(self, task: Task, rows: Rows, entropy: int, backend: str) -> None:
        self.task, self.real_width, self._directions = task, task.width, rows.directions
        whole = task._replace(data=rows.data)
        real = RecipeTraining(
            whole, entropy, np.dtype(np.float32), backend, float64_if_needed=True
        ).placed()
        self._trainings = {task.width: real}
        nested: list[list[int]] = []
        for width in COPY_WIDTHS:
            if width < task.width:
                copy = whole._replace(layers=narrowed(task.layers, width))
                self._trainings[width] = real._replace(
                    task=copy, nested=nested[:], scored_rows=rows.scored
                )
                nested.append(copy.sizes)
        self._arithmetic = {width: each.arithmetic for width, each in self._trainings.items()}
        # Plans count stacks as the CPU makes them, so that they do not depend on the back end.
        self._stack_sizes = {
            w: usual_stack_size(each, "cpu") for w, each in self._trainings.items()
        }
        self.widths = self._fitting_widths()

    def _fitting_widths(self) -> list[int]:
        """The widths that fit in the memory budget, ascending.

        The narrowest three are always listed, so that training one that is too large raises the
        error that explains the budget.
        """
        free = choose_backend(self._trainings[self.real_width].backend).memory().free
        widths = sorted(self._trainings)
        return [
            width
            for place, width in enumerate(widths)
            if place < 3 or sum(self._trainings[width].memory_needed()) <= free
        ]

    def price(self, records: Sequence[Record]) -> Price:
        return self._price

    def _price(self, runs: Collection[Run]) -> float:
        return sum(
            count * self._arithmetic[width].per_run
            + math.ceil(count / self._stack_sizes[width]) * self._arithmetic[width].per_stack
            for width, count in counts_by_width(runs).items()
        )

    def run(self, wanted: Sequence[Run]) -> Iterator[Record]:
        numbers = defaultdict(list)
        for run in wanted:
            numbers[run.width].append(run.number)
        groups = [(self._trainings[width], own) for width, own in numbers.items()]
        for (stack, curves), seconds in timed(run_all(groups, tolerant=True)):
            for row, number in enumerate(stack.numbers):
                run, share = Run(stack.training.task.width, number), seconds / len(stack.numbers)
                if isinstance(curves, DivergenceError):
                    yield record_of(run, curves, share, {})
                    continue
                scores = {name: values[row] for name, values in curves.items()}
                erosion = float(scores.pop("erosion", 0.0))
                yield record_of(run, scores, share, {"erosion": erosion})

    def trial(self) -> float:
        """Train a few batches on each of up to three workers, and return the arithmetic done."""
        training = self._trainings.get(TRIAL_WIDTH, self._trainings[self.real_width])
        task, data = training.task, training.samples(0)
        size = min(task.batch_size, TRIAL_ROWS)
        count = min(TRIAL_STEPS * size, TRIAL_ROWS, data.n) // size * size
        few = altered(data, X=data.X[:count], y=data.y[:count], X_test=None, y_test=None)
        recipe = replace(task.recipe, epochs=max(1, TRIAL_STEPS * size // count // 4), lr=1e-12)
        short = training._replace(
            task=task._replace(data=few, recipe=recipe), scored_rows=None, float64_if_needed=False
        )
        stacks = run_all([(short, [0])] * min(choose_backend(training.backend).workers(), 3), True)
        return sum(stack.arithmetic for stack, _ in stacks)

    def scale(self, name: str, lowest: float, highest: float) -> Scale:
        if name in CONTRASTS.values():
            return Scale()
        return usual_scale(lowest, highest, (0.0, 1.0) if name in ERROR_RATES else None)

    def watched(self, found: Estimates) -> dict[str, Array]:
        if "test_loss" in found.by_name:
            return {"test_loss": found.size("test_loss")}
        return {"train_loss": found.size("train_loss", may_vanish=True)}

    def caveats(self, copies: Sequence[Record]) -> list[Caveat]:
        if not copies:
            return []
        widest = max(each.width for each in copies)
        erosion = np.mean(
            [cast(float, each.checks["erosion"]) for each in copies if each.width == widest]
        )
        initial_loss = np.mean([each.scores["train_loss"][0] for each in copies])
        return [
            _caveat(
                PER_EROSION * float(erosion),
                "Adam's weight_decay outweighs the loss's gradient, and wears away the initial "
                "weights. Copies lose theirs sooner than the real network",
                "or use AdamW",
                "recipe",
            ),
            _caveat(
                PER_BOTTLENECK * self._bottleneck(widest),
                "A hidden layer is so much narrower than its neighbour that copies cannot shrink "
                "both alike",
                "or use pytorch.forecast, whose copies keep that layer whole",
                "net",
            ),
            _caveat(
                PER_INITIAL_NOISE * self._initial_noise(float(initial_loss)),
                "The network's initial output is far larger than the targets. Under the squared "
                "error, copies then approach the real width slowly",
                "or start the readout smaller",
                "init",
            ),
            _caveat(
                min(PER_CROWDED_INPUT * (self._directions / widest) ** 2, MOST_FOR_CROWDED_INPUT),
                f"The features vary in about {self._directions:.0f} directions, which is more than "
                f"a copy of width {widest} can tell apart",
                "or buy wider copies with " + named("rtol", 0.02),
                "data",
            ),
        ]

    def _bottleneck(self, widest: int) -> float:
        """Measure how unevenly the layers shrink in the widest copy.

        That is the largest |log(r/r′)|/2 over neighbouring layers with the width ratios r and r′.
        """
        real = self.task.sizes[1:-1]
        ratios = np.divide(copy_widths(tuple(real), widest), real)
        return max((abs(math.log(a / b)) / 2 for a, b in itertools.pairwise(ratios)), default=0.0)

    def _initial_noise(self, initial_loss: float) -> float:
        """Measure how far the initial outputs exceed the targets, under the squared error.

        That is log(e/2), clipped to [0, 3], where e is the initial loss over that of a zero output.
        """
        data, loss = self.task.data, self.task.loss
        if not loss.quadratic:
            return 0.0
        at_zero = loss.typical_value(data.y) if isinstance(data, Dataset) else 1.0
        return min(math.log(max(initial_loss / at_zero / 2, 1)), 3)


def _caveat(allowance: float, cause: str, remedy: str, argument: str) -> Caveat:
    warning = f"{cause}, so the error bar allows {allowance:.0%} more. Check with "
    return Caveat(allowance, warning + TRAIN + ", " + remedy + ".", argument)
