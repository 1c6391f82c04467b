"""The time that a forecast has taken, and the limit that `seconds=` sets."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._results.cost import seconds_in_words
from widelimit._wording import named

PLANNED_SHARE = 0.8  # of the time that is left, since the speed is only known roughly

Item = TypeVar("Item")


def timed(items: Iterable[Item]) -> Iterator[tuple[Item, float]]:
    """Yield each item of a lazy iterable, with the seconds since the one before it came."""
    last = time.perf_counter()
    for item in items:
        now = time.perf_counter()
        yield item, now - last
        last = now


class Timer:
    """A stopwatch for one public call. It starts when it is made."""

    def __init__(self, seconds: float | None = None) -> None:
        self._start = time.perf_counter()
        self.limit = None if seconds is None else _checks.number(seconds, "seconds", positive=True)
        self._trial_speed: float | None = None
        self.start_up = 0.0  # seconds that were paid once, as for a device, and cause no refusal

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @property
    def deadline(self) -> float | None:
        return None if self.limit is None else self._start + self.limit

    def trial_speed(self, trial: Callable[[], float]) -> float:
        """Return the machine's arithmetic in a second. The first `trial` serves the whole call."""
        if self._trial_speed is None:
            trial()  # which pays for loading code and starting devices
            start = time.perf_counter()
            self._trial_speed = trial() / (time.perf_counter() - start)
        return self._trial_speed

    def affordable(self, seconds_for: Callable[[float], float]) -> float:
        """Return the arithmetic that fits in the time that is left."""
        if self.limit is None:
            return math.inf
        pace = seconds_for(1)  # which may take the time of a trial
        return PLANNED_SHARE * (self.limit - self.elapsed) / pace

    def require(self, seconds: float, what: str) -> None:
        """Refuse, before it starts, work that cannot be done in the time that is left."""
        if (
            self.limit is not None
            and (needed := self.elapsed + seconds) > self.limit + self.start_up
        ):
            raise self.too_short(f"{what} would take about {seconds_in_words(needed)}")

    def too_short(self, reason: str) -> InputError:
        return InputError(
            named("seconds", self.limit)
            + f" is too short: {reason}. Allow more time, or use fewer rows or epochs."
        )
