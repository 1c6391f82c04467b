"""A recipe's forecast in the lazy limit, as the mean of runs on the infinite-width kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widelimit._copies.experiment import Experiment, Run, Scores
from widelimit._copies.repeats import DEFAULT_RTOL, RepeatUntil
from widelimit._copies.timer import Timer
from widelimit._descriptions.dataset import Dataset
from widelimit._kernels.kernel import KernelPair
from widelimit._results.cost import Cost
from widelimit._results.curve import Curve
from widelimit._runtime.repeats import Tally, run_repeats
from widelimit._solvers.initial import gaussian_draws
from widelimit._training.arithmetic import PER_LAYER_STEP, arithmetic
from widelimit._training.epochs import epoch_curve
from widelimit._training.lazy_outputs import train_lazily
from widelimit._training.task import Task
from widelimit._wording import named

STACK = 4  # runs that train side by side
DRAWN_AT_ONCE = 16 * STACK  # runs whose initial outputs are held in memory together
MOST_RUNS = 1024
PER_ENTRY_READ = 20  # reading the kernel from memory costs as much as this many more outputs
INFINITE: Any = math.inf  # the width of these runs


class KernelRunner:
    """Each run draws its initial outputs from the CK, and trains them on the NTK."""

    def __init__(self, task: Task, data: Dataset, pair: KernelPair, seed: int | None) -> None:
        ck, ntk, backend = pair.ck, [pair.ntk], pair.ck.backend
        if data.X_test is not None and data.y_test is not None:
            ck, ntk = ck.including(data.X_test), [*ntk, pair.ntk.cross(data.X_test)]
        batch_rows = backend.workers() * STACK * task.batch_size if task.batch_size < data.n else 0
        needed = len(ck) * ck.dtype.itemsize * (2 * data.n + batch_rows)
        remedy = "Use fewer rows or " + named("method", "scale_model")
        work = f"The kernel of {len(ck)} rows under a recipe"
        backend.require_on_host(2 * len(ck) * data.n * ck.dtype.itemsize, work, remedy)
        backend.memory().hold(needed, work, remedy)
        kernel = np.ascontiguousarray(np.hstack([backend.host(each.dense()).T for each in ntk]))
        self._train = functools.partial(train_lazily, task, data, kernel, backend.name)
        self._ck, self._outputs, self._rng = ck, task.outputs, np.random.default_rng(seed)
        self._run_cost = 2.0 * task.epochs * data.n * len(ck) * (task.outputs + PER_ENTRY_READ)
        self._run_cost += task.steps * PER_LAYER_STEP / STACK

    def cost(self, runs: Collection[Run]) -> float:
        return len(runs) * self._run_cost

    def trial(self) -> float:
        list(self._scores(STACK))
        return STACK * self._run_cost

    def _scores(self, count: int) -> Iterator[Scores]:
        draws = gaussian_draws(self._ck, self._rng, count * self._outputs)
        starts = draws.reshape(len(self._ck), -1, STACK, self._outputs).transpose(1, 2, 0, 3)
        stacks = [(start, self._rng.integers(2**63, size=STACK)) for start in starts]
        for curves in run_repeats(self._train, stacks, self._ck.backend.workers()):
            for row in range(STACK):
                yield {name: values[row] for name, values in curves.items()}

    def run(self, wanted: Sequence[Run]) -> Iterator[tuple[Run, Scores]]:
        for first in range(0, len(wanted), DRAWN_AT_ONCE):
            some = wanted[first : first + DRAWN_AT_ONCE]
            yield from zip(some, self._scores(len(some)), strict=True)


class MeanOfRuns(NamedTuple):
    means: Scores
    stderr: Scores

    @property
    def relative_stderr(self) -> float:
        """The largest standard error of the loss after epoch 0, as a share of that loss."""
        name = "test_loss" if "test_loss" in self.means else "train_loss"
        return float(np.max(self.stderr[name][1:] / np.maximum(self.means[name][1:], 1e-300)))


def _mean_of_runs(scores: Mapping[Run, Scores]) -> MeanOfRuns:
    tally = Tally()
    for each in scores.values():
        tally.add(each)
    return MeanOfRuns(tally.means, tally.stderr)


def kernel_recipe_curve(
    task: Task, data: Dataset, pair: KernelPair, rtol: float | None, seed: int | None, timer: Timer
) -> Curve:
    """Return the mean curve of runs on the kernel, made until its relative error is `rtol`."""
    runner = KernelRunner(task, data, pair, seed)
    experiment, one_run = Experiment(runner, _mean_of_runs, timer), runner.cost([Run(INFINITE, 0)])
    planner = RepeatUntil(rtol or DEFAULT_RTOL, {INFINITE: 1}, one_run, MOST_RUNS, multiple=STACK)
    found = experiment.follow(planner)
    planner.warn_if_short(experiment.scores, found)
    real_cost = arithmetic(task, data.n).of_stack(1) if task.layers.widths else math.inf
    real_seconds = timer.seconds_for(real_cost)
    curve = epoch_curve(task, "kernel", found.means, stderr=found.stderr)
    return replace(curve, cost=Cost(timer.elapsed, experiment.counts, real_seconds))
