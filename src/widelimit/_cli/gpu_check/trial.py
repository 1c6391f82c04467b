"""Running one check on both back ends, and judging it."""

from __future__ import annotations

import math
import time
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np

from widelimit._cli.gpu_check.checks import Check
from widelimit._cli.gpu_check.problems import SMALL, Answers, Size
from widelimit._runtime.config import config
from widelimit._runtime.notices import without_notices

PASSED, FAILED, SKIPPED, NOT_RUN = "passed", "FAILED", "skipped", "not run"
FRAMES = 6  # from the end of a traceback


@dataclass
class Outcome:
    """What a check found. `seconds` has those of "CPU", "GPU first" and "GPU" that ended."""

    check: Check
    status: str
    difference: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def end_of_traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error, limit=-FRAMES)).strip()


def difference(found: object, expected: object) -> float:
    """The largest difference as a share of the largest expected value. A NaN gives inf."""
    ours, theirs = np.asarray(found), np.asarray(expected)
    if ours.shape != theirs.shape or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return math.inf
    return float(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))


def _compute(check: Check, size: Size, backend: str) -> Answers:
    with config(backend=backend, progress=False):
        return check.compute(size)


def _judge(outcome: Outcome, run: str, found: Answers, expected: Answers) -> None:
    for name, values in expected.items():
        share = difference(found[name], values)
        outcome.difference = max(share, outcome.difference or 0)
        if share > outcome.check.tolerance:
            outcome.status = FAILED
            sides = {"GPU": np.asarray(found[name]), "CPU": np.asarray(values)}
            shown = (
                f"\n  {side} {each.shape}: from {each.min():.9g} to {each.max():.9g}"
                for side, each in sides.items()
            )
            outcome.notes.append(f"{run}: {name} differs by {share:.1e}" + "".join(shown))


def run_check(check: Check, size: Size) -> Outcome:
    """Run it once on the CPU and twice on the GPU, where the first run also compiles and loads.

    Answers come back to the host, so a run's time includes all the device's work.
    """
    outcome, run, told = Outcome(check, PASSED), "Starting", set()

    def note(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        text = f"{category.__name__}: {message}"
        if (key := (run[:3], text)) not in told:  # once for each back end
            told.add(key)
            stack = "".join(traceback.format_stack(limit=FRAMES)[:-1])
            outcome.notes.append(f"{run}: {text}\n{stack}".strip())

    def timed(backend: str) -> Answers:
        start = time.perf_counter()
        answers = _compute(check, size, backend)
        outcome.seconds[run] = time.perf_counter() - start
        return answers

    try:
        with warnings.catch_warnings(action="always"), without_notices():
            warnings.showwarning = note
            if check.obstacle and (reason := check.obstacle()):
                return Outcome(check, SKIPPED, notes=[reason, *outcome.notes])
            run = "CPU"
            with warnings.catch_warnings(action="ignore"):
                _compute(check, SMALL, "cpu")  # which keeps imports and Numba out of the timings
            expected = timed("cpu")
            for run in "GPU first", "GPU":
                _judge(outcome, run, timed("gpu"), expected)
    except Exception as error:
        outcome.status = FAILED
        outcome.notes.append(f"{run}: {type(error).__name__}\n{end_of_traceback(error)}")
    return outcome
