"""The planner for forecasts whose copies are fixed, so that only their number is to be chosen."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from widelimit._copies.experiment import Batch, History
from widelimit._copies.records import Run
from widelimit._errors import AccuracyWarning, warn

DEFAULT_RTOL = 0.025
FIRST_ROUNDS, FEWEST_ROUNDS = 16, 4  # for a first estimate; a time limit may cut it to the fewest


class HasStandardError(Protocol):
    @property
    def relative_stderr(self) -> float:
        """The standard error of the loss, as a share of the loss."""


Estimate = TypeVar("Estimate", bound=HasStandardError)


@dataclass(frozen=True)
class RepeatUntil:
    """Add rounds of runs until the standard error is within `rtol`.

    Attributes:
        per_round: How many runs of each width make one round.
        round_cost: The arithmetic of one round.
        most_rounds: At which to give up.
        multiple: Rounds are added in multiples of this.
    """

    rtol: float
    per_round: Mapping[int, int]
    round_cost: float
    most_rounds: int
    multiple: int = 2

    def _rounds(self, done: Collection[Run]) -> int:
        return len(done) // sum(self.per_round.values())

    def __call__(self, history: History[Estimate]) -> Batch | None:
        rounds = self._rounds(history.done)
        affordable = int(min(history.affordable / self.round_cost, self.most_rounds))
        affordable -= affordable % self.multiple
        if history.estimate is None:
            needed = wanted = max(FEWEST_ROUNDS, min(FIRST_ROUNDS, affordable))
            reason = "for a first estimate"
        else:
            reached = history.estimate.relative_stderr
            # The standard error falls as 1/√rounds. It is known roughly, so never more than double.
            multiples = math.ceil(rounds * (reached / self.rtol) ** 2 / self.multiple) + 1
            needed = min(self.multiple * multiples, self.most_rounds, rounds + affordable)
            wanted = min(needed, 2 * rounds)
            if reached <= self.rtol or wanted <= rounds:
                return None
            reason = f"since the standard error is {reached:.1%}, and {self.rtol:.1%} is wanted"
        done = set(history.done)
        runs = [
            Run(width, number)
            for width, count in self.per_round.items()
            for number in range(wanted * count)
            if Run(width, number) not in done
        ]
        return Batch(runs, reason, needed * self.round_cost)

    def warn_if_short(self, history: History[Estimate]) -> None:
        """Warn if the most rounds allowed were made without reaching `rtol`.

        Stopping at a time limit draws no warning, since the error bar already shows the effect.
        """
        estimate, rounds = history.estimate, self._rounds(history.done)
        if estimate and estimate.relative_stderr > self.rtol and rounds >= self.most_rounds:
            warn(
                AccuracyWarning,
                f"After {rounds} runs the standard error is "
                f"{estimate.relative_stderr:.2g} of the loss, above rtol={self.rtol:g}. "
                "Raise rtol.",
                "rtol",
            )
