"""One run of the user's program, on a copy or on the real model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple, TypedDict, cast

import numpy as np
from torch import nn

from widelimit._copies.records import Record, Run, Scores
from widelimit._errors import DivergenceError, InputError, WidelimitError
from widelimit._pytorch.isolation.losses import first_and_last_loss
from widelimit._pytorch.isolation.protection import protected
from widelimit._pytorch.narrow.draws import IndependentDraws
from widelimit._pytorch.narrow.model import leave_unscaled, make_copy
from widelimit._pytorch.narrow.parting import check_pairs, checksum
from widelimit._pytorch.narrow.real_model import Build, RealModel, built
from widelimit._pytorch.programs.directions import blow_up
from widelimit._pytorch.programs.profile import Layer, widened
from widelimit._pytorch.programs.reports import checked_reports
from widelimit._pytorch.programs.tracer import Traced, trace_program
from widelimit._pytorch.programs.watcher import Watcher
from widelimit._pytorch.programs.widths import Widths
from widelimit._pytorch.random_state import seed_everything
from widelimit._pytorch.trace.corrector import correcting_a_run
from widelimit._pytorch.trace.rules import Corrections
from widelimit._results.adjustment import Adjustment
from widelimit._runtime.threads import CancelledError, OutOfTime, stop_if_cancelled

Train = Callable[[nn.Module], object]


class Checks(TypedDict):
    """What the record of a program's run holds beside its scores.

    Attributes:
        steps: How many optimiser steps it took.
        layers: What each module gives in one step, as the trace showed.
        other_shapes: Those of the parameters that were stepped, but are not the model's.
        yields: Whether `train` gave its reports one by one.
        erosion: The share of its initial weights that a penalty wore away.
    """

    steps: int
    layers: dict[str, Layer]
    yields: bool
    other_shapes: list[list[int]]
    erosion: float


def checks_of(record: Record) -> Checks:
    return cast(Checks, record.checks)


class Program(NamedTuple):
    """The user's two functions. Runs of one number get the same seeds at every width."""

    build: Build
    train: Train
    real: RealModel
    entropy: int
    trace: Traced = Traced()

    @classmethod
    def traced(cls, widths: Widths, train: Train, entropy: int) -> Program:
        """Make the program, with the `adjustments` that its copies need."""
        plain = cls(widths.build, train, widths.real, entropy)
        return plain._replace(trace=trace_program(plain, widths.for_tracing))

    @property
    def adjustments(self) -> tuple[Adjustment, ...]:
        return self.trace.corrections.adjustments

    @contextmanager
    def users_code(self, number: int) -> Iterator[int]:
        """Surround one call of `build` and `train`, from the seeds of a run's number.

        Every call of `train` is made inside this. It yields the seed for training.
        """
        sequence = np.random.SeedSequence(self.entropy, spawn_key=(number,))
        build_seed, train_seed = sequence.generate_state(2).tolist()
        with protected(build_seed):
            yield train_seed

    @contextmanager
    def training(self, model: nn.Module, watcher: Watcher, width: int) -> Iterator[object]:
        """Call `train` under the watcher, and yield what it returns."""
        try:
            with watcher, ExitStack() as cleanup:
                returned = self.train(model)
                if hasattr(returned, "close"):  # a generator that is left early
                    cleanup.enter_context(closing(returned))
                yield returned
        except (WidelimitError, CancelledError, OutOfTime):
            raise
        except Exception as error:
            error.add_note(f"widelimit: this came in train, on a model of width {width}.")
            raise

    @contextmanager
    def _model(self, run: Run) -> Iterator[tuple[nn.Module, Watcher]]:
        """Yield a run's model and its watcher, with its corrections on and its seeds set."""
        found, widths = self.trace.corrections, (run.width, self.real.width)
        with self.users_code(run.number) as train_seed, ExitStack() as correcting:
            with IndependentDraws():
                model = built(self.build, run.width)
            pair_check = None
            if run.width == self.real.width:
                leave_unscaled(model)
                found = Corrections()
            else:
                axes = make_copy(model, run.width, self.real, found.summed)
                correcting.enter_context(correcting_a_run(model, found, axes, widths))
                pair_check = correcting.enter_context(check_pairs(model, axes, checksum(model)))
            factors = {
                parameter: {name: growth.ratio(*widths) for name, growth in settings.items()}
                for parameter, settings in found.settings.items()
            }
            seed_everything(train_seed)
            watcher = Watcher(model, factors)
            if pair_check:
                watcher.on_step = lambda _: pair_check.remove()
            yield model, watcher

    def _reports(
        self, returned: object, watcher: Watcher, width: int, most: int | None
    ) -> Scores | DivergenceError:
        """Collect up to `most` reports as arrays, or return an error if a score is not finite."""
        reports: list[dict[str, float]] = []
        for report in itertools.islice(checked_reports(returned), most):
            stop_if_cancelled()
            if lost := [name for name, value in report.items() if not math.isfinite(value)]:
                return DivergenceError(
                    f"Training diverged: at width {width}, report {len(reports) + 1} has "
                    f"{lost[0]}={report[lost[0]]}. Try a lower rate, or leave that score out "
                    "if it is only for your own records.",
                    argument="train",
                    step=watcher.steps,
                    epoch=len(reports) + 1,
                )
            watcher.after_report()
            reports.append(report)
        if most is None:
            watcher.check_stepped()
        if error := blow_up(reports, width, first_and_last_loss()):
            return error
        return {name: np.array([each[name] for each in reports]) for name in reports[0]}

    def run(
        self, run: Run, most_reports: int | None = None
    ) -> tuple[Scores | DivergenceError, Checks]:
        """Build and train one model from the seeds of the run's number."""
        with (
            self._model(run) as (model, watcher),
            self.training(model, watcher, run.width) as given,
        ):
            scores = self._reports(given, watcher, run.width, most_reports)
        if self.trace.corrections.failure and run.width != self.real.width:
            raise InputError(
                "The program trains a copy, but could not be traced on plain builds of three small "
                f"widths ({self.trace.corrections.failure}). Let build and train accept those.",
                argument="train",
            )
        return scores, Checks(
            steps=watcher.steps,
            layers=widened(self.trace.layers, run.width / self.trace.width),
            yields=isinstance(given, Iterator),
            other_shapes=sorted(map(list, watcher.other_shapes)),
            erosion=watcher.erosion.share(),
        )
