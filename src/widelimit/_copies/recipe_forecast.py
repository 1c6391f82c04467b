"""A recipe's forecast from narrow copies: which widths to train, how often, and for how long."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from widelimit._copies.estimator import Estimate, extrapolate, smoothed
from widelimit._copies.narrowing import narrowed
from widelimit._descriptions.curve import Curve
from widelimit._descriptions.dataset import Dataset
from widelimit._errors import AccuracyWarning, DivergenceError, MemoryBudgetError, warn
from widelimit._training.epochs import epoch_curve
from widelimit._training.recipe_runs import RecipeTraining, run_all
from widelimit._training.task import Task
from widelimit._types import Array
from widelimit._wording import TRAIN

DEFAULT_RTOL = 0.025
NARROWEST, WIDEST = 64, 2048  # three widths are used, each twice the last
# Beside a network up to this wide those copies cost too much, so ones of half their width are tried
# first. They serve if the extrapolation from them is below SHORT_STEP times rtol.
MODEST_WIDTH, SHORT_STEP = 1536, 2
LEAST_GAIN = 1.5  # the real width over the widest copy's, or else the real network is trained
FIRST_RUNS, USUAL_MOST_RUNS, MOST_RUNS = 4, 128, 4096
FINALIST_RUNS = 24  # at most by default, since a search has several
CHEAP_FLOPS = 1.5e11  # about a second, which is spent on up to CHEAP_RUNS whatever their scatter
CHEAP_RUNS = 16
FIRST_EPOCH_RUNS = 16  # at most: that epoch scatters most, and costs least to repeat
EARLY_SLACK = 1.15  # of rtol, above which an epoch of the first half gets short runs of its own
ERROR_PER_RTOL = 0.4  # the standard error allowed in an error rate: one point, by default
LONG_STEP = 7  # times rtol: an extrapolation beyond this is better made from wider copies
# Under the squared error, an initial loss this many times the targets' mean square is mostly the
# network's own noise. Copies then approach the real width slowly, and not from one side.
LOUD_START, LOUD_ALLOWANCE = 5, 0.2
SCORED_ROWS = 768  # of the training rows, a different sample in each run


def _worst(values: Array) -> float:
    """The mean of the largest fifth after epoch 0, so that no single noisy epoch decides."""
    return float(np.sort(values[1:])[-math.ceil(len(values[1:]) / 5) :].mean())


class Doubts(NamedTuple):
    """How far an estimate is from settled, in shares of the loss."""

    scatter: Array  # its standard error at each epoch, or the error rate's if that is worse
    overall: float  # the same, as `rtol` bounds it
    bend: float
    step: float
    error_step: float  # the largest extrapolation of the error rate, in the same units
    loud: bool
    whole_step: float  # `step` over nearby epochs, with nothing taken off for noise

    def ask_for_width(self, rtol: float) -> bool:
        return max(self.bend, self.step / LONG_STEP, self.error_step) > rtol


class Copies:
    """The runs made so far. Those of one number share their batches and their first units."""

    def __init__(self, task: Task, entropy: int, backend: str) -> None:
        self.task = task
        self._real = RecipeTraining(task, entropy, np.dtype(np.float32), backend).placed()
        self._real_width = max(task.sizes[1:-1])
        self._narrowest = self._first_width = NARROWEST
        self._used: list[int] = []  # the widths that the estimates come from
        self._lengths: list[int] = []  # of each run, in epochs
        self._scores: dict[int, dict[int, dict[str, Array]]] = defaultdict(dict)  # by width and run
        self._warnings: list[tuple[str, str]] = []

    def _widths(self, narrowest: int) -> list[int]:
        if LEAST_GAIN * 4 * narrowest >= self._real_width:
            return [self._real_width]
        return [narrowest, 2 * narrowest, 4 * narrowest]

    def _runs(self, width: int, epochs: int | None = None) -> RecipeTraining:
        whole = self.task._replace(stop=epochs)
        if width == self._real_width:
            return self._real._replace(task=whole)
        ladder = [self._first_width << i for i in range((width // self._first_width).bit_length())]
        *inner, task = (whole._replace(layers=narrowed(whole.layers, each)) for each in ladder)
        scored = SCORED_ROWS if task.data.n > 2 * SCORED_ROWS else None
        return self._real._replace(task=task, nested=[t.sizes for t in inner], scored_rows=scored)

    def _count(self, epoch: int) -> int:
        return sum(length >= epoch for length in self._lengths)

    def _plan(self, count: int, epochs: int) -> None:
        """Have at least `count` runs that last these epochs."""
        self._lengths += [epochs] * (count - self._count(epochs))

    def _train(self, rungs: int = 3) -> None:
        """Make the planned runs. A copy can diverge where a wider network would not."""
        while True:
            self._used, lacking = self._widths(self._narrowest)[:rungs], defaultdict(list)
            for width in self._used:
                for number, length in enumerate(self._lengths):
                    if number not in self._scores[width]:
                        lacking[width, length].append(number)
            widths = [width for width, _ in lacking]
            try:
                for place, numbers, curves in run_all(
                    [(self._runs(*k), v) for k, v in lacking.items()]
                ):
                    for row, number in enumerate(numbers):
                        self._scores[widths[place]][number] = {k: v[row] for k, v in curves.items()}
                return
            except DivergenceError:
                if len(self._used) == 1 or 4 * self._narrowest >= WIDEST:
                    raise
                self._narrowest *= 2

    def _estimates(self) -> dict[str, Estimate]:
        found = {}
        for name in self._scores[self._used[0]][0]:
            scores = np.full((len(self._used), len(self._lengths), self.task.epochs + 1), np.nan)
            for own, width in zip(scores, self._used, strict=True):
                for number, length in enumerate(self._lengths):
                    own[number, : length + 1] = self._scores[width][number][name]
            floor = 0.005 if "error" in name else 1e-9 * scores[:, :, 0].mean() + 1e-300
            found[name] = extrapolate(scores, self._used, self._real_width, floor)
        return found

    def _starts_loud(self, found: dict[str, Estimate]) -> bool:
        data = self.task.data
        power = float(np.square(data.y).mean()) if isinstance(data, Dataset) else 1.0
        copied = self.task.loss.quadratic and len(self._used) > 1
        return copied and bool(found["train_loss"].value[0] > LOUD_START * power)

    def _doubts(self, at_best: bool) -> Doubts:
        found = self._estimates()
        loss = found.get("test_loss", found["train_loss"])
        # A training loss falls towards zero, and need not be known to a share of itself there.
        size = loss.value if "test_loss" in found else np.maximum(loss.value, loss.value[0] / 20)
        parts = [loss.stderr / np.maximum(size, 1e-300)]
        error_step = 0.0
        if (error := found.get("test_error")) and not at_best:
            parts.append(error.stderr / ERROR_PER_RTOL)
            error_step = float((error.step * error.value)[1:].max()) / ERROR_PER_RTOL
        scatter = np.sqrt(smoothed(np.square(parts), 1.4).max(axis=0))
        overall = max(math.sqrt(np.square(scatter[1:]).mean()), _worst(scatter) / 1.6)
        if at_best:
            overall = float(scatter[loss.value.argmin()])
        return Doubts(
            scatter,
            overall,
            _worst(loss.bend),
            _worst(loss.step),
            error_step,
            self._starts_loud(found),
            _worst(np.abs(smoothed(loss.whole_step, 2))),
        )

    def _can_widen(self) -> bool:
        if len(self._used) == 1 or 4 * self._narrowest >= WIDEST:
            return False
        try:
            self._runs(self._widths(2 * self._narrowest)[-1]).require_memory()
        except MemoryBudgetError:
            return False
        return True

    def _add_runs(self, epochs: int, excess: float, most: int) -> bool:
        """Plan runs of this length, towards a standard error `excess` times smaller."""
        count = self._count(epochs)
        wanted = min(most, 2 * math.ceil(count * min(excess**2, 1.5 if count < 8 else 2) / 2))
        self._plan(wanted, epochs)
        return wanted > count

    def glance(self) -> None:
        """The roughest estimate, from two runs of the two narrowest copies."""
        self._plan(2, self.task.epochs)
        self._train(rungs=2)

    def look(self) -> None:
        self._plan(FIRST_RUNS, self.task.epochs)
        self._train()

    def refine(self, rtol: float | None, at_best: bool = False) -> None:
        """Add runs until the standard error is `rtol`, and widen copies whose trend bends.

        With `at_best`, only the standard error of the lowest loss counts.
        """
        wanted = rtol or DEFAULT_RTOL
        most = MOST_RUNS if rtol else FINALIST_RUNS if at_best else USUAL_MOST_RUNS
        epochs, flops = (
            self.task.epochs,
            sum(self._runs(w).flops for w in self._widths(self._narrowest)),
        )
        spare = CHEAP_FLOPS / flops * min(DEFAULT_RTOL / wanted, 1) ** 2
        self._plan(max(FIRST_RUNS, 2 * int(min(spare, CHEAP_RUNS) / 2)), epochs)
        if not at_best:
            self._plan(min(epochs // 2 * 2, FIRST_EPOCH_RUNS), 1)
        if not at_best and len(self._widths(NARROWEST)) > 1 and self._real_width <= MODEST_WIDTH:
            self._narrowest = self._first_width = NARROWEST // 2
        first = len(self._lengths)
        while True:
            self._train()
            doubts = self._doubts(at_best)
            early = doubts.scatter[: 0 if at_best else epochs // 2 + 1]
            noisy = np.flatnonzero(early[1:] > EARLY_SLACK * wanted) + 1
            too_narrow = doubts.loud and self._narrowest <= NARROWEST
            too_narrow |= self._narrowest < NARROWEST and doubts.whole_step > SHORT_STEP * wanted
            if (too_narrow or doubts.ask_for_width(wanted)) and self._can_widen():
                self._narrowest *= 2
                del self._lengths[first:]
                for runs in self._scores.values():
                    for number in [number for number in runs if number >= first]:
                        del runs[number]
            elif not (
                (len(noisy) and self._add_runs(int(noisy[-1]), early[noisy[-1]] / wanted, most))
                or (
                    doubts.overall > wanted
                    and self._add_runs(epochs, doubts.overall / wanted, most)
                )
            ):
                break
        # The same scatter between runs draws a warning, whichever default cap stopped them.
        allowed = rtol or 2 * DEFAULT_RTOL * math.sqrt(USUAL_MOST_RUNS / most)
        self._warnings = self._explain(doubts, rtol, allowed)

    def _explain(self, doubts: Doubts, rtol: float | None, allowed: float) -> list[tuple[str, str]]:
        found, slack = [], 2 * max(rtol or 0, DEFAULT_RTOL)
        if doubts.bend > slack or doubts.step > LONG_STEP * slack:
            text = (
                f"Copies of widths {self._used[0]} to {self._used[-1]} disagree on how the loss "
                "changes with width, so the forecast may be "
                f"{max(doubts.bend, doubts.step / 2):.0%} "
                "off or more. Heed error_bar, or check with " + TRAIN + "."
            )
            found.append((text, "method"))
        if doubts.loud:
            text = (
                "The network's initial output is far larger than the targets. Under the squared "
                f"error, copies may then be {LOUD_ALLOWANCE:.0%} off or more. Check with "
                + TRAIN
                + ", or start the readout smaller."
            )
            found.append((text, "init"))
        if doubts.overall > allowed:
            text = (
                f"Runs scatter so widely that after {self._count(self.task.epochs)} of them the "
                f"standard error is {doubts.overall:.1%}. One real run will scatter too: a lower "
                "lr would steady it."
            )
            found.append((text, "rtol"))
        return found

    def warn_of_doubts(self) -> None:
        for text, argument in self._warnings:
            warn(AccuracyWarning, text, argument)

    def curve(self) -> Curve:
        found = self._estimates()
        most = {name: 1 if "error" in name else np.inf for name in found}
        values = {name: each.value.clip(max=most[name]) for name, each in found.items()}
        doubt = LOUD_ALLOWANCE * self._starts_loud(found)
        bars = {
            name: np.hypot(each.error_bar, doubt * each.value).clip(max=most[name])
            for name, each in found.items()
        }
        stderr = {name: each.stderr for name, each in found.items()}
        method = "train" if len(self._used) == 1 else "scale_model"
        return epoch_curve(self.task, method, values, stderr=stderr, error_bar=bars)
