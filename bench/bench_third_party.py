"""Default forecasts of other libraries' models, against real runs of about a minute.

The reference is one real run of each model, or the mean of the few where a row says so. A gap
therefore includes that run's own scatter. Set THIRD_PARTY to some names, as in "llama,t5", to
take only those models.
"""

import os
import warnings
from typing import NamedTuple

import numpy as np
import real_runs
from harness import Row, Skipped, seconds, sized, timed

import widelimit as wl

TIMED_STEPS = 7


class Outcome(NamedTuple):
    """One model's forecast beside its real runs. The arrays go by report."""

    gaps: np.ndarray  # in % of the real test loss, as are the bars
    bars: np.ndarray
    inside: np.ndarray
    real_seconds: float
    forecast_seconds: float
    cost: wl.Cost
    warnings: list[str]

    @property
    def misses(self):
        return not (abs(self.gaps[-1]) <= 5 and np.abs(self.gaps).max() <= 10)

    @property
    def speed_up(self):
        return self.real_seconds / self.forecast_seconds

    @property
    def time_factor(self):
        """By what factor `cost.real_seconds` is off, in either direction."""
        ratio = self.cost.real_seconds / self.real_seconds
        return max(ratio, 1 / ratio)


def _losses(real):
    return np.array([run["test_loss"] for run in real["runs"]])


def _scatter(real):
    """One run's deviation as a share of the loss, pooled over the reports. Of one run it is 0."""
    return np.sqrt(np.log(_losses(real)).var(axis=0, ddof=1).mean()) if real["seeds"] > 1 else 0


def _compared(name, real):
    """The real run's time is the recorded one, scaled by how long its steps take here and now."""
    real_runs.import_torch()
    import third_party_runs as runs
    from third_party_pool import POOL

    program = runs.with_steps((runs.PROGRAMS | POOL)[name], real["steps"])
    try:
        runs.warm_up(program)
    except ImportError:
        raise Skipped("pip install transformers accelerate timm diffusers") from None
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        took, scores = timed(wl.pytorch.forecast, program.build, program.train, real["width"])
    length_in_steps = np.mean([run["seconds"] / run["step_seconds"] for run in real["runs"]])
    loss = _losses(real).mean(axis=0)
    gaps, bars = scores["test_loss"] / loss - 1, scores.error_bar["test_loss"] / loss
    return Outcome(
        100 * gaps,
        100 * bars,
        np.abs(gaps) <= np.hypot(bars, 1.96 * _scatter(real) / np.sqrt(real["seeds"])),
        length_in_steps * runs.seconds_of_a_step(program, sized(TIMED_STEPS, 2)),
        took,
        scores.cost,
        [str(each.message) for each in warned if each.category is wl.AccuracyWarning],
    )


def _rows_of_model(name, real, found):
    detail = f"width {real['width']:,}, against one real run"
    if real["seeds"] > 1:
        detail = f"width {real['width']:,}, against the mean of {real['seeds']} real runs "
        detail += f"that scatter by {100 * _scatter(real):.1f}%"
    yield Row(f"{name}: last test loss, off by, in %", found.gaps[-1], detail=detail)

    detail = f"by report {found.gaps.round(1).tolist()}, with bars of "
    detail += f"{found.bars.round(1).tolist()}; {found.inside.sum()} inside"
    detail += "".join(f"; warned: {' '.join(text.split()):.200}" for text in found.warnings)
    yield Row(f"{name}: worst test loss, in %", np.abs(found.gaps).max(), detail=detail)

    detail = f"{seconds(found.real_seconds)} / {seconds(found.forecast_seconds)}; "
    detail += f"recorded on one thread {seconds(real['runs'][0]['seconds'])}; "
    detail += f"real_seconds {seconds(found.cost.real_seconds)}; runs by width {found.cost.runs}"
    yield Row(f"{name}: one real run / the forecast", found.speed_up, detail=detail)


def _summary(outcomes):
    def those(condition):
        return ", ".join(name for name, found in outcomes.items() if condition(found))

    every = outcomes.values()
    yield Row(
        f"Of the {len(every)}, those beyond 5% at the end or 10% at any report",
        sum(found.misses for found in every),
        f"<= {round(len(every) / 6)}",  # two in twelve
        those(lambda found: found.misses),
    )
    inside = np.concatenate([found.inside for found in every])
    detail = f"of {len(inside)}; median bar {np.median([found.bars for found in every]):.1f}%"
    yield Row("Share of real test losses inside error_bar", inside.mean(), ">= 0.9", detail)
    speed_ups = [found.speed_up for found in every]
    detail = f"median {np.median(speed_ups):.3g}; "
    detail += f"below 3: {those(lambda found: found.speed_up < 3) or 'none'}"
    yield Row("One real run / the forecast, at the least", min(speed_ups), ">= 3", detail)
    yield Row(
        "Worst factor between real_seconds and the real run's time",
        max(found.time_factor for found in every),
        "<= 1.5",
        those(lambda found: found.time_factor > 1.5),
    )
    yield Row(
        "Forecasts with a warning",
        sum(bool(found.warnings) for found in every),
        "<= 0",
        those(lambda found: found.warnings),
    )


def _models(kind):
    saved = real_runs.saved(kind)
    if not saved:
        raise Skipped("record the real runs with bench/third_party_runs.py")
    names = os.environ.get("THIRD_PARTY", "").replace(",", " ").split() or list(saved)
    if unknown := set(names) - saved.keys():
        raise Skipped(f"THIRD_PARTY has {', '.join(sorted(unknown))}: use {', '.join(saved)}")
    outcomes, failed = {}, []
    for name in names[: sized(None, 1)]:
        try:
            outcomes[name] = _compared(name, saved[name])
        except wl.WidelimitError as error:
            failed.append(name)
            yield Row(f"{name}: no forecast", np.nan, detail=" ".join(str(error).split()))
        else:
            yield from _rows_of_model(name, saved[name], outcomes[name])
    yield Row("Models that get no forecast", len(failed), "<= 0", ", ".join(failed))
    if outcomes:
        yield from _summary(outcomes)


def third_party():
    yield from _models("third_party")


def drawn_third_party():
    yield from _models("drawn_third_party")


BENCHMARKS = [third_party, drawn_third_party]
