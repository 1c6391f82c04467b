"""Forecasts of ordinary networks under ordinary recipes, against real PyTorch runs."""

import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import real_runs
from harness import Row, seconds, sized, timed
from recipe_cases import problem, seconds_of_real_run, some

import widelimit as wl
from widelimit._copies import recipe_forecast
from widelimit._copies.records import usable

FIELDS = "train_loss", "test_loss", "test_error"
GAINS = {
    "quickstart": 2.5,
    "diamonds-raw": 3,
    "fashion-all": 10,
    "diamonds": 20,
    "fashion-wide": 40,
}
MAY_WARN = "he-dropout", "adam-l2"  # in place of being accurate, if their error bars hold
ALWAYS_ALLOWED = 3  # seconds
PLAIN_WIDTH = 256


class Outcome(NamedTuple):
    """One forecast beside the real means. Arrays are over the case's listed epochs."""

    seconds: float
    warned: bool
    gaps: dict  # by field
    inside: dict  # whether the error bar holds the real mean, allowing for that mean's own noise
    bar: np.ndarray  # of the test loss, over the real mean
    widest_gap: np.ndarray  # the test loss of the widest copies alone, less the real mean


def _outcome(real, arguments, seed):
    module, data, recipe = arguments
    with (
        warnings.catch_warnings(record=True) as warned,
        mock.patch.object(recipe_forecast, "_curve", wraps=recipe_forecast._curve) as spy,
    ):
        warnings.simplefilter("always")
        took, curve = timed(wl.forecast, module, data, recipe=recipe, seed=seed)
    at, fields = real["case"]["epochs"], [field for field in FIELDS if field in real]
    gaps = {field: np.abs(getattr(curve, field)[at] - real[field]) for field in fields}
    inside = {
        field: gap <= np.hypot(curve.error_bar[field][at], 1.96 * np.array(real[f"{field}_stderr"]))
        for field, gap in gaps.items()
    }
    records = usable(spy.call_args.args[1].records)
    widest = np.mean([r.scores["test_loss"] for r in records if r.width == records[-1].width], 0)
    return Outcome(
        took,
        any(each.category is wl.AccuracyWarning for each in warned),
        gaps,
        inside,
        curve.error_bar["test_loss"][at] / real["test_loss"],
        np.abs(widest[at] - real["test_loss"]),
    )


def _outcomes(real, seeds):
    arguments = problem(real_runs.DEFAULTS | real["case"])
    return [_outcome(real, arguments, seed) for seed in range(sized(seeds, 1))]


def _is_accurate(real, outcome, field):
    """Within 10% or one real run's deviation; for an error rate, 2 points or two deviations."""
    deviation = np.array(real[f"{field}_stderr"]) * real["seeds"] ** 0.5
    if field == "test_error":
        return bool(np.all(outcome.gaps[field] <= np.maximum(0.02, 2 * deviation)))
    return bool(np.all(outcome.gaps[field] <= np.maximum(0.1 * np.array(real[field]), deviation)))


def _plain_gap(real):
    """The worst gap in the test loss of the same network simply built narrow, over two runs."""
    case = real_runs.DEFAULTS | real["case"]
    widths = np.maximum(np.multiply(case["width"], PLAIN_WIDTH) // np.max(case["width"]), 1)
    module, data, recipe = problem(case | {"width": widths.tolist()})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        curve = wl.train(module, data, recipe=recipe, repeats=2)
    return np.abs(curve.test_loss[case["epochs"]] / real["test_loss"] - 1).max()


def _time_over_allowance(kind, name, outcomes):
    slowest = max(each.seconds for each in outcomes)
    if slowest <= ALWAYS_ALLOWED:  # so the real run need not be timed
        return slowest / ALWAYS_ALLOWED
    return slowest / max(ALWAYS_ALLOWED, seconds_of_real_run(kind, name))


def _case_row(kind, name, real, outcomes):
    def worst(gaps):
        return [100 * np.max(each / real["test_loss"]) for each in gaps]

    own, times = worst(each.gaps["test_loss"] for each in outcomes), [o.seconds for o in outcomes]
    parts = [f"at most {max(own):.0f}%"]
    if "test_error" in real:
        points = np.median([100 * each.gaps["test_error"].max() for each in outcomes])
        parts.append(f"error rate {points:.1f} points")
    parts += [
        f"widest copy {np.median(worst(each.widest_gap for each in outcomes)):.0f}%",
        f"plain network {100 * _plain_gap(real):.0f}%",
        f"{seconds(np.median(times))}, at most {seconds(max(times))}",
    ]
    if kind == "reference":
        parts.append(f"real run {seconds(seconds_of_real_run(kind, name))}")
    parts.append(f"{sum(each.warned for each in outcomes)} of {len(outcomes)} warned")
    return Row(f"{name}: worst test loss, median in %", np.median(own), "", "; ".join(parts))


def _inside(outcomes):
    return np.mean([np.concatenate(list(each.inside.values())).mean() for each in outcomes])


def _named_cases(kind, seeds):
    accurate, everything, over_time = {"test_loss": [], "test_error": []}, [], {}
    for name, real in some(real_runs.saved(kind), 2):
        outcomes = _outcomes(real, seeds)
        yield _case_row(kind, name, real, outcomes)
        for field in accurate.keys() & real.keys():
            accurate[field] += [
                _is_accurate(real, each, field)
                or (name in MAY_WARN and each.warned and each.inside[field].all())
                for each in outcomes
            ]
        everything += outcomes
        if name == "mixture":
            outside = sum(not each.inside["test_loss"].all() for each in outcomes)
            yield Row("mixture: forecasts whose test loss is outside its bar", outside, "<= 0")
        over_time[name] = _time_over_allowance(kind, name, outcomes)
        if name in GAINS:
            one_run, times = seconds_of_real_run(kind, name), [each.seconds for each in outcomes]
            detail = f"{one_run / min(times):.3g} on the quickest"
            what = f"{name}: one real run / the forecast, on the slowest seed"
            yield Row(what, one_run / max(times), f">= {GAINS[name]}", detail)
    for field, found in accurate.items():
        what = f"The {kind} cases: share of forecasts whose {field} is accurate at every epoch"
        yield Row(what, np.mean(found), ">= 0.9" if kind == "reference" else "", f"of {len(found)}")
    yield Row(
        f"The {kind} cases: share of real means inside error_bar", _inside(everything), ">= 0.93"
    )
    yield _time_row(kind, over_time)


def _time_row(kind, over_time):
    worst = max(over_time, key=over_time.get)
    what = f"The {kind} cases: time / one real run or 3 s, at worst"
    late = [name for name, share in over_time.items() if share > 1]
    return Row(what, over_time[worst], "<= 1", f"case {worst}; over: {', '.join(late) or 'none'}")


def recipe_reference():
    return _named_cases("reference", seeds=5)


def recipe_hard():
    return _named_cases("hard", seeds=5)


def recipe_further():
    return _named_cases("further", seeds=2)


def recipe_random(kind="fresh"):
    outcomes, over_time, diverged = [], {}, []
    for name, real in some(real_runs.saved(kind), 3):
        if real.get("diverged"):
            diverged.append(f"{name} in PyTorch")
            continue
        try:
            own = _outcomes(real, 5)
        except wl.DivergenceError:
            diverged.append(f"{name} in a forecast alone")
            continue
        outcomes += own
        over_time[name] = _time_over_allowance(kind, name, own)
    quiet, warned = ([each for each in outcomes if each.warned == flag] for flag in (False, True))
    detail = f"of {len(quiet)} forecasts; diverged: {', '.join(diverged) or 'none'}"
    yield Row(
        "Random recipes: real means inside error_bar, unwarned", _inside(quiet), ">= 0.93", detail
    )
    if warned:
        yield Row("Random recipes: the same where it warned", _inside(warned))
    bar = 100 * np.median(np.concatenate([each.bar for each in quiet]))
    yield Row("Random recipes: median error_bar of the test loss, in %", bar, "<= 15")
    yield Row("Random recipes: share that warn", len(warned) / len(outcomes), "<= 0.2")
    yield _time_row("random", over_time)


BENCHMARKS = [recipe_reference, recipe_hard, recipe_further, recipe_random]
