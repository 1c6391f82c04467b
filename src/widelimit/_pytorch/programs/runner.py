"""The runner that trains copies with the user's own program."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from widelimit._copies.estimates import Caveat, Estimates, one_score
from widelimit._copies.estimator import Scale
from widelimit._copies.experiment import Price
from widelimit._copies.forecast import CopyRunner
from widelimit._copies.planner import SMALL_BUDGET
from widelimit._copies.records import Record, Run, record_of
from widelimit._copies.timer import timed
from widelimit._errors import InputError
from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.model import check_copy
from widelimit._pytorch.narrow.real_model import (
    Build,
    RealModel,
    WidthRejectedError,
    built,
    element_count,
    measure_real_model,
    shapes_of,
    shapes_without_values,
)
from widelimit._pytorch.programs.profile import first_fault, step_arithmetic
from widelimit._pytorch.programs.program import Checks, Program, Train
from widelimit._pytorch.programs.reports import is_loss, scale_of, watched_sizes
from widelimit._pytorch.random_state import own_random_state
from widelimit._runtime import log
from widelimit._runtime.memory import ledger
from widelimit._runtime.repeats import run_repeats
from widelimit._types import Array
from widelimit._wording import named

COPY_WIDTHS = 32, 64, 128, 256, 512, 1024, 2048
FIRST_WIDTH = 64  # of the first run, which shows what runs cost
BUILT_TO_TRY = 256  # wider copies are tried on the `meta` device, where `build` allows that
BYTES_PER_WEIGHT = 40  # with its gradient, an optimiser's state, and the two states that are kept
CHECK = named("check", spelt="pytorch.forecast(..., check=2)")
# Python makes a program's copies dear, so a small budget buys few. A single forecast may therefore
# spend this share of one real run, up to the arithmetic of about four seconds, or that of a few
# runs of a middling width if those cost more, as convolutions do.
AMPLE_SHARE, AMPLE_BUDGET = 0.55, 5e11
AMPLE_RUNS, MIDDLING_WIDTH = 7, 128
WRONG_SCALING = 0.3  # the share of a score that the error bar allows for a copy that scales wrongly
# By kind of fault: the share of a score that the error bar allows, and the warning.
FAULTS = {
    "layer": (0.15, "{}"),
    "dropout": (
        0.1,
        "The model calls {}, whose masks a copy cannot share between its pairs of units, so copies "
        "are noisier than the real model. Use nn.Dropout in its place.",
    ),
    "penalty": (
        0.2,
        "The loss has a penalty on the weights, such as {!r}, which weighs differently in a narrow "
        "copy. Use the optimiser's weight_decay in its place.",
    ),
    "by hand": (
        0.15,
        "train changes {!r} outside optimizer.step(), where a copy's weights have other units than "
        "the real model's. Move that into an optimiser.",
    ),
    "seed": (
        0.05,
        "{} sets its own seed, so all the runs share some luck, and their scatter says too little. "
        "Leave that seed out, and give widelimit's seed= in its place.",
    ),
    "constant": (
        0.0,
        "{!r} is the same in every run, so it does not come from the model that train was given. "
        "Look for a global model, or a list of reports that is kept between calls.",
    ),
    "unchecked": (
        0.1,
        "The copies' layers could not be checked, since their first batch could not be repeated "
        "({}). Compare with the real model's first reports, by check=2.",
    ),
}


class Widths:
    """The widths at which one `build` gives sound copies, and their parameters' shapes."""

    def __init__(self, build: Build, width: int, asked: Sequence[int] | None) -> None:
        self.build, self.width, self.fixed = build, width, asked is not None
        self.shapes: dict[int, dict[str, Shape]] = {}
        self._real: RealModel | None = None
        halves = [width >> k for k in range(1, width.bit_length()) if width % (2 << k) == 0]
        usual = [each for each in COPY_WIDTHS if each < width]
        spare = [each for each in halves[::-1] if COPY_WIDTHS[0] <= each <= COPY_WIDTHS[-1]]
        with own_random_state(0):
            refusal = self._try(asked or usual)
            if refusal and asked:
                raise refusal
            if refusal and len(self.shapes) < 3:  # as with 12 heads, which divide no power of two
                self._try([each for each in spare if each not in usual])
        if refusal and len(self.shapes) < 2:
            raise InputError(
                f"{refusal} List at least two in " + named("copies") + ".", argument="build"
            ) from refusal.__cause__
        self.real = self._real or measure_real_model(build, width, width)

    def _try(self, widths: Sequence[int]) -> WidthRejectedError | None:
        """Record the widths that give sound copies, and return the last rejection, if any."""
        refusal = None
        for width in widths:
            try:
                self.shapes[width] = self._shapes_at(width)
            except WidthRejectedError as error:
                log.info("No copy of width %d: %s", width, error)
                refusal = error
        return refusal

    def _shapes_at(self, width: int) -> dict[str, Shape]:
        if (
            width > BUILT_TO_TRY
            and self._real
            and (shapes := shapes_without_values(self.build, width))
        ):
            return shapes
        copy = built(self.build, width)
        try:
            self._real = self._real or measure_real_model(self.build, self.width, width)
        except WidthRejectedError as error:  # trying another copy would not help
            raise InputError(*error.args, argument="build") from error.__cause__
        check_copy(copy, width, self._real)
        return shapes_of(copy)


def checks_of(record: Record) -> Checks:
    return cast(Checks, record.checks)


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


def _constant_loss(records: Sequence[Record]) -> str | None:
    """The name of a loss that is the same in all these runs, as no trained model's is."""
    names = list(records[0].scores) if len(records) > 1 else []
    for name in names if len(names) == 1 else filter(is_loss, names):
        if len({each.tobytes() for each in one_score(records, name).values()}) == 1:
            return name
    return None


class ProgramRunner(CopyRunner):
    """Trains copies with the user's own `build` and `train`.

    Runs are made one at a time, since PyTorch uses all the cores, unless there is a Dask cluster.
    """

    first_run: Run
    scores_start, how_to_check, wide_bar = False, CHECK, 0.2

    def __init__(
        self,
        widths: Widths,
        train: Train,
        entropy: int,
        bounds: Mapping[str, tuple[float, float]],
        in_search: bool = False,
    ) -> None:
        self._in_search = in_search
        self.program, self._bounds = Program(widths.build, train, widths.real, entropy), bounds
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
        faults: dict[str, str] = {}
        profiles = defaultdict(list)
        for record in copies:
            faults |= checks_of(record)["faults"]
            if layers := checks_of(record)["layers"]:
                profiles[record.width].append(layers)
        if name := _constant_loss(copies):
            faults["constant"] = name
        found = [
            Caveat(FAULTS[kind][0], FAULTS[kind][1].format(name), "train", always_told=True)
            for kind, name in faults.items()
        ]
        if fault := first_fault(profiles):
            warning = (
                f"{fault}, but it should not depend on the width, so the forecast may be far off. "
                "Look just before that layer for a constant that depends on the width, such as √d, "
                "or for a bare matrix or a tied one that is not in an nn.Linear."
            )
            found.append(Caveat(WRONG_SCALING, warning, "build"))
        return found
