"""Timing a few steps at some widths, before it is known how many steps a run has.

Only a run of the real model can never be wasted. So a real model that is small is probed first, and
its probe goes on to the end if that comes soon, or if the loop is slow to start.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from widelimit._copies.records import Record, Run
from widelimit._pytorch.narrow.real_model import BUILT_WHOLE
from widelimit._pytorch.programs.program import Program
from widelimit._pytorch.programs.run_times import Timing
from widelimit._pytorch.programs.stopwatch import Stopwatch
from widelimit._runtime import log
from widelimit._runtime.config import settings, using
from widelimit._runtime.threads import CancelledError

NARROW_WIDTH = 64  # whose step is mostly overhead
# A start-up of more seconds than this makes a real model worth trying with this many weights.
SLOW_START_UP, WORTH_TRYING = 0.25, 3e8
# Probes widen until a step takes this many narrow ones, and these seconds, so that its work shows.
WORK_OVER_OVERHEAD, LONG_STEP = 6, 0.04


def nearest(widths: Sequence[int], width: int) -> int:
    return min(widths, key=lambda each: abs(math.log(each / width)))


class _Probes:
    """The probes of one program. They need no adjustments, since their scores are not used."""

    def __init__(self, program: Program, sizes: Mapping[int, int], patience: float) -> None:
        self._program, self._sizes, self._patience = program, sizes, patience
        self._real, self._tried = program.real.width, set[int]()
        self.timings: list[Timing] = []
        self.real_run: Record | None = None

    def _probe(self, width: int) -> Stopwatch | None:
        """Time a width. None means that it failed, as it may for lack of the device's memory."""
        self._tried.add(width)
        is_real = width == self._real
        stopwatch = Stopwatch(self._program, Run(width, 0), True, self._patience if is_real else 0)
        try:
            with using(settings()._replace(deadline=None)):
                record = stopwatch.record()
        except CancelledError:
            raise
        except Exception as error:  # if the fault is the program's, its first run will raise it
            log.info("Width %d could not be timed: %s", width, error)
            return None
        if record and is_real and self._patience:
            self.real_run = record
        elif not stopwatch.timing()["step"]:
            return None
        else:
            self.timings.append(stopwatch.timing())
        return stopwatch

    def _probe_real_within(self, size: float) -> bool:
        """Probe the real model if it has at most this many weights. Return whether that worked."""
        fits = self._real not in self._tried and self._sizes.get(self._real, math.inf) <= size
        return fits and self._probe(self._real) is not None

    def _widen(self) -> None:
        """Probe ever wider models, until the work of a step stands out from the overhead."""
        overhead = self.timings[-1]["step"]
        while not self.real_run:
            width, step = self.timings[-1]["width"], self.timings[-1]["step"]
            if step > max(WORK_OVER_OVERHEAD * overhead, LONG_STEP):
                return
            reach = width * (4 if step < max(2 * overhead, LONG_STEP / 8) else 2)
            wider = [each for each in self._sizes if width < each <= 4 * width]
            if not wider or (chosen := nearest(wider, reach)) in self._tried:
                return
            if not self._probe(chosen):
                return

    def take(self, narrow_too: bool) -> None:
        real_is_timed = self._probe_real_within(BUILT_WHOLE)
        if real_is_timed and not narrow_too:
            return
        narrow = nearest(list(self._sizes), NARROW_WIDTH)
        if self.real_run or narrow in self._tried or not (stopwatch := self._probe(narrow)):
            return
        if self._patience and stopwatch.start_up() > SLOW_START_UP:
            real_is_timed |= self._probe_real_within(WORTH_TRYING)
        if not real_is_timed:
            self._widen()


def take_probes(
    program: Program, sizes: Mapping[int, int], patience: float, narrow_too: bool
) -> tuple[list[Timing], Record | None]:
    """Return the timings of a program's probes, and the real model's record if its run ended.

    Args:
        sizes: The number of weights at each width that can be trained here, ascending.
        patience: The most seconds for which the real model may go on, in the hope that it ends.
        narrow_too: It may be False if narrow copies will be run in any case.
    """
    probes = _Probes(program, sizes, patience)
    probes.take(narrow_too)
    return probes.timings, probes.real_run
