"""Forecasts of whole PyTorch programs, against their real runs."""

import functools
import itertools
import warnings

import numpy as np
import real_runs
from harness import Row, Skipped, seconds, sized, timed
from recipe_cases import some

import widelimit as wl

PLAIN_WIDTH = 128
HUGGING_FACE = "llama", "gpt2"
# One real run of `resnet` at this width. Its loss spikes in the first two epochs.
FAR_WIDTH, FAR_TEST_LOSS = 8192, np.array([1.47, 1.07, 0.556, 0.579, 0.523, 0.497])


def _modules():
    real_runs.import_torch()
    import further_programs
    import held_out_programs
    import program_runs
    import torch_programs

    every = torch_programs.PROGRAMS | further_programs.PROGRAMS | held_out_programs.PROGRAMS
    return every, program_runs


def _warmed_up(name):
    """The program, once its data is loaded and PyTorch has imported what it needs."""
    program = _modules()[0][name]
    try:
        next(program.train(program.build(32)))
    except ImportError as error:
        raise Skipped(f"pip install {error.name}") from None
    return program


@functools.cache
def _seconds_of_real_run(name):
    return timed(_modules()[1].run, _warmed_up(name), 0)[0]


def _forecast(program, width, seed):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        took, scores = timed(wl.pytorch.forecast, program.build, program.train, width, seed=seed)
    return took, scores, any(each.category is wl.AccuracyWarning for each in warned)


def _inside(scores, real):
    """Whether the bar holds each real mean, allowing for that mean's own noise."""
    return np.concatenate(
        [
            np.abs(scores[name] - real[name])
            <= np.hypot(scores.error_bar[name], 1.96 * np.array(real[f"{name}_stderr"]))
            for name in scores
        ]
    )


def _worst_gap(test_loss, real):
    return 100 * np.abs(np.divide(test_loss, real["test_loss"]) - 1).max()


def _plain_gap(program, real):
    return _worst_gap(_modules()[1].run(program, 0, PLAIN_WIDTH)["test_loss"], real)


def programs():
    inside, loss_bars, error_bars = [], [], []
    for name, real in some(real_runs.saved("program"), 1):
        program = _warmed_up(name)
        found = [_forecast(program, program.width, seed) for seed in range(sized(2, 1))]
        for _, scores, _ in found:
            inside += _inside(scores, real).tolist()
            loss_bars += (scores.error_bar["test_loss"] / real["test_loss"]).tolist()
            error_bars += list(scores.error_bar.get("test_error", []))
        gaps = [_worst_gap(scores["test_loss"], real) for _, scores, _ in found]
        detail = f"by seed {', '.join(f'{gap:.1f}' for gap in gaps)}; "
        detail += f"plain model {_plain_gap(program, real):.0f}%"
        if any(warned for *_, warned in found):
            detail += "; warned"
        yield Row(f"{name}: worst test loss, in %", max(gaps), "<= 10", detail)
        slowest, one_run = max(took for took, *_ in found), _seconds_of_real_run(name)
        detail = f"{seconds(one_run)} / {seconds(slowest)}"
        yield Row(f"{name}: one real run / the forecast", one_run / slowest, ">= 1", detail)
    yield Row(
        "Share of real means inside error_bar", np.mean(inside), ">= 0.9", f"of {len(inside)}"
    )
    yield Row("Median error_bar of the test loss, in %", 100 * np.median(loss_bars), "<= 15")
    yield Row("Median error_bar of the error rate, in points", 100 * np.median(error_bars), "<= 3")


def _ten_programs(kind):
    missed, outside = [], []
    for name, real in some(real_runs.saved(kind), 1):
        program = _warmed_up(name)
        _, scores, warned = _forecast(program, program.width, 0)
        gap, inside = _worst_gap(scores["test_loss"], real), _inside(scores, real)
        if gap > 10 and name not in HUGGING_FACE:
            missed.append(name)
        if not inside.all():
            outside.append(name)
        detail = f"plain model {_plain_gap(program, real):.0f}%; {inside.sum()} of {len(inside)} "
        detail += f"inside the bar; {scores.cost}{'; warned' if warned else ''}"
        yield Row(f"{name}: worst test loss, in %", gap, "<= 10", detail)
    yield Row("Of the ten, those that miss 10%", len(missed), "<= 2", ", ".join(missed))
    yield Row("Those whose bar does not hold everywhere", len(outside), "<= 0", ", ".join(outside))


def further_programs():
    yield from _ten_programs("further_program")


def held_out_programs():
    yield from _ten_programs("held_out_program")


def far_wider_program():
    program, width = _warmed_up("resnet"), sized(FAR_WIDTH, 2048)
    took, scores, _ = _forecast(program, width, 0)
    model = program.build(width)
    one_run = len(FAR_TEST_LOSS) * timed(list, itertools.islice(program.train(model), 1))[0]
    what, detail = f"resnet at width {width:,}", f"{seconds(one_run)} / {seconds(took)}"
    yield Row(f"{what}: one real run / the forecast", one_run / took, ">= 40", detail)
    gaps = 100 * (scores["test_loss"] / FAR_TEST_LOSS - 1)
    detail = f"by epoch {gaps.round().tolist()}, with bars of "
    detail += f"{(100 * scores.error_bar['test_loss'] / FAR_TEST_LOSS).round().tolist()}"
    yield Row(
        f"{what}: worst of the last three epochs, in %", np.abs(gaps[-3:]).max(), "<= 10", detail
    )
    outside = np.abs(scores["test_loss"] - FAR_TEST_LOSS) > scores.error_bar["test_loss"]
    yield Row(f"{what}: epochs outside their bar", outside.sum(), "<= 0")
    factor = max(scores.cost.real_seconds / one_run, one_run / scores.cost.real_seconds)
    yield Row(f"{what}: factor by which real_seconds is off", factor, "<= 1.5")


def tune_programs():
    for name, real in some(real_runs.saved("program_rate"), 1):
        program, rates = _warmed_up(name), real["rates"]
        losses = dict(zip(rates, real["lowest_test_loss"], strict=True))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            took, found = timed(wl.pytorch.tune, *program[::2], program.width, {"lr": rates})
        plain = [
            min(_modules()[1].run(program, 0, PLAIN_WIDTH, lr=lr)["test_loss"]) for lr in rates
        ]
        best, picked, by_plain = (
            min(losses.values()),
            found.best.params["lr"],
            rates[np.nanargmin(plain)],
        )
        detail = (
            f"picked {picked:g}; the plain model at {PLAIN_WIDTH} picks {by_plain:g}, which is "
        )
        detail += f"{100 * (losses[by_plain] / best - 1):.1f}% above"
        excess = 100 * (losses[picked] / best - 1)
        yield Row(f"tune, {name}: real loss above the best rate's, in %", excess, "<= 5", detail)
        one_run = _seconds_of_real_run(name)
        detail = f"{seconds(took)} / {seconds(one_run)}"
        yield Row(f"tune, {name}: its time / one real run", took / one_run, "<= 2", detail)


BENCHMARKS = [programs, further_programs, held_out_programs, far_wider_program, tune_programs]
