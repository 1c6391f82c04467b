"""One run of the user's program, on a copy or on the real model."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple, TypedDict, cast

import numpy as np
import torch
from torch import nn

from widelimit._copies.records import Record, Run, Scores
from widelimit._errors import AccuracyWarning, DivergenceError, WidelimitError
from widelimit._pytorch.isolation.protection import protected
from widelimit._pytorch.narrow.model import narrow_copy
from widelimit._pytorch.narrow.real_model import Build, RealModel, shapes_of
from widelimit._pytorch.programs.profile import Layer, profile
from widelimit._pytorch.programs.reports import checked_reports
from widelimit._pytorch.programs.watcher import EnoughSteps, Watcher
from widelimit._pytorch.programs.widths import Widths
from widelimit._pytorch.random_state import seed_everything
from widelimit._results.adjustment import Adjustment
from widelimit._runtime.threads import CancelledError, OutOfTime, stop_if_cancelled

Train = Callable[[nn.Module], object]


class Checks(TypedDict):
    """What the record of a program's run holds beside its scores.

    Attributes:
        steps: How many optimiser steps it took.
        layers: The profile of its first batch. It is empty if that could not be repeated.
        faults: By kind, what may take a copy out of its scaling.
        other_shapes: Those of the parameters that were stepped, but are not the model's.
        yields: Whether `train` gave its reports one by one.
    """

    steps: int
    layers: dict[str, Layer]
    faults: dict[str, str]
    yields: bool
    other_shapes: list[list[int]]


def checks_of(record: Record) -> Checks:
    return cast(Checks, record.checks)


class Program(NamedTuple):
    """The user's two functions. Runs of one number get the same seeds at every width."""

    build: Build
    train: Train
    real: RealModel
    entropy: int
    adjustments: tuple[Adjustment, ...] = ()

    @classmethod
    def traced(cls, widths: Widths, train: Train, entropy: int) -> Program:
        """Make the program, with the `adjustments` that its copies need."""
        return cls(widths.build, train, widths.real, entropy)

    @contextmanager
    def _users_code(self, number: int) -> Iterator[int]:
        """Surround one call of `build` and `train`, from the seeds of a run's number.

        Every call of `train` is made inside this. It yields the seed for training.
        """
        sequence = np.random.SeedSequence(self.entropy, spawn_key=(number,))
        build_seed, train_seed = sequence.generate_state(2).tolist()
        with protected(build_seed):
            yield train_seed

    @contextmanager
    def _training(self, model: nn.Module, watcher: Watcher, width: int) -> Iterator[object]:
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

    def first_steps(
        self,
        run: Run,
        enough: Callable[[int], bool],
        after_report: Callable[[], None] = lambda: None,
    ) -> int:
        """Train one model until `enough`, which gets the count after each step, returns True.

        It stops a `train` that does not yield, too. Returns the number of steps that were taken.
        """
        with self._users_code(run.number) as train_seed:
            model, watcher = self._model(run.width, {})
            watcher.enough = enough
            seed_everything(train_seed)
            with suppress(EnoughSteps), self._training(model, watcher, run.width) as returned:
                for _ in checked_reports(returned):
                    after_report()
        return watcher.steps

    def _model(self, width: int, faults: dict[str, str]) -> tuple[nn.Module, Watcher]:
        """Build a model and its watcher, and note any layer that cannot be scaled in `faults`."""
        # Warnings are collected so that the user sees each once, and not for every run.
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", AccuracyWarning)
            model = narrow_copy(self.build, self.real, width)
        for each in warned:
            if each.category is AccuracyWarning:
                faults["layer"] = str(each.message)
            else:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        own, real = shapes_of(model), self.real.shapes
        wide = [name for name in self.real.sizes if own[name] != real[name]]
        sizes = {a for name in wide for a, b in zip(own[name], real[name], strict=True) if a != b}
        return model, Watcher(model, wide, sizes)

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
        return {name: np.array([each[name] for each in reports]) for name in reports[0]}

    def run(
        self, run: Run, most_reports: int | None = None
    ) -> tuple[Scores | DivergenceError, Checks]:
        """Build and train one model from the seeds of the run's number, and profile its layers."""
        faults: dict[str, str] = {}
        with self._users_code(run.number) as train_seed:
            build_seed = torch.initial_seed()
            model, watcher = self._model(run.width, faults)
            if torch.initial_seed() != build_seed:
                faults["seed"] = "build"
            seed_everything(train_seed)
            with self._training(model, watcher, run.width) as returned:
                scores = self._reports(returned, watcher, run.width, most_reports)
            if torch.initial_seed() != train_seed:
                faults["seed"] = "train"
            layers = {}
            try:
                layers = profile(model, watcher.calls, watcher.initial, watcher.later)
            except Warning:  # which the user's filters made an error, and is no fault of the model
                raise
            except Exception as error:  # whatever the user's forward raises, outside its own loop
                faults["unchecked"] = f"{type(error).__name__}: {error}"
        if not layers:
            faults.setdefault("unchecked", "the loop calls no module with gradients on")
        return scores, Checks(
            steps=watcher.steps,
            layers=layers,
            faults=faults | watcher.faults,
            yields=isinstance(returned, Iterator),
            other_shapes=sorted(map(list, watcher.other_shapes)),
        )
