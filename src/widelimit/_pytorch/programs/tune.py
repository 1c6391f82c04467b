"""The ranking of a grid of programs."""

from __future__ import annotations

import functools
import inspect
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from widelimit._copies.digest import digest
from widelimit._copies.estimates import BestOf
from widelimit._copies.forecast import Forecast
from widelimit._copies.records import as_arrays
from widelimit._copies.search import Search, Standing, note_of_failures, text_of
from widelimit._errors import InputError
from widelimit._pytorch.narrow.real_model import Build
from widelimit._pytorch.programs.forecast import Options, runner_for, scores_of
from widelimit._pytorch.programs.origins import origin_of
from widelimit._pytorch.programs.widths import Widths
from widelimit._results.ranking import GridCandidate, GridRanking
from widelimit._results.scores import Scores
from widelimit._wording import named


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
    code = digest(build, train) if options.store else ""
    runners, tables, widths = [], [], {}
    unbuilt: list[tuple[dict[str, Any], Exception]] = []
    for places in itertools.product(*(range(len(values)) for values in grid.values())):
        chosen = dict(zip(grid, places, strict=True))
        params = {key: grid[key][place] for key, place in chosen.items()}
        model = tuple(chosen.get(key) for key in ("width", *for_build))
        own_build = functools.partial(build, **{key: params[key] for key in for_build})
        own_train = functools.partial(train, **{key: params[key] for key in for_train})
        try:
            if model not in widths:
                widths[model] = Widths(own_build, params.get("width", width), options.copies)
            runner = runner_for(widths[model], own_train, options, in_search=True)
        except Exception as error:
            unbuilt.append((params, error))
        else:
            runners.append(runner)
            tables.append(params)
    if not runners:
        raise unbuilt[0][1]
    search = Search(runners, tables, best_of, options.timer)
    if options.store:
        origins = [origin_of(each, code, own) for each, own in zip(runners, tables, strict=True)]
        search.keep_in(options.store, origins)

    def ranking(ranked: Sequence[Standing], notes: Sequence[str]) -> GridRanking:
        leader, candidates = search.forecasts[ranked[0].place], []
        for each in ranked:
            forecast, scores = search.forecasts[each.place], None
            if each.one_run:
                scores = _scores_of_first_run(forecast, leader)
            elif not each.lost:
                scores = scores_of(forecast)
            candidates.append(GridCandidate(tables[each.place], scores, each.dropped, each.error))
        candidates += [GridCandidate(own, None, error=text_of(error)) for own, error in unbuilt]
        failed = [(each.params, each.error) for each in candidates if each.error]
        notes = [*notes, *note_of_failures(failed, list(grid))]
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
