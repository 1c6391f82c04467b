"""The scores of the user's program at its real width."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widelimit._copies.digest import digest
from widelimit._copies.forecast import Forecast
from widelimit._copies.records import Run, as_arrays
from widelimit._copies.store import Store
from widelimit._copies.timer import Timer
from widelimit._errors import AccuracyWarning, DivergenceError, InputError, RegimeWarning, warn
from widelimit._pytorch.narrow.real_model import Build
from widelimit._pytorch.programs.origins import origin_of
from widelimit._pytorch.programs.outcome import early_stop, scores_from, warn_of_wide_bar
from widelimit._pytorch.programs.program import Train, checks_of
from widelimit._pytorch.programs.runner import ProgramRunner
from widelimit._pytorch.programs.widths import Widths
from widelimit._results.plan import Plan
from widelimit._results.scores import Scores
from widelimit._runtime import log
from widelimit._runtime.config import settings, using
from widelimit._runtime.threads import OutOfTime
from widelimit._types import Array
from widelimit._wording import named

TRAINED_ONCE = (
    "The real model itself was trained once, since copies would have saved no time. These are that "
    "run's scores, and the error bars are a guess at how far other seeds would differ."
)


class Options(NamedTuple):
    """The checked arguments that `forecast` and `tune` share."""

    copies: Sequence[int] | Mapping[int, int] | None
    rtol: float | None
    entropy: int
    bounds: Mapping[str, tuple[float, float]]
    timer: Timer
    store: Store | None = None


def runner_for(widths: Widths, train: Train, options: Options, in_search: bool) -> ProgramRunner:
    """The clock plans a single forecast, unless `copies` or `rtol` asks for a repeatable one."""
    counts = options.copies if isinstance(options.copies, Mapping) else None
    by_clock = not (in_search or options.copies or options.rtol)
    return ProgramRunner(widths, train, options.entropy, options.bounds, counts, by_clock)


def scores_of(forecast: Forecast, seconds: float | None = None) -> Scores:
    found, real = forecast.estimate, forecast.runner.real_width
    assert found
    cost, notes = forecast.cost(forecast.real_work, seconds), early_stop(forecast.records)
    if found.widths == [real] and cost.runs[real] == 1:
        notes.append(TRAINED_ONCE)
    elif real in found.widths:
        notes.append("The real model itself was among the runs.")
    return scores_from(found, real, cost, notes)


def plan_program(build: Build, train: Train, width: int, entropy: int) -> Plan:
    runner = ProgramRunner(Widths(build, width, None), train, entropy, {}, by_clock=True)
    probes, _ = runner.probe(patience=0)
    if not probes:  # a run shows why
        runner.untraced.run(Run(runner.widths[0], 0))
        raise InputError("train failed in its first steps once, and then worked. Try again.")
    first, times = runner.first_widths(probes), runner.times(probes=probes)
    steps = {each: times.step(each) for each in (*first, width)}
    share = sum(steps[each] for each in first) / steps[width]
    return Plan(width, dict.fromkeys(first, 1), share, steps, runner.program.adjustments)


def _real_reports(runner: ProgramRunner, count: int, timer: Timer) -> dict[str, Array]:
    log.info("The real model's first %d reports, to check the forecast", count)
    try:
        with using(settings()._replace(deadline=timer.deadline)):
            scores, _ = runner.untraced.run(Run(runner.real_width, 0), count)
    except OutOfTime:
        raise timer.too_short(
            f"the real model's first {count} reports, for check, take longer"
        ) from None
    if isinstance(scores, DivergenceError):
        raise scores
    return scores


def _compared(forecast: Forecast, scores: Scores, real: dict[str, Array]) -> dict[str, Array]:
    """Return the error bars, widened with a warning if the real run falls outside them."""
    assert forecast.estimate
    bars, worst = dict(scores.error_bar), (0.0, "")
    for name, estimate in forecast.estimate.by_name.items():
        count = min(len(real[name]), len(estimate.value))
        value, seen = estimate.value[:count], real[name][:count]
        # One run scatters about the mean that is forecast, and several reports are compared.
        allowed = np.hypot(estimate.error_bar, 3 * estimate.deviation)[:count]
        gaps = np.where(np.abs(seen - value) > allowed, np.abs(seen - value), 0)
        shares = gaps / (np.maximum(np.abs(value), np.abs(seen)) + 1e-300)
        if shares.any():
            widened = np.hypot(bars[name], shares.max() * np.abs(estimate.value))
            widened[:count] = np.maximum(widened[:count], gaps)
            bars[name], place = widened, int(shares.argmax())
            text = (
                f"At report {place + 1} the real model has {name}={seen[place]:.3g}, "
                f"but the forecast is {value[place]:.3g}"
            )
            worst = max(worst, (float(shares.max()), text))
    if worst[0]:
        warn(
            AccuracyWarning,
            f"{worst[1]}. The error bars are widened to match, but trust it less.",
            "check",
        )
    return bars


def forecast_program(
    build: Build, train: Train, width: int, check: int | None, options: Options
) -> Scores:
    code = digest(build, train) if options.store else ""
    runner = runner_for(Widths(build, width, options.copies), train, options, in_search=False)
    forecast, real = Forecast(runner, options.timer), {}
    if options.store:
        options.store.check_program([origin := origin_of(runner, code, {})])
        forecast.keep_in(options.store, origin)
    if check:
        forecast.start()
        if not checks_of(forecast.records[0])["yields"]:
            raise InputError(
                named("check") + " stops the real model early, so it needs a train that yields its "
                "reports. Write yield in place of collecting them, or leave check out."
            )
        if (first := forecast.records[0]).width == width:
            real = {name: values[:check] for name, values in as_arrays(first.scores).items()}
        else:
            real = _real_reports(runner, check, options.timer)
    found = forecast.improve(options.rtol)
    scores = scores_of(forecast, options.timer.elapsed)
    if not forecast.warn_of_weaknesses(options.rtol) and width not in found.widths:
        warn_of_wide_bar(found, "check with " + runner.how_to_check)
    for note in early_stop(forecast.records):
        warn(RegimeWarning, note, "train")
    return (
        replace(scores, real=real, error_bar=_compared(forecast, scores, real)) if real else scores
    )
