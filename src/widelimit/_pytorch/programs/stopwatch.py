"""Timing the steps of the user's loop, on whatever device it uses."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from widelimit._copies.records import Record, Run, record_of
from widelimit._pytorch.narrow.steps import STEPPING, Observer
from widelimit._pytorch.programs.program import Program
from widelimit._pytorch.programs.run_times import Timing
from widelimit._pytorch.programs.watcher import EnoughSteps

# A probe is a run that is stopped once it has been timed: after this many steps, or after this many
# seconds of those that follow the first.
PROBE_STEPS, PROBE_SECONDS = 5, 0.1
AWAITED_STEPS = 64  # after these the device is not waited for, since that can slow it
FIRST_STEP_FACTOR = 3  # a first step may be this much slower than the others, and not be start-up
# To give up a real run for copies is to pay its start-up some six times more. So it goes on until
# it has lasted this many start-ups, and for these seconds in any case.
PATIENT_START_UPS, PATIENT_SECONDS = 10, 0.25


def _wait_for_devices(parameters: Sequence[Tensor]) -> None:
    for device in {each.device for each in parameters if each.device.type != "cpu"}:
        torch.zeros(1, device=device).item()  # which is queued behind the work before it


class Stopwatch:
    """Times one run. The time that our own checks take around a step is left out.

    Args:
        probe: Whether to stop the run once it has been timed.
        patience: The most seconds for which a probe goes on, in the hope that it ends.
    """

    def __init__(self, program: Program, run: Run, probe: bool, patience: float = 0.0) -> None:
        self._program, self._run, self._probe, self._patience = program, run, probe, patience
        self._ours = 0.0
        self._began = self._built = self._now()
        self._ends: list[float] = []  # of the steps
        self._stepping: Sequence[Tensor] = ()
        self._leader = 0
        self._watcher: Observer | None = None

    def _now(self) -> float:
        return time.perf_counter() - self._ours

    def _intervals(self) -> list[float]:
        ends = self._ends[:AWAITED_STEPS]
        return [later - earlier for earlier, later in itertools.pairwise(ends)]

    def _step(self) -> float:
        """The time of a usual step, which leaves out the first and those that follow a report."""
        return statistics.median_low(self._intervals() or [self._ends[0] - self._built])

    def start_up(self) -> float:
        """The seconds before the first step that its own work does not explain."""
        if not self._ends:
            return 0.0
        return max(self._ends[0] - self._built - FIRST_STEP_FACTOR * self._step(), 0.0)

    def _starts_again_and_again(self) -> bool:
        """Whether most of the time goes on stalls like the start-up, as when workers respawn."""
        step, start_up, ends = self._step(), self.start_up(), self._ends
        stalls = (min(b - a - step, start_up) for a, b in itertools.pairwise(ends))
        return sum(stalls) > (ends[-1] - ends[0]) / 2

    def _stop_if_timed(self) -> None:
        first, last = self._ends[0], self._ends[-1]
        if len(self._ends) < PROBE_STEPS and last - first < PROBE_SECONDS:
            return
        wanted = max(PATIENT_SECONDS, PATIENT_START_UPS * self.start_up())
        if last - self._built < min(wanted, self._patience):
            return
        if self._patience < math.inf or not self._starts_again_and_again():
            raise EnoughSteps
        self._probe = False

    @contextmanager
    def _our_turn(self) -> Iterator[Observer]:
        """Yield the watcher, and leave its time out."""
        assert self._watcher
        if len(self._ends) < AWAITED_STEPS:
            _wait_for_devices(self._stepping)
        before = time.perf_counter()
        yield self._watcher
        self._ours += time.perf_counter() - before

    def before_step(self, optimiser: Optimizer, parameters: Sequence[Tensor]) -> None:
        self._stepping = parameters or self._stepping
        with self._our_turn() as watcher:
            watcher.before_step(optimiser, parameters)

    def after_step(self) -> None:
        with self._our_turn() as watcher:
            watcher.after_step()
        # A loop may have several optimisers. Only the first one's steps are counted.
        self._leader = self._leader or id(self._stepping[0])
        if any(id(each) == self._leader for each in self._stepping):
            self._ends.append(self._now())
            if self._probe:
                self._stop_if_timed()

    def settings_for(self, parameter: Tensor) -> Mapping[str, float]:
        assert self._watcher
        return self._watcher.settings_for(parameter)

    def _train(self, model: nn.Module) -> object:
        self._watcher, STEPPING.observer = STEPPING.observer, self
        self._built = self._now()
        return self._program.train(model)

    def timing(self) -> Timing:
        """Return the times so far."""
        step = self._step() if self._ends else 0.0
        return Timing(
            width=self._run.width,
            build=self._built - self._began,
            start=max(self._ends[0] - self._built - step, 0.0) if self._ends else 0.0,
            step=step,
            total=self._now() - self._began + self._ours,
        )

    def record(self) -> Record | None:
        """Make the run, and return its record, or None if it was a probe that was stopped."""
        try:
            outcome, checks = self._program._replace(train=self._train).run(self._run)
        except EnoughSteps:
            return None
        timing = self.timing()
        return record_of(self._run, outcome, timing["total"], {**checks, "timing": timing})


def timed_run(program: Program, run: Run) -> Record:
    record = Stopwatch(program, run, probe=False).record()
    assert record
    return record
