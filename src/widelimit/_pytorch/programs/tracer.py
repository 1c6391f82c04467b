"""Tracing the first steps of the user's own loop, on plain builds of small widths."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, Protocol

from torch import nn

from widelimit._pytorch.narrow.model import leave_unscaled
from widelimit._pytorch.narrow.real_model import Build, RealModel, built_without_values
from widelimit._pytorch.programs.profile import Layer, profiling
from widelimit._pytorch.programs.reports import checked_reports
from widelimit._pytorch.programs.watcher import EnoughSteps, Watcher
from widelimit._pytorch.random_state import seed_everything
from widelimit._pytorch.trace.builds import (
    built_like,
    compare,
    settled_by_two,
    spare_widths,
    trace_without_values,
)
from widelimit._pytorch.trace.recorder import ModelCall, Recorder, Trace
from widelimit._pytorch.trace.rules import Corrections
from widelimit._runtime.threads import CancelledError, OutOfTime

STEPS = 2  # that are traced. A warm-up may start at a rate of zero
MOST_STEPS = 6  # if some parameters wait for their turn, as a GAN's generator does
MOST_STEPS_TO_SCORING = 500


class UsersCode(Protocol):
    """The way to the user's two functions, which `Program` keeps."""

    @property
    def build(self) -> Build: ...

    @property
    def real(self) -> RealModel: ...

    def users_code(self, number: int) -> AbstractContextManager[int]: ...

    def training(
        self, model: nn.Module, watcher: Watcher, width: int
    ) -> AbstractContextManager[object]: ...


class _UntracedError(Exception):
    """The program fails before its first step, at too many widths."""


class _Tracer:
    def __init__(self, program: UsersCode, sound: Sequence[int]) -> None:
        self._program, self._to_scoring = program, False
        self._first_call: ModelCall | None = None
        self.layers: dict[int, dict[str, Layer]] = {}
        # The first two lie far apart, so that a number such as width // 64 differs between them.
        spare = spare_widths(sound, program.real.width)
        self._waiting = [sound[0], *sound[2:3], *sound[1:2], *spare]
        self._failure = "build fails at the widths that were tried"

    def _train(self, model: nn.Module, recorder: Recorder, watcher: Watcher) -> None:
        """Record the first steps, and if that is wanted, the scoring for the first report."""

        def enough(steps: int) -> bool:
            done = steps >= (STEPS if watcher.has_stepped_all else MOST_STEPS)
            recorder.only_scoring = done
            if done:
                watcher.on_step = lambda _: None
            return steps >= MOST_STEPS_TO_SCORING if self._to_scoring else done

        watcher.enough, watcher.on_step = enough, recorder.note_settings
        training = self._program.training(model, watcher, recorder.trace.width)
        with profiling(model, lambda: not watcher.steps) as layers:
            self.layers.setdefault(recorder.trace.width, layers)
            with suppress(EnoughSteps), recorder.recording(), training as returned:
                for _ in checked_reports(returned):
                    if recorder.only_scoring:
                        break

    def _trace(self, width: int, number: int = 0) -> Trace | None:
        """Return None if the program fails before it has taken a step."""
        # The program's warnings and errors are left for its runs to give.
        with self._program.users_code(number) as seed, warnings.catch_warnings(action="ignore"):
            model = built_like(self._program.build, width, self._program.real.shapes)
            if model is None:
                return None
            leave_unscaled(model)
            recorder, watcher = Recorder(model, width), Watcher(model, {})
            seed_everything(seed)
            try:
                self._train(model, recorder, watcher)
            except (CancelledError, OutOfTime):
                raise
            except Exception as error:  # whatever the user's code raises
                self._failure = f"{type(error).__name__}: {error}"
            if not watcher.steps:
                return None
            if call := recorder.first_call:
                self._first_call = call
                recorder.try_replay(call, training=False)
        return recorder.trace

    def _next_trace(self) -> Trace:
        while self._waiting:
            if trace := self._trace(self._waiting.pop(0)):
                return trace
        raise _UntracedError(self._failure)

    def _again(self, width: int, number: int) -> Trace:
        if trace := self._trace(width, number):
            return trace
        raise _UntracedError(self._failure)

    def _trace_real(self) -> Trace | None:
        with self._program.users_code(0):
            hollow = built_without_values(self._program.build, self._program.real.width)
            return trace_without_values(hollow, self._first_call)

    def corrections(self) -> Corrections:
        # A failure at a width that copies will have is the program's own, and needs no second try.
        first = [self._again(self._waiting.pop(0), 0), self._next_trace()]

        def compared(traces: Sequence[Trace]) -> Corrections:
            repeat = functools.partial(self._again, number=1)
            return compare(traces, self._program.real.shapes, repeat, self._trace_real)

        if found := settled_by_two(lambda: compared(first)):
            return found
        traces = [*first, self._next_trace()]
        found = compared(traces)
        if None not in found.owners:
            return found
        # What the loop computes outside the model, it may compute again for its scores.
        self._to_scoring = True
        return compared([self._again(each.width, 0) for each in traces])


class Traced(NamedTuple):
    """What copies must correct, and the layers of a plain build of this `width`."""

    corrections: Corrections = Corrections()
    width: int = 1
    layers: Mapping[str, Layer] = {}


def trace_program(program: UsersCode, sound: Sequence[int]) -> Traced:
    """`sound` are the widths at which copies can be built."""
    if not sound:
        return Traced()
    tracer = _Tracer(program, sorted(sound))
    try:
        return Traced(tracer.corrections(), min(sound), tracer.layers[min(sound)])
    except _UntracedError as error:
        return Traced(Corrections(failure=str(error)))
