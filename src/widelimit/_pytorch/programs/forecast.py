"""The scores of the user's program at its real width."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widelimit._copies.forecast import Forecast
from widelimit._copies.records import Run
from widelimit._copies.timer import Timer
from widelimit._errors import AccuracyWarning, DivergenceError, InputError, RegimeWarning, warn
from widelimit._pytorch.narrow.real_model import Build
from widelimit._pytorch.programs.program import Train, checks_of
from widelimit._pytorch.programs.runner import ProgramRunner
from widelimit._pytorch.programs.widths import Widths
from widelimit._results.scores import Scores
from widelimit._runtime import log
from widelimit._runtime.config import settings, using
from widelimit._runtime.threads import OutOfTime
from widelimit._types import Array
from widelimit._wording import named


class Options(NamedTuple):
    """The checked arguments that `forecast` and `tune` share."""

    copies: Sequence[int] | None
    rtol: float | None
    entropy: int
    bounds: Mapping[str, tuple[float, float]]
    timer: Timer


def _warn_of_wide_bar(forecast: Forecast, scores: Scores) -> None:
    """Warn of the report at which the loss is least certain, if its error bar is wide."""
    assert forecast.estimate
    sizes = forecast.runner.watched(forecast.estimate)
    by_name = {name: scores.error_bar[name] / size for name, size in sizes.items()}
    name, shares = max(by_name.items(), key=lambda item: item[1].max())
    if shares.max() > forecast.runner.wide_bar:
        warn(
            AccuracyWarning,
            f"At report {shares.argmax() + 1}, {name} may be {shares.max():.0%} off, since the "
            "copies still change with their width there, or their runs scatter. Heed error_bar, "
            "or check with " + forecast.runner.how_to_check + ".",
            "check",
        )


def _early_stop(forecast: Forecast) -> str | None:
    """Return a note if some runs made fewer reports than others."""
    lengths = [len(values) for each in forecast.records for values in each.scores.values()]
    if min(lengths) == max(lengths):
        return None
    return (
        f"The runs stopped after {min(lengths)} to {max(lengths)} reports, so the forecast ends "
        "with the shortest."
    )


def scores_of(forecast: Forecast, seconds: float | None = None) -> Scores:
    assert forecast.estimate
    found, notes = forecast.estimate.by_name, []
    if note := _early_stop(forecast):
        notes.append(note)
    if forecast.runner.real_width in forecast.estimate.widths:
        notes.append("The real model itself was among the runs, since that fitted the budget.")
    return Scores(
        {name: each.value for name, each in found.items()},
        {name: each.error_bar for name, each in found.items()},
        {name: each.stderr for name, each in found.items()},
        forecast.runner.real_width,
        forecast.cost(forecast.real_work, seconds),
        tuple(notes),
    )


def _real_reports(runner: ProgramRunner, count: int, timer: Timer) -> dict[str, Array]:
    log.info("The real model's first %d reports, to check the forecast", count)
    try:
        with using(settings()._replace(deadline=timer.deadline)):
            scores, _ = runner.program.run(Run(runner.real_width, 0), count)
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
    runner = ProgramRunner(
        Widths(build, width, options.copies), train, options.entropy, options.bounds
    )
    forecast, real = Forecast(runner, options.timer), {}
    if check:
        forecast.start()
        if not checks_of(forecast.records[0])["yields"]:
            raise InputError(
                named("check") + " stops the real model early, so it needs a train that yields its "
                "reports. Write yield in place of collecting them, or leave check out."
            )
        real = _real_reports(runner, check, options.timer)
    forecast.improve(options.rtol)
    scores = scores_of(forecast, options.timer.elapsed)
    if not forecast.warn_of_weaknesses(options.rtol):
        _warn_of_wide_bar(forecast, scores)
    if note := _early_stop(forecast):
        warn(RegimeWarning, note, "train")
    return (
        replace(scores, real=real, error_bar=_compared(forecast, scores, real)) if real else scores
    )
