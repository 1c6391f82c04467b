"""The planner for forecasts whose copies are fixed, so that only their number is to be chosen."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from widelimit._copies.experiment import Batch, Run, counts_by_width
from widelimit._errors import AccuracyWarning, warn

DEFAULT_RTOL = 0.025
FIRST_ROUNDS = 16


class HasStandardError(Protocol):
    @property
    def relative_stderr(self) -> float:
        """The standard error of the loss, as a share of the loss."""


@dataclass(frozen=True)
class RepeatUntil:
    """Add rounds of runs until the standard error is within `rtol`.

    Attributes:
        per_round: How many runs of each width make one round.
        most_rounds: At which to give up.
        multiple: Rounds are added in multiples of this.
    """

    rtol: float
    per_round: Mapping[int, int]
    most_rounds: int
    multiple: int = 2

    def _rounds(self, done: Collection[Run]) -> int:
        return len(done) // sum(self.per_round.values())

    def __call__(self, done: Collection[Run], estimate: HasStandardError | None) -> Batch | None:
        rounds, wanted, reason = self._rounds(done), FIRST_ROUNDS, "for a first estimate"
        if estimate is not None:
            reached = estimate.relative_stderr
            if reached <= self.rtol or rounds >= self.most_rounds:
                return None
            # The standard error falls as 1/√rounds. It is known roughly, so never more than double.
            needed = math.ceil(rounds * (reached / self.rtol) ** 2 / self.multiple) + 1
            wanted = min(self.most_rounds, 2 * rounds, self.multiple * needed)
            reason = f"since the standard error is {reached:.1%}, and {self.rtol:.1%} is wanted"
        made = counts_by_width(done)
        runs = [
            Run(width, number)
            for width, count in self.per_round.items()
            for number in range(made.get(width, 0), wanted * count)
        ]
        return Batch(runs, reason)

    def warn_if_short(self, done: Collection[Run], estimate: HasStandardError) -> None:
        if estimate.relative_stderr > self.rtol:
            warn(
                AccuracyWarning,
                f"After {self._rounds(done)} runs the standard error is "
                f"{estimate.relative_stderr:.2g} of the loss, above rtol={self.rtol:g}. "
                "Raise rtol.",
                "rtol",
            )
