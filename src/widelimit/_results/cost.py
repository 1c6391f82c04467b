"""What a result cost."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from widelimit._stored import Stored


def runs_in_words(counts: Mapping[Any, int]) -> str:
    """
    >>> runs_in_words({64: 3, 128: 1})
    '3 of width 64, 1 of width 128'
    """
    return ", ".join(f"{count} of width {width}" for width, count in counts.items())


def seconds_in_words(seconds: float) -> str:
    """
    >>> seconds_in_words(0.0312), seconds_in_words(400)
    ('0.031 s', '6.7 minutes')
    """
    for unit, size in ("hours", 3600), ("minutes", 60):
        if seconds >= 1.6 * size:
            return f"{float(f'{seconds / size:.2g}'):g} {unit}"
    return f"{seconds:.2g} s"


@dataclass(frozen=True)
class Cost(Stored):
    """The time that a result took, beside that of one real run.

    Attributes:
        seconds: The time taken.
        runs: How many runs were made of each width. The kernel's runs have the width `inf`.
        real_seconds: An estimate for one run of the real network. A PyTorch program's is from
            timed steps, and a recipe's from its arithmetic. It is `inf` for an infinitely wide
            network, and for runs that were made elsewhere.

    >>> print(wl.Cost(1.52, {64: 3, 128: 1}, 45.0))
    1.5 s, where one real run would take about 45 s (runs: 3 of width 64, 1 of width 128)
    """

    seconds: float
    runs: dict[Any, int]
    real_seconds: float

    def __str__(self) -> str:
        text = seconds_in_words(self.seconds)
        if math.isfinite(self.real_seconds):
            text += f", where one real run would take about {seconds_in_words(self.real_seconds)}"
        return f"{text} (runs: {runs_in_words(self.runs)})"

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON, whose keys are text."""
        real = self.real_seconds if math.isfinite(self.real_seconds) else "inf"
        runs = {str(width): count for width, count in self.runs.items()}
        return {"seconds": self.seconds, "runs": runs, "real_seconds": real}


def total_cost(costs: Sequence[Cost]) -> Cost:
    """Of several results together, beside one real run for each of them."""
    widths = sorted({width for each in costs for width in each.runs})
    return Cost(
        sum(each.seconds for each in costs),
        {width: sum(each.runs.get(width, 0) for each in costs) for width in widths},
        sum(each.real_seconds for each in costs),
    )
