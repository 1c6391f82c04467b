"""A recipe's forecast from narrow copies: which widths to train, and how many runs of each."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._errors import AccuracyWarning, DivergenceError, MemoryBudgetError, warn
from widelimit._training.epochs import epoch_curve
from widelimit._training.extrapolation import Estimate, extrapolate
from widelimit._training.narrow import narrowed
from widelimit._training.recipe_runs import Runs, run_all
from widelimit._training.task import Task
from widelimit._types import Array
from widelimit._wording import TRAIN

DEFAULT_RTOL = 0.025
NARROWEST = 64  # of three widths, each twice the last
WIDEST = 2048
LEAST_GAIN = 1.5  # the real width over the widest copy's, or else the real network is trained
FIRST_RUNS, USUAL_MOST_RUNS, MOST_RUNS = 4, 128, 4096
CHEAP_FLOPS = 1.5e11  # about a second, which is spent on up to CHEAP_RUNS whatever their scatter
CHEAP_RUNS = 16
ERROR_PER_RTOL = 0.4  # the standard error allowed in an error rate: one point, by default
LONG_STEP = 7  # times rtol: an extrapolation beyond this is better made from wider copies
SCORED_ROWS = 1024  # of the training rows, a different sample in each run


def _worst(values: Array) -> float:
    """The mean of the largest fifth after epoch 0, so that no single noisy epoch decides."""
    return float(np.sort(values[1:])[-math.ceil(len(values[1:]) / 5) :].mean())


class Copies:
    """The runs made so far. Those of one number share their batches and their first units."""

    def __init__(self, task: Task, entropy: int, backend: str) -> None:
        self.task = task
        self._real = Runs(task, entropy, np.dtype(np.float32), backend).placed()
        self._real_width = max(task.sizes[1:-1])
        self._narrowest = NARROWEST
        self._used: list[int] = []  # the widths that the estimates come from
        self._scores: dict[int, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
        self._doubts: list[tuple[str, str]] = []

    def _widths(self, narrowest: int) -> list[int]:
        if LEAST_GAIN * 4 * narrowest >= self._real_width:
            return [self._real_width]
        return [narrowest, 2 * narrowest, 4 * narrowest]

    def _runs(self, width: int) -> Runs:
        if width == self._real_width:
            return self._real
        ladder = [NARROWEST << i for i in range((width // NARROWEST).bit_length())]
        *inner, task = (self.task._replace(layers=narrowed(self.task.layers, w)) for w in ladder)
        scored = SCORED_ROWS if task.data.n > 1.5 * SCORED_ROWS else None
        return self._real._replace(task=task, nested=[t.sizes for t in inner], scored_rows=scored)

    def _count(self, width: int) -> int:
        return len(self._scores[width]["train_loss"])

    def _train(self, count: int, rungs: int = 3) -> None:
        """Have `count` runs at each width. A copy can diverge where a wider network would not."""
        while True:
            self._used = self._widths(self._narrowest)[:rungs]
            lacking = [width for width in self._used if self._count(width) < count]
            wanted = [(self._runs(width), range(self._count(width), count)) for width in lacking]
            try:
                found = sorted(run_all(wanted), key=lambda each: each[1]) if wanted else []
            except DivergenceError:
                if len(self._used) == 1 or 4 * self._narrowest >= WIDEST:
                    raise
                self._narrowest *= 2
                continue
            for place, _, curves in found:
                for name, values in curves.items():
                    self._scores[lacking[place]][name].extend(values)
            return

    def _estimates(self) -> dict[str, Estimate]:
        count, found = min(map(self._count, self._used)), {}
        for name in self._scores[self._used[0]]:
            scores = np.array([self._scores[width][name][:count] for width in self._used])
            floor = 0.005 if "error" in name else 1e-9 * scores[:, :, 0].mean() + 1e-300
            found[name] = extrapolate(scores, self._used, self._real_width, floor)
        return found

    def _scatter(self, at_best: bool) -> tuple[float, Estimate]:
        """The standard error, as `rtol` measures it, and the estimate of the loss that it is of."""
        found = self._estimates()
        loss = found.get("test_loss", found["train_loss"])
        # A training loss falls towards zero, and need not be known to a share of itself there.
        size = loss.value if "test_loss" in found else np.maximum(loss.value, loss.value[0] / 20)
        relative = loss.stderr / np.maximum(size, 1e-300)
        if at_best:
            return float(relative[loss.value.argmin()]), loss
        scatter = max(math.sqrt(np.square(relative[1:]).mean()), _worst(relative) / 1.6)
        if "test_error" in found:
            scatter = max(scatter, _worst(found["test_error"].stderr) / ERROR_PER_RTOL)
        return scatter, loss

    def _can_widen(self) -> bool:
        if len(self._used) == 1 or 4 * self._narrowest >= WIDEST:
            return False
        try:
            self._runs(self._widths(2 * self._narrowest)[-1]).require_memory()
        except MemoryBudgetError:
            return False
        return True

    def glance(self) -> None:
        """The roughest estimate, from two runs of the two narrowest copies."""
        self._train(2, rungs=2)

    def look(self) -> None:
        self._train(FIRST_RUNS)

    def refine(self, rtol: float | None, at_best: bool = False) -> None:
        """Add runs until the standard error is `rtol`, and widen copies whose trend bends.

        With `at_best`, only the standard error of the lowest loss counts.
        """
        wanted, most = rtol or DEFAULT_RTOL, MOST_RUNS if rtol else USUAL_MOST_RUNS
        flops = sum(self._runs(width).flops for width in self._widths(self._narrowest))
        spare = CHEAP_FLOPS / flops * min(DEFAULT_RTOL / wanted, 1) ** 2
        count = first = max(FIRST_RUNS, 2 * int(min(spare, CHEAP_RUNS) / 2))
        while True:
            self._train(count)
            scatter, loss = self._scatter(at_best)
            bend, step = _worst(loss.bend), _worst(loss.step)
            if (bend > wanted or step > LONG_STEP * wanted) and self._can_widen():
                self._narrowest, count = 2 * self._narrowest, first
            elif scatter > wanted and count < most:
                needed = count * min((scatter / wanted) ** 2, 1.5 if count < 8 else 2)
                count = min(most, 2 * math.ceil(needed / 2))
            else:
                break
        self._doubts = []
        if bend > 2 * max(wanted, DEFAULT_RTOL) or step > 2 * LONG_STEP * max(wanted, DEFAULT_RTOL):
            text = (
                f"Copies of widths {self._used[0]} to {self._used[-1]} disagree on how the loss "
                f"changes with width, so the forecast may be {max(bend, step / 2):.0%} off or "
                "more. Heed error_bar, or check with " + TRAIN + "."
            )
            self._doubts.append((text, "method"))
        if scatter > (rtol or 2 * DEFAULT_RTOL):
            text = (
                f"Runs scatter so widely that after {count} the standard error is {scatter:.1%}. "
                "One real run will scatter too: a lower lr would steady it."
            )
            self._doubts.append((text, "rtol"))

    def warn_of_doubts(self) -> None:
        for text, argument in self._doubts:
            warn(AccuracyWarning, text, argument)

    def curve(self) -> Curve:
        found = self._estimates()
        values = {name: each.value for name, each in found.items()}
        bars = {name: each.error_bar for name, each in found.items()}
        for name in found:
            if "error" in name:
                values[name], bars[name] = values[name].clip(max=1), bars[name].clip(max=1)
        stderr = {name: each.stderr for name, each in found.items()}
        method = "train" if len(self._used) == 1 else "scale_model"
        return epoch_curve(self.task, method, values, stderr=stderr, error_bar=bars)
