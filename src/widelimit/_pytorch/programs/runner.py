"""The runner that trains copies with the user's own program."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

from widelimit._copies.estimates import Caveat, Estimates
from widelimit._copies.estimator import ANY_TREND, Scale
from widelimit._copies.experiment import Price
from widelimit._copies.forecast import CopyRunner
from widelimit._copies.planner import SMALL_BUDGET
from widelimit._copies.records import Record, Run, record_of
from widelimit._copies.timer import timed
from widelimit._errors import InputError
from widelimit._pytorch.narrow.real_model import (
    element_count,
)
from widelimit._pytorch.programs.faults import caveats_of
from widelimit._pytorch.programs.profile import step_arithmetic
from widelimit._pytorch.programs.program import Program, Train, checks_of
from widelimit._pytorch.programs.reports import scale_of, watched_sizes
from widelimit._pytorch.programs.widths import Widths
from widelimit._runtime.memory import ledger
from widelimit._runtime.repeats import run_repeats
from widelimit._types import Array
from widelimit._wording import named

FIRST_WIDTH = 64  # of the first run, which shows what runs cost
BYTES_PER_WEIGHT = 40  # with its gradient, an optimiser's state, and the two states that are kept
CHECK = named("check", spelt="pytorch.forecast(..., check=2)")
# Python makes a program's copies dear, so a small budget buys few. A single forecast may therefore
# spend this share of one real run, up to the arithmetic of about four seconds, or that of a few
# runs of a middling width if those cost more, as convolutions do.
AMPLE_SHARE, AMPLE_BUDGET = 0.55, 5e11
AMPLE_RUNS, MIDDLING_WIDTH = 7, 128


def _check_other_parameters(record: Record, earlier: Sequence[Record]) -> None:
    """Refuse a layer that `train` adds to the model, if its size follows the width."""
    for other in earlier:
        known = checks_of(other)["other_shapes"]
        odd = [shape for shape in checks_of(record)["other_shapes"] if shape not in known]
        if odd and known and other.width != record.width:
            raise InputError(
                f"At width {record.width}, train steps a parameter of shape {tuple(max(odd))} that "
                "is not in the model, and whose size follows the width. A copy cannot scale it. "
                "Make every layer in build.",
                argument="train",
            )


class ProgramRunner(CopyRunner):
    """Trains copies with the user's own `build` and `train`.

    Runs are made one at a time, since PyTorch uses all the cores, unless there is a Dask cluster.
    """

    first_run: Run
    trend, scores_start, how_to_check, wide_bar = ANY_TREND, False, CHECK, 0.2

    def __init__(
        self,
        widths: Widths,
        train: Train,
        entropy: int,
        bounds: Mapping[str, tuple[float, float]],
        in_search: bool = False,
    ) -> None:
        self._in_search = in_search
        self.program, self._bounds = Program.traced(widths, train, entropy), bounds
        self.real_width, self.fixed_widths = widths.width, widths.fixed
        real_shapes = {} if widths.fixed else {widths.width: widths.real.shapes}
        free, every = ledger().free, sorted((widths.shapes | real_shapes).items())
        self.widths = [
            width
            for place, (width, shapes) in enumerate(every)
            if place < 2 or widths.fixed or BYTES_PER_WEIGHT * element_count(shapes) <= free
        ]
        self._shapes = {
            width: {name: shapes[name] for name in widths.real.sizes}
            for width, shapes in (widths.shapes | {widths.width: widths.real.shapes}).items()
        }
        first = self.widths[0] if widths.fixed else self._nearest(FIRST_WIDTH)
        self.first_run = Run(first if len(self.widths) > 3 or widths.fixed else self.widths[-1], 0)

    def _nearest(self, width: int) -> int:
        return min(self.widths, key=lambda each: abs(math.log(each / width)))

    def price(self, records: Sequence[Record]) -> Price:
        """Scale the first run's first step to each width, times the most steps of any run."""
        first, steps = records[0], max(1, *(checks_of(each)["steps"] for each in records))

        @functools.cache
        def of_one(width: int) -> float:
            layers = checks_of(first)["layers"]
            return steps * step_arithmetic(layers, self._shapes[width], width / first.width)

        return lambda runs: sum(of_one(run.width) for run in runs)

    def small_budget(self, price: Price) -> float:
        if self._in_search:
            return SMALL_BUDGET
        few_runs = AMPLE_RUNS * price([Run(self._nearest(MIDDLING_WIDTH), 0)])
        share = AMPLE_SHARE * price([Run(self.real_width, 0)])
        return max(SMALL_BUDGET, min(share, max(AMPLE_BUDGET, few_runs)))

    def trial(self) -> float:
        """Repeat the first run, to be timed. That is needed only if it diverged the first time."""
        return self.price(list(self.run([self.first_run])))([self.first_run])

    def run(self, wanted: Sequence[Run]) -> Iterator[Record]:
        found = timed(run_repeats(self.program.run, wanted, 1))
        for run, ((outcome, checks), seconds) in zip(wanted, found, strict=True):
            yield record_of(run, outcome, seconds, checks)

    def check(self, record: Record, earlier: Sequence[Record]) -> None:
        if scores := record.scores:
            known = next((each.scores for each in earlier if each.scores), scores)
            if odd := sorted(known.keys() ^ scores.keys()):
                raise InputError(
                    f"train reported {odd[0]!r} in some runs only. Give the same scores in every "
                    "run.",
                    argument="train",
                )
            if unknown := sorted(self._bounds.keys() - scores.keys()):
                raise InputError(
                    named("bounds") + f" names {unknown[0]!r}, but train reports {list(scores)}."
                )
        _check_other_parameters(record, earlier)

    def scale(self, name: str, lowest: float, highest: float) -> Scale:
        return scale_of(name, lowest, highest, self._bounds.get(name))

    def watched(self, found: Estimates) -> dict[str, Array]:
        return watched_sizes(found)

    def caveats(self, copies: Sequence[Record]) -> list[Caveat]:
        return caveats_of(copies)
