"""The time that a forecast has taken, its speed, and the limit that `seconds=` sets."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._results.cost import seconds_in_words
from widelimit._wording import named

PLANNED_SHARE = 0.8  # of the time that is left, since the speed is only known roughly


class Timer:
    """A stopwatch that also estimates how long further work will take.

    It starts when it is made. Work is measured in the units of the runner's `cost`.
    """

    def __init__(self, seconds: Any = None) -> None:
        self._start = time.perf_counter()
        self.limit = None if seconds is None else _checks.number(seconds, "seconds", positive=True)
        self._work = self._busy = 0.0
        self._trial_speed: float | None = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @property
    def deadline(self) -> float | None:
        return None if self.limit is None else self._start + self.limit

    @property
    def knows_speed(self) -> bool:
        return bool(self._work or self._trial_speed)

    def record(self, work: float, seconds: float) -> None:
        self._work += work
        self._busy += seconds

    def try_out(self, trial: Callable[[], float]) -> None:
        """Measure the speed by timing `trial`, which returns its work, unless one is known."""
        if self.knows_speed:
            return
        for _ in range(2):  # the first pays for loading code and starting devices
            start = time.perf_counter()
            self._trial_speed = trial() / (time.perf_counter() - start)

    def seconds_for(self, work: float) -> float:
        speed = self._work / self._busy if self._work else self._trial_speed
        assert speed, "nothing has been timed yet"
        return work / speed

    def affordable(self) -> float:
        """The work that fits in the time that is left."""
        if self.limit is None:
            return math.inf
        return PLANNED_SHARE * (self.limit - self.elapsed) / self.seconds_for(1)

    def require(self, work: float, what: str) -> None:
        """Refuse, before it starts, work that cannot be done in the time that is left."""
        if (
            self.limit is not None
            and (needed := self.elapsed + self.seconds_for(work)) > self.limit
        ):
            raise self.too_short(f"{what} would take about {seconds_in_words(needed)}")

    def too_short(self, reason: str) -> InputError:
        return InputError(
            named("seconds", self.limit)
            + f" is too short: {reason}. Allow more time, or use fewer rows or epochs."
        )
