"""Long runs, published runs, and what a forecast costs when overhead is much of a run."""

import json
import sys
import time
import warnings

import numpy as np
import real_runs
from harness import HERE, Row, Skipped, seconds, sized, timed

import widelimit as wl

ALWAYS_ALLOWED = 3  # seconds
# Seconds of sleep: before each step, at each call of train, and at the first call only.
DELAYS = {
    "no delay": (0, 0, 0),
    "a loader of 5 ms": (0.005, 0, 0),
    "a loader of 50 ms": (0.05, 0, 0),
    "a start-up of 0.3 s": (0, 0.3, 0),
    "a start-up of 4 s": (0, 4, 0),
    "one start-up of 4 s": (0, 0, 4),
}
# A launch in seconds, and operations a second. They are slow, so that small runs are long ones.
DEVICES = {
    "launches rule": (1e-3, 1e12),
    "launches rule the copies": (1e-3, 3e9),
    "arithmetic rules": (1e-4, 3e8),
}


def long_program():
    real_runs.import_torch()
    if sys.version_info[:2] != (3, 11):
        raise Skipped("its text is the library of Python 3.11")
    if sized(False, True):
        raise Skipped("it has no small version")
    import long_program as module

    program, real = module.PROGRAMS["decoder"], real_runs.saved("long_program")["decoder"]
    next(program.train(program.build(32)))
    took, scores = timed(wl.pytorch.forecast, program.build, program.train, program.width)
    gaps = 100 * np.abs(scores["test_loss"] / real["test_loss"] - 1)
    yield Row("long_program: worst test loss, in %", gaps.max(), "<= 3.5", str(scores.cost.runs))
    yield Row("long_program: last test loss, in %", gaps[-1], "<= 2")
    bar = 100 * scores.error_bar["test_loss"][-1] / real["test_loss"][-1]
    yield Row("long_program: last error_bar, in %", bar, "<= 4.5")
    one_run = module.REPORTS * timed(next, program.train(program.build(program.width)))[0]
    detail = f"{seconds(one_run)}, scaled up from its first report / {seconds(took)}"
    yield Row("long_program: one real run / the forecast", one_run / took, ">= 4.5", detail)
    yield _real_seconds_row("long_program", scores.cost, one_run)


def published_widths():
    gaps, bars = [], []
    for series in json.loads((HERE / "data" / "published_widths.json").read_text()).values():
        losses = dict(zip(series["widths"], series["loss"], strict=True))
        width, [real] = max(losses.items())
        for widths in series["from"]:
            found = wl.pytorch.extrapolate({w: [{"loss": losses[w]}] for w in widths}, width)
            gaps.append(100 * abs(found["loss"][0] / real - 1))
            bars.append(100 * found.error_bar["loss"][0] / real)
    yield Row("Published runs: worst gap, in %", max(gaps), "<= 3", f"of {len(gaps)}")
    yield Row("Published runs: those outside their bar", np.greater(gaps, bars).sum(), "<= 0")
    yield Row("Published runs: median error_bar, in %", np.median(bars), "<= 6")


def _real_seconds_row(name, cost, one_run):
    factor = max(cost.real_seconds / one_run, one_run / cost.real_seconds)
    detail = f"{seconds(cost.real_seconds)} for {seconds(one_run)}"
    return Row(f"{name}: factor by which real_seconds is off", factor, "<= 1.5", detail)


def _cost_rows(name, make_train, width, once=0):
    """`once` is the time that only a process's first run pays."""
    one_run, _ = timed(lambda: list(make_train()(_build(width))))
    with warnings.catch_warnings(action="ignore"):
        took, scores = timed(wl.pytorch.forecast, _build, make_train(), width)
    allowed = max(1.5 * one_run, ALWAYS_ALLOWED)
    detail = f"{seconds(took)}, and {seconds(one_run)} for real; runs {scores.cost.runs}"
    yield Row(f"{name}: time / 1.5 real runs or 3 s", took / allowed, "<= 1", detail)
    # A real model that was trained once is timed as it ran, with that start-up.
    yield _real_seconds_row(name, scores.cost, one_run - (width not in scores.cost.runs) * once)


def _build(width):
    nn = real_runs.import_torch().nn
    hidden = nn.Linear(12, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, 4))


def _loop(loader=0, start=0, once=0):
    torch = real_runs.import_torch()
    X = torch.randn(1280, 12, generator=torch.Generator().manual_seed(0))
    Y, unpaid = X[:, :4].sin() + X[:, 4:8] * X[:, 8:] / 2, [once]

    def train(model):
        time.sleep(start + (unpaid.pop() if unpaid else 0))
        optimizer = torch.optim.Adam(model.parameters(), 1e-4)
        for _ in range(4):
            for rows in torch.randperm(1024).split(64):
                time.sleep(loader)
                optimizer.zero_grad()
                (model(X[rows]) - Y[rows]).square().mean().backward()
                optimizer.step()
            with torch.no_grad():
                loss = (model(X[1024:]) - Y[1024:]).square().mean().item()
            yield {"test_loss": loss}

    return train


def slow_programs():
    list(_loop()(_build(32)))  # PyTorch's own start-up
    for width in sized((1024, 4096), (1024,)):
        for name, delays in list(DELAYS.items())[: sized(None, 2)]:
            yield from _cost_rows(
                f"{width} wide, {name}", lambda d=delays: _loop(*d), width, delays[2]
            )


def simulated_devices():
    real_runs.import_torch()
    from simulated_device import simulated_device

    for name, device in list(DEVICES.items())[: sized(None, 1)]:
        with simulated_device(*device):
            yield from list(_cost_rows(f"A device where {name}", _loop, 1024))


def many_reports():
    def overhead(reports):
        rng, trend = np.random.default_rng(0), 2 + 1 / np.arange(1, reports + 1)
        runs = {
            width: [{"loss": trend + 4 / width**0.6 + rng.normal(0, 0.01, reports)} for _ in "ab"]
            for width in (64, 128, 256)
        }
        return min(timed(wl.pytorch.extrapolate, runs, 4096)[0] for _ in range(3))

    few, many = overhead(100), overhead(1000)
    detail = f"{seconds(many)} / {seconds(few)}"
    yield Row("Our time for 1,000 reports / that for 100", many / few, "<= 10", detail)


BENCHMARKS = [long_program, published_widths, slow_programs, simulated_devices, many_reports]
