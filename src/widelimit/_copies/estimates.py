"""Every score at the real width, from the records of copies. It needs no runner."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from widelimit._copies.estimator import Estimate, Scale, Trend, extrapolate
from widelimit._copies.planner import Uncertainty
from widelimit._copies.records import Record, Run, counts_by_width
from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named

SMALL_SCORE = 0.05  # of its largest value: a score that may reach zero is known no more finely
RATE_UNIT = 0.4  # where only rates are scored, one point weighs as much as 2.5% of a loss


class Caveat(NamedTuple):
    """A known fault of the copies. The error bar allows this share of each score for it."""

    allowance: float
    warning: str
    argument: str
    always_told: bool = False  # or else only if the allowance is notable


def check_reported(name: str, reported: Collection[str]) -> None:
    if name not in reported:
        likeliest = max(reported, key=lambda each: ("loss" in each, "val" in each))
        raise InputError(
            named("score", name) + f" is not among those reported, {list(reported)}. Name one, as "
            "in " + named("score", likeliest) + "."
        )


class BestOf(NamedTuple):
    """The score whose best report ranks a candidate. `sign` is 1 if low is good, and −1 if high."""

    name: str
    sign: int


class Estimates(NamedTuple):
    """All the scores at the real width.

    Attributes:
        rates: The names of the scores that lie in a finite range.
        widths: Those of the runs that they rest on.
        trained: The reports that come after some training.
    """

    by_name: dict[str, Estimate]
    rates: Collection[str]
    widths: Sequence[int]
    caveats: Sequence[Caveat]
    trained: slice

    def of(self, name: str) -> Estimate:
        check_reported(name, self.by_name)
        return self.by_name[name]

    def size(self, name: str, may_vanish: bool = False) -> Array:
        """Return what a score's errors are divided by at each report, to make them relative."""
        value = self.of(name).value
        size = np.abs(value) + 1e-300
        if name in self.rates:
            return np.asarray(np.maximum(size, RATE_UNIT))
        floor = SMALL_SCORE * size.max() if may_vanish or value.min() <= 0 else 0
        return np.asarray(np.maximum(size, floor))

    def best_report(self, best_of: BestOf) -> int:
        return int(np.argmin(best_of.sign * self.of(best_of.name).value))

    def uncertainty(self, sizes: Mapping[str, Array], reports: slice) -> Uncertainty:
        """Summarise these scores' relative errors, as root mean squares over the reports.

        It describes the score with the largest standard error, but takes the largest bend of any.
        """
        each = []
        for name, size in sizes.items():
            own = self.by_name[name]
            stderr, deviation, bend = (
                math.sqrt(np.square(errors / size)[reports].mean())
                for errors in (own.stderr, own.deviation, own.bend)
            )
            each.append(Uncertainty(stderr, deviation, bend, own.own_share))
        return max(each)._replace(bend=max(own.bend for own in each))


def one_score(records: Sequence[Record], name: str) -> dict[Run, Array]:
    """Return a score of each run, up to the last report that all of them reached."""
    reports = min(len(each.scores[name]) for each in records)
    return {each.run: np.array(each.scores[name][:reports]) for each in records}


def _joined(start: Estimate, rest: Estimate) -> Estimate:
    arrays = (np.concatenate(pair) for pair in zip(start[:-1], rest[:-1], strict=True))
    return Estimate._make([*arrays, rest.own_share])


def estimate_scores(
    records: Sequence[Record],
    real_width: int,
    trend: Trend,
    scale_of: Callable[[str, float, float], Scale],
    caveats: Sequence[Caveat] = (),
    scores_start: bool = False,
) -> Estimates | None:
    """Extrapolate every score to the real width, or return None if the runs are too few.

    Args:
        scale_of: Takes a score's name, and the lowest and highest values that were seen.
        scores_start: Whether the first report is from before training.
    """
    counts = counts_by_width(records)
    if len(counts) < 2 and real_width not in counts:
        return None
    if real_width in counts and max(counts.values()) == 1:  # lone copies add nothing to a real run
        records, counts = [each for each in records if each.width == real_width], {real_width: 1}
    allowance = math.hypot(*(each.allowance for each in caveats))
    trained = slice(1 if scores_start else 0, None)
    by_name, rates = {}, []
    for name in records[0].scores:
        scores = one_score(records, name)
        table = np.array(list(scores.values()))
        if len(counts) > 1 and (table == table[0]).all():
            # A value that is the same in every run, such as the epoch, needs no extrapolation.
            zeros = np.zeros_like(table[0])
            by_name[name] = Estimate(table[0], zeros, zeros, zeros, zeros, 1.0)
            continue
        scale = scale_of(name, float(table.min()), float(table.max()))
        if math.isfinite(scale.high - scale.low):
            rates.append(name)
        later = {run: each[trained] for run, each in scores.items()}
        by_name[name] = extrapolate(later, real_width, scale, trend, allowance)
        if scores_start:  # that report is extrapolated alone, so that smoothing leaves it out
            first = {run: each[:1] for run, each in scores.items()}
            by_name[name] = _joined(extrapolate(first, real_width, scale, trend), by_name[name])
    return Estimates(by_name, rates, list(counts), [] if real_width in counts else caveats, trained)
