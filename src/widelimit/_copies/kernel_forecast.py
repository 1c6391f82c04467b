"""A recipe's forecast in the lazy limit, as the mean of runs on the infinite-width kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widelimit._copies.experiment import Experiment, Price, Runner
from widelimit._copies.records import INFINITE_WIDTH, Record, Run, Scores, as_arrays, record_of
from widelimit._copies.repeats import DEFAULT_RTOL, RepeatUntil
from widelimit._copies.timer import Timer, timed
from widelimit._descriptions.dataset import Dataset
from widelimit._kernels.kernel import KernelPair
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


class KernelRunner(Runner):
    """Each run draws its initial outputs from the CK, and trains them on the NTK."""

    def __init__(self, task: Task, data: Dataset, pair: KernelPair, entropy: int) -> None:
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
        self._ck, self._outputs, self._entropy = ck, task.outputs, entropy
        self.run_cost = 2.0 * task.epochs * data.n * len(ck) * (task.outputs + PER_ENTRY_READ)
        self.run_cost += task.steps * PER_LAYER_STEP / STACK

    def price(self, records: Sequence[Record]) -> Price:
        return lambda runs: len(runs) * self.run_cost

    def trial(self) -> float:
        list(self._stacks(range(STACK)))
        return STACK * self.run_cost

    def _stacks(self, numbers: Sequence[int]) -> Iterator[Scores]:
        """Train these runs, whose draws follow from the first's number. Scores have a row each."""
        rng = np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=numbers[:1]))
        count = math.ceil(len(numbers) / STACK) * STACK
        draws = gaussian_draws(self._ck, rng, count * self._outputs)
        starts = draws.reshape(len(self._ck), -1, STACK, self._outputs).transpose(1, 2, 0, 3)
        stacks = [(start, rng.integers(2**63, size=STACK)) for start in starts]
        yield from run_repeats(self._train, stacks, self._ck.backend.workers())

    def run(self, wanted: Sequence[Run]) -> Iterator[Record]:
        for first in range(0, len(wanted), DRAWN_AT_ONCE):
            some = wanted[first : first + DRAWN_AT_ONCE]
            stacks = timed(self._stacks([run.number for run in some]))
            for place, (curves, seconds) in enumerate(stacks):
                for row, run in enumerate(some[place * STACK : (place + 1) * STACK]):
                    scores = {name: values[row] for name, values in curves.items()}
                    yield record_of(run, scores, seconds / STACK, {})


class MeanOfRuns(NamedTuple):
    means: Scores
    stderr: Scores

    @property
    def relative_stderr(self) -> float:
        """The largest standard error of the loss after epoch 0, as a share of that loss."""
        name = "test_loss" if "test_loss" in self.means else "train_loss"
        return float(np.max(self.stderr[name][1:] / np.maximum(self.means[name][1:], 1e-300)))


def _mean_of_runs(records: Sequence[Record]) -> MeanOfRuns | None:
    if len(records) < STACK:
        return None
    tally = Tally()
    for each in records:
        tally.add(as_arrays(each.scores))
    return MeanOfRuns(tally.means, tally.stderr)


def kernel_recipe_curve(
    task: Task, data: Dataset, pair: KernelPair, rtol: float | None, entropy: int, timer: Timer
) -> Curve:
    """Return the mean curve of runs on the kernel, made until its relative error is `rtol`."""
    runner = KernelRunner(task, data, pair, entropy)
    experiment = Experiment(runner, _mean_of_runs, timer)
    planner = RepeatUntil(
        rtol or DEFAULT_RTOL, {INFINITE_WIDTH: 1}, runner.run_cost, MOST_RUNS, multiple=STACK
    )
    found = experiment.follow(planner)
    planner.warn_if_short(experiment.history())
    real_work = arithmetic(task, data.n).of_stack(1) if task.layers.widths else math.inf
    curve = epoch_curve(task, "kernel", found.means, stderr=found.stderr)
    return replace(curve, cost=experiment.cost(real_work, timer.elapsed))
