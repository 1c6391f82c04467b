"""The runner that trains copies with the user's own program."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from widelimit._copies.clock_planner import ClockPlanner, first_widths
from widelimit._copies.estimates import Caveat, Estimates
from widelimit._copies.estimator import ANY_TREND, Scale
from widelimit._copies.experiment import Batch, History, Price
from widelimit._copies.forecast import CopyRunner
from widelimit._copies.planner import Planner, Uncertainty, exactly
from widelimit._copies.records import ANY_WIDTH, Record, Run
from widelimit._copies.timer import timed
from widelimit._errors import InputError
from widelimit._pytorch.narrow.real_model import (
    element_count,
)
from widelimit._pytorch.programs.faults import caveats_of
from widelimit._pytorch.programs.outcome import WIDE_BAR, instability
from widelimit._pytorch.programs.probes import NARROW_WIDTH, nearest, take_probes
from widelimit._pytorch.programs.profile import step_arithmetic
from widelimit._pytorch.programs.program import Program, Train, checks_of
from widelimit._pytorch.programs.reports import check_bounds_named, scale_of, watched_sizes
from widelimit._pytorch.programs.run_times import RunTimes, Timing, one_off_seconds, probes_of
from widelimit._pytorch.programs.stopwatch import timed_run
from widelimit._pytorch.programs.widths import Widths
from widelimit._runtime.config import settings, using
from widelimit._runtime.memory import ledger
from widelimit._runtime.repeats import run_repeats
from widelimit._types import Array
from widelimit._wording import named

BYTES_PER_WEIGHT = 40  # with its gradient, an optimiser's state, and the two states that are kept
CHECK = named("check", spelt="pytorch.forecast(..., check=2)")
PATIENT_SHARE = 0.2  # of the time that seconds= leaves, for which a real run may go on untimed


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
    The first comes after some probes, whose timings its record keeps.

    Args:
        counts: By width, the runs to make, if the caller has listed them.
        by_clock: Whether timings choose the runs. If not, arithmetic does, and a seed then gives
            one answer on any machine.
    """

    first_run: Run
    trend, scores_start, how_to_check, wide_bar = ANY_TREND, False, CHECK, WIDE_BAR
    prices_in_seconds = True

    def __init__(
        self,
        widths: Widths,
        train: Train,
        entropy: int,
        bounds: Mapping[str, tuple[float, float]],
        counts: Mapping[int, int] | None = None,
        by_clock: bool = False,
    ) -> None:
        self._bounds, self._counts, self._by_clock = bounds, counts, by_clock
        self.untraced, self._all = Program(widths.build, train, widths.real, entropy), widths
        self.real_width, self._fixed = widths.width, widths.fixed
        self._shapes = {
            width: {name: shapes[name] for name in widths.real.sizes}
            for width, shapes in sorted(
                (widths.shapes | {widths.width: widths.real.shapes}).items()
            )
        }
        self._sizes = {width: element_count(shapes) for width, shapes in self._shapes.items()}
        free = ledger().free
        self._fitting = {
            width: size
            for place, (width, size) in enumerate(self._sizes.items())
            if place < 2 or BYTES_PER_WEIGHT * size <= free
        }
        self.widths = sorted(counts or widths.asked or self._fitting)
        if by_clock:
            first = ANY_WIDTH
        elif self._fixed:
            first = self.widths[0]
        else:
            first = nearest(self.widths, NARROW_WIDTH) if len(self.widths) > 3 else self.widths[-1]
        self.first_run = Run(first, 0)

    @functools.cached_property
    def program(self) -> Program:
        """The program with its copies' adjustments. The real model needs none, so this is late."""
        return Program.traced(self._all, self.untraced.train, self.untraced.entropy)

    def times(self, records: Sequence[Record] = (), probes: Sequence[Timing] = ()) -> RunTimes:
        return RunTimes(self._sizes, records, probes)

    def price(self, records: Sequence[Record]) -> Price:
        seconds = functools.cache(self.times(records).whole_run)
        return lambda runs: sum(seconds(run.width) for run in runs)

    def _arithmetic(self, records: Sequence[Record]) -> Price:
        """Scale the first run's first step to each width, times the most steps of any run."""
        first, steps = records[0], max(1, *(checks_of(each)["steps"] for each in records))

        @functools.cache
        def of_one(width: int) -> float:
            layers = checks_of(first)["layers"]
            return steps * step_arithmetic(layers, self._shapes[width], width / first.width)

        return lambda runs: sum(of_one(run.width) for run in runs)

    def first_widths(self, probes: Sequence[Timing]) -> list[int]:
        """Return the widths to start with, by the clock. Without timings, sizes stand in."""
        times = self.times(probes=probes)
        step = times.step if len(probes) > 1 else self._sizes.__getitem__
        return first_widths(self.widths, self.real_width, step)

    def plan(
        self,
        records: Sequence[Record],
        history: History[Uncertainty],
        rtol: float | None,
        effort: float,
    ) -> Batch | None:
        if self._counts:
            batch = exactly(self._counts, history)
            return batch and batch._replace(effort=effort)
        seconds = self.price(records)
        if self._by_clock:
            spent, first = sum(each.seconds for each in records), probes_of(records[:1])
            return ClockPlanner(
                self.widths, self.real_width, seconds, spent, self.first_widths(first)
            )(history)
        arithmetic, made = self._arithmetic(records), [each.run for each in records]
        speed = arithmetic(made) / seconds(made)
        planner = Planner(self.widths, self.real_width, arithmetic, rtol, effort, self._fixed)
        batch = planner(replace(history, affordable=speed * history.affordable))
        return batch and batch._replace(most=batch.most / speed)

    def start_up(self, first: Record) -> float:
        return one_off_seconds(first)

    def probe(self, patience: float, narrow_too: bool = True) -> tuple[list[Timing], Record | None]:
        """Time a few steps where the runs will be made. A real run that ended is returned too."""
        job = functools.partial(take_probes, self.untraced, self._fitting, patience)
        [found] = run_repeats(job, [narrow_too], 1)
        return found

    def _first_record(self) -> Record:
        began, deadline = time.perf_counter(), settings().deadline
        patience = math.inf if deadline is None else PATIENT_SHARE * max(deadline - began, 1e-9)
        probes, record = self.probe(patience if self._by_clock else 0, self._by_clock)
        if record is None:
            run = Run(self.first_widths(probes)[0], 0) if self._by_clock else self.first_run
            # The first probe paid for any start-up, which is no reason to give up.
            late = deadline and deadline + (probes[0]["start"] if probes else 0)
            with using(settings()._replace(deadline=late)):
                [record] = self._timed_runs([run])
        checks = {**record.checks, "probes": probes}
        return record._replace(seconds=time.perf_counter() - began, checks=checks)

    def _timed_runs(self, wanted: Sequence[Run]) -> Iterator[Record]:
        only_real = all(run.width == self.real_width for run in wanted)
        job = functools.partial(timed_run, self.untraced if only_real else self.program)
        for record, seconds in timed(run_repeats(job, wanted, 1)):
            yield record._replace(seconds=seconds)

    def run(self, wanted: Sequence[Run]) -> Iterator[Record]:
        if self.first_run in wanted:
            yield self._first_record()
        if others := [run for run in wanted if run != self.first_run]:
            yield from self._timed_runs(others)

    def check(self, record: Record, earlier: Sequence[Record]) -> None:
        if scores := record.scores:
            known = next((each.scores for each in earlier if each.scores), scores)
            if odd := sorted(known.keys() ^ scores.keys()):
                raise InputError(
                    f"train reported {odd[0]!r} in some runs only. Give the same scores in every "
                    "run.",
                    argument="train",
                )
            check_bounds_named(self._bounds, scores)
        _check_other_parameters(record, earlier)

    def scale(self, name: str, lowest: float, highest: float) -> Scale:
        return scale_of(name, lowest, highest, self._bounds.get(name))

    def watched(self, found: Estimates) -> dict[str, Array]:
        return watched_sizes(found)

    def caveats(self, copies: Sequence[Record]) -> list[Caveat]:
        return [*caveats_of(copies), *instability(copies, self._bounds)]
