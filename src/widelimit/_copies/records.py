"""What a run leaves behind. A list of records is the only state of a forecast or a search."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypedDict

import numpy as np

from widelimit._errors import DivergenceError
from widelimit._types import Array
from widelimit._wording import named, parts_of

Scores = dict[str, Array]  # of one run, by name, each with a value for every report
INFINITE_WIDTH = 0  # that of a run on the kernel, since JSON has no infinity
ANY_WIDTH = -1  # asks for a first run, whose width the runner chooses


class Run(NamedTuple):
    """One training of a copy. Runs of one `number` share their random draws where they can."""

    width: int
    number: int


class Failure(TypedDict):
    """Why a run has no scores: the fields of its `DivergenceError`, and its message's parts."""

    message: list[str | tuple[str, object, str]]
    argument: str | None
    lr: float | None
    step: int | None
    epoch: int | None


class Record(NamedTuple):
    """One run, as plain data. Strict JSON holds `_asdict()`, and `Record(**that)` restores it.

    Attributes:
        scores: By name, a value for each report. It is empty if there is a `failure`.
        seconds: Its part of the time on the clock, which runs that train side by side share.
        checks: What else its runner measured. Each kind of runner has its own keys.
        settings: Those of its candidate in a search.
        effort: The share of a whole forecast's budget under which it was planned. It is 0 for a
            first run that comes before any plan.
    """

    width: int
    number: int
    scores: dict[str, list[float]]
    failure: Failure | None
    seconds: float
    checks: Mapping[str, object]
    settings: Mapping[str, object] = {}
    effort: float = 1.0

    @property
    def run(self) -> Run:
        return Run(self.width, self.number)


def record_of(
    run: Run, outcome: Scores | DivergenceError, seconds: float, checks: Mapping[str, object]
) -> Record:
    if isinstance(outcome, DivergenceError):
        return Record(*run, {}, _failure_of(outcome), seconds, checks)
    return Record(*run, as_lists(outcome), None, seconds, checks)


def _failure_of(error: DivergenceError) -> Failure:
    return Failure(
        message=list(parts_of(error.args[0])),
        argument=error.argument,
        lr=error.lr,
        step=error.step,
        epoch=error.epoch,
    )


def error_of(failure: Failure) -> DivergenceError:
    """Return the error that a run ended with, whose message still knows the arguments it names."""
    message = ""
    for part in failure["message"]:
        message += part if isinstance(part, str) else named(part[0], part[1], spelt=part[2])
    return DivergenceError(
        message,
        argument=failure["argument"],
        lr=failure["lr"],
        step=failure["step"],
        epoch=failure["epoch"],
    )


def as_lists(scores: Scores) -> dict[str, list[float]]:
    return {name: values.tolist() for name, values in scores.items()}


def as_arrays(scores: Mapping[str, list[float]]) -> Scores:
    return {name: np.array(values) for name, values in scores.items()}


def usable(records: Iterable[Record]) -> list[Record]:
    """Return the records that an estimate may rest on, ordered by width and number.

    A copy can diverge where a wider network would not. So those are the records of the copies that
    are wider than any that diverged.
    """
    ordered = sorted(records, key=lambda record: record.run)
    unstable = max((record.width for record in ordered if record.failure), default=-1)
    return [record for record in ordered if record.width > unstable]


def counts_by_width(runs: Iterable[Run | Record]) -> dict[int, int]:
    """How many runs there are of each width, from the narrowest."""
    return dict(sorted(Counter(run.width for run in runs).items()))


def counts_to_show(runs: Iterable[Run | Record]) -> dict[float, int]:
    """`counts_by_width` for a user, to whom the kernel's runs have the width `inf`."""
    return {
        math.inf if width == INFINITE_WIDTH else width: count
        for width, count in counts_by_width(runs).items()
    }
