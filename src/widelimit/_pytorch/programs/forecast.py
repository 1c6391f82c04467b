"""The scores of the user's program at its real width, and the ranking of a grid of programs."""

from __future__ import annotations

import functools
import inspect
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widelimit._copies.estimates import BestOf, one_score
from widelimit._copies.forecast import Forecast
from widelimit._copies.records import Run, as_arrays, usable
from widelimit._copies.search import Search, Standing
from widelimit._copies.timer import Timer
from widelimit._errors import AccuracyWarning, DivergenceError, InputError, RegimeWarning, warn
from widelimit._pytorch.narrow.real_model import Build
from widelimit._pytorch.programs.allowances import allowance
from widelimit._pytorch.programs.program import Train
from widelimit._pytorch.programs.reports import HIGH_RATE, is_loss
from widelimit._pytorch.programs.runner import ProgramRunner, Widths, checks_of
from widelimit._results.ranking import GridCandidate, GridRanking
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


def _error_bar(forecast: Forecast, name: str) -> Array:
    """Return the estimator's error bar, which for a positive loss gains a program's allowance."""
    found, real = forecast.estimate, forecast.runner.real_width
    assert found
    value, bar = found.by_name[name].value, found.by_name[name].error_bar
    losses = one_score(usable(forecast.records), name)
    if name in found.rates or real in found.widths or min(map(np.min, losses.values())) <= 0:
        return bar
    return np.asarray(np.hypot(bar, value * allowance(losses, real)))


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


def _note_of_wide_bar(winner: Scores, best_of: BestOf, wide_bar: float) -> list[str]:
    """Say if the winning score is uncertain. That need not affect the order, so it is a note."""
    name, sign = best_of
    report = np.argmin(sign * winner[name])
    value, bar = winner[name][report], winner.error_bar[name][report]
    if bar <= wide_bar * abs(value):
        return []
    return [f"The best {name} is known only roughly, as {value:.2g} ± {bar:.2g}."]


def _scores_of_first_run(forecast: Forecast, leader: Forecast) -> Scores:
    """Return one copy's own scores. Their bars are as far as the leader's first run was off."""
    assert leader.estimate
    record, bars = forecast.records[0], {}
    own = as_arrays(record.scores)
    first = as_arrays(next(each.scores for each in leader.records if each.scores))
    for name, values in own.items():
        share = 1.0
        if estimate := leader.estimate.by_name.get(name):
            gaps = np.abs(first[name][: len(estimate.value)] - estimate.value) + estimate.error_bar
            share = gaps.mean() / (np.abs(estimate.value).mean() or 1)
        bars[name] = share * np.abs(values)
    note = (
        f"These are the scores of one copy of width {record.width}, which was far behind the best."
    )
    halves = {name: bar / 2 for name, bar in bars.items()}
    cost = forecast.cost(forecast.real_work)
    return Scores(own, bars, halves, forecast.runner.real_width, cost, (note,))


def _early_stop(forecast: Forecast) -> str | None:
    """Return a note if some runs made fewer reports than others."""
    lengths = [len(values) for each in forecast.records for values in each.scores.values()]
    if min(lengths) == max(lengths):
        return None
    return (
        f"The runs stopped after {min(lengths)} to {max(lengths)} reports, so the forecast ends "
        "with the shortest."
    )


def _scores(forecast: Forecast, seconds: float | None = None) -> Scores:
    assert forecast.estimate
    found, notes = forecast.estimate.by_name, []
    if note := _early_stop(forecast):
        notes.append(note)
    if forecast.runner.real_width in forecast.estimate.widths:
        notes.append("The real model itself was among the runs, since that fitted the budget.")
    return Scores(
        {name: each.value for name, each in found.items()},
        {name: _error_bar(forecast, name) for name in found},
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
    scores = _scores(forecast, options.timer.elapsed)
    if not forecast.warn_of_weaknesses(options.rtol):
        _warn_of_wide_bar(forecast, scores)
    if note := _early_stop(forecast):
        warn(RegimeWarning, note, "train")
    return (
        replace(scores, real=real, error_bar=_compared(forecast, scores, real)) if real else scores
    )


def _named_by(function: Callable[..., object]) -> tuple[set[str], bool]:
    """Return the names of a function's parameters after the first, and whether it has **kwargs."""
    parameters = list(inspect.signature(function).parameters.values())
    named_ones = (
        each for each in parameters[1:] if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    )
    return {each.name for each in named_ones}, any(
        each.kind is each.VAR_KEYWORD for each in parameters
    )


def _keys_for(
    build: Build, train: Callable[..., object], keys: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Split the grid's keys into those for `build` and those for `train`.

    A key that both functions name goes to both.
    """
    (of_build, build_takes_any), (of_train, train_takes_any) = _named_by(build), _named_by(train)
    for key in keys:
        if key in of_build | of_train or key == "width":
            continue
        if build_takes_any == train_takes_any:
            raise InputError(
                named("grid")
                + f" has {key!r}, which neither build nor train names. Give one of them "
                f"that argument, as in train(model, {key}=...)."
            )
        (of_build if build_takes_any else of_train).add(key)
    return [key for key in keys if key in of_build], [key for key in keys if key in of_train]


def tune_program(
    build: Build,
    train: Callable[..., object],
    width: int,
    grid: Mapping[str, Sequence[Any]],
    best_of: BestOf,
    options: Options,
) -> GridRanking:
    for_build, for_train = _keys_for(build, train, list(grid))
    name, sign = best_of
    if (HIGH_RATE.search(name.lower()) and sign > 0) or (is_loss(name) and sign < 0):
        warn(
            RegimeWarning,
            f"This ranks the {'lowest' if sign > 0 else 'highest'} {name!r} first. For the "
            "reverse, give " + named("maximize", sign > 0) + ".",
            "maximize",
        )
    runners, tables, widths = [], [], {}
    for places in itertools.product(*(range(len(values)) for values in grid.values())):
        chosen = dict(zip(grid, places, strict=True))
        params = {key: grid[key][place] for key, place in chosen.items()}
        model = tuple(chosen.get(key) for key in ("width", *for_build))
        if model not in widths:
            own_build = functools.partial(build, **{key: params[key] for key in for_build})
            widths[model] = Widths(own_build, params.get("width", width), options.copies)
        own_train = functools.partial(train, **{key: params[key] for key in for_train})
        runner = ProgramRunner(
            widths[model], own_train, options.entropy, options.bounds, in_search=True
        )
        runners.append(runner)
        tables.append(params)
    search = Search(runners, tables, best_of, options.timer)

    def ranking(ranked: Sequence[Standing], notes: Sequence[str]) -> GridRanking:
        leader, candidates = search.forecasts[ranked[0].place], []
        for each in ranked:
            forecast, scores = search.forecasts[each.place], None
            if each.one_run:
                scores = _scores_of_first_run(forecast, leader)
            elif not each.diverged:
                scores = _scores(forecast)
            candidates.append(GridCandidate(tables[each.place], scores, each.dropped))
        if (best := candidates[0].scores) is not None:
            notes = [*notes, *best.notes, *_note_of_wide_bar(best, best_of, leader.runner.wide_bar)]
        return GridRanking(tuple(candidates), name, sign < 0, tuple(notes), search.cost(ranked[0]))

    ordered = [
        key
        for key, values in grid.items()
        if all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in values)
    ]
    # First runs can be compared only if they are copies of one model.
    return search.run(options.rtol, ranking, ordered, screen=len(widths) == 1)
