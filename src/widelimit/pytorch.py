"""Forecast any PyTorch model, under your own training loop.

You give two functions. `build(width)` returns a new model of that width, and `train(model)` trains
it and yields a dict of scores at each report. They are run unchanged, on narrow copies.
docs/pytorch.md is the guide. PyTorch is imported when one of these functions is first called.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from widelimit import _checks, _stored
from widelimit._copies.store import Store
from widelimit._copies.timer import Timer
from widelimit._errors import InputError
from widelimit._results.plan import Plan
from widelimit._results.ranking import GridCandidate, GridRanking
from widelimit._results.scores import Scores
from widelimit._runtime.extras import import_extra
from widelimit._wording import named

if TYPE_CHECKING:
    from torch import nn

    from widelimit._pytorch.programs.forecast import Options

__all__ = [
    "GridCandidate",
    "GridRanking",
    "Plan",
    "Scores",
    "extrapolate",
    "forecast",
    "narrow",
    "plan",
    "tune",
]

Bounds = Mapping[str, tuple[float | None, float | None]]
Copies = Iterable[int] | Mapping[int, int]
Path = str | os.PathLike[str]


def _check_functions(purpose: str, **functions: object) -> None:
    torch = import_extra("torch", "torch", f"widelimit.pytorch.{purpose}")
    # A process's first optimiser imports much of PyTorch. That should not count as a run's time.
    torch.optim.SGD([torch.zeros(1)], lr=0)
    examples = {
        "build": "lambda width: MyModel(width)",
        "train": "def train(model): ... yield scores",
    }
    for name, function in functions.items():
        if isinstance(function, torch.nn.Module) or not callable(function):
            raise InputError(
                named(name) + f" must be a function, such as {examples[name]}, and not "
                f"{type(function).__name__}."
            )


def _bounds(bounds: Bounds | None) -> dict[str, tuple[float, float]]:
    refusal = InputError(
        named("bounds") + " must give each name a low and a higher end, as {'r2': (None, 1)} does, "
        f"and not {bounds!r}."
    )
    try:
        found = {
            name: (
                float(-math.inf if low is None else low),
                float(math.inf if high is None else high),
            )
            for name, (low, high) in dict(bounds or {}).items()
        }
    except (TypeError, ValueError):
        raise refusal from None
    if not all(low < high for low, high in found.values()):
        raise refusal
    return found


def _entropy(seed: int | None) -> int:
    seed = _checks.seed(seed)
    return int.from_bytes(os.urandom(16)) if seed is None else seed


def _copies(copies: Copies, width: int) -> list[int] | dict[int, int]:
    """Check the widths that were asked for. With their counts, the real width may be among them."""
    asked = _checks.listed(copies, "copies", lambda each: _checks.integer(each, "copies", 2))
    widths = sorted(set(asked))
    if isinstance(copies, Mapping):
        counts = [_checks.integer(each, "a count in copies") for each in copies.values()]
        if widths and widths[-1] <= width and (len(widths) > 1 or widths == [width]):
            return dict(sorted(zip(asked, counts, strict=True)))
    elif len(widths) > 1 and widths[-1] < width:
        return widths
    raise InputError(
        named("copies") + f" must list at least two widths below {width}, not {widths}."
    )


def _options(
    widths: Iterable[int],
    copies: Copies | None,
    rtol: float | None,
    seed: int | None,
    bounds: Bounds | None,
    timer: Timer,
    store: Path | None = None,
) -> Options:
    from widelimit._pytorch.programs.forecast import Options

    asked = None if copies is None else _copies(copies, min(widths))
    if rtol is not None and isinstance(asked, Mapping):
        raise InputError(
            named("copies")
            + " gives the number of runs, which leaves none for "
            + named("rtol")
            + " to choose. List only the widths, or leave rtol out."
        )
    return Options(
        asked,
        None if rtol is None else _checks.tolerance(rtol, 0),
        _entropy(seed),
        _bounds(bounds),
        timer,
        None if store is None else Store(store, seed),
    )


def narrow(build: Callable[[int], nn.Module], width: int, to: int) -> nn.Module:
    """A model of your own class, `to` wide, that trains under your loop as `build(width)` would.

    It is `build(to)` with other initial values. Any `torch.optim` optimiser sees its parameters and
    gradients in the real model's units, so rates, decay, clipping and schedules mean what they do
    at the real width. With r = to/width, its scores differ from the real ones by a term of order
    1/to. Use it in Optuna, Ray Tune, or any search of your own.

    It draws from PyTorch's generator as `build(to)` does. On its first call, it traces that call on
    plain builds, and from then on corrects what depends on the width, or refuses it. It cannot see
    your loop: a rate or a loss that depends on the width needs `forecast` or `tune`.

    Args:
        build: Takes a width, and returns a new `nn.Module`.

    >>> from torch import nn
    >>> def build(d):
    ...     return nn.Sequential(nn.Linear(8, d), nn.ReLU(), nn.Linear(d, 2))
    >>> wl.pytorch.narrow(build, width=4096, to=128)[0]
    Linear(in_features=8, out_features=128, bias=True)
    """
    _check_functions("narrow", build=build)
    from widelimit._pytorch.trace.first_call import narrow_copy

    width = _checks.integer(width, "width")
    to = _checks.integer(to, "to", min(2, width), width)
    return narrow_copy(build, width, to)


def forecast(
    build: Callable[[int], nn.Module],
    train: Callable[[Any], object],
    width: int,
    *,
    copies: Copies | None = None,
    check: int | None = None,
    rtol: float | None = None,
    seconds: float | None = None,
    seed: int | None = 0,
    bounds: Bounds | None = None,
    store: Path | None = None,
) -> Scores:
    """What `train(build(width))` would report, from runs of narrow copies.

    For each score and report, with w a copy's width, it fits the slope and the power a in

        log score(w) = log score(width) + slope · (w^−a − width^−a)

    A score that is not always positive is fitted without the logarithm. The runs are chosen by
    timing a few steps, and take about a fifth of a long real run. Where copies would save nothing,
    the real model is trained once, and `notes` says so. Your files, random state and PyTorch
    settings are the same afterwards.

    Args:
        build: Takes a width, and returns a new `nn.Module`.
        train: Takes that model, and yields a dict of numbers at each report. It may also return a
            list of such dicts, a dict of lists, or one dict.
        copies: The widths to use, or exactly the runs to make, as {128: 2, 256: 1}. With the same
            seed, `copies=scores.cost.runs` gives those scores again.
        check: Also train the real model for this many reports, and compare. If it disagrees, the
            error bars widen, with a warning. It needs a `train` that yields.
        rtol: A standard error to reach at any cost, as a share of the loss.
        seconds: A limit on the time. The best estimate so far is returned.
        bounds: By name, the range (low, high) that a score keeps to, with None for no end. One
            that is named like an accuracy or an error rate, and lies in [0, 1], stays there anyway.
        store: A file that keeps each run as it ends. The same call later makes only the missing
            runs.

    Raises:
        DivergenceError: If the copies report NaN or infinity, or their loss blows up.

    >>> import torch
    >>> X = torch.linspace(-1, 1, 64)[:, None]
    >>> def build(d):
    ...     layers = torch.nn.Linear(1, d), torch.nn.Tanh(), torch.nn.Linear(d, 1)
    ...     return torch.nn.Sequential(*layers)
    >>> def train(model):
    ...     optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    ...     for _ in range(3):
    ...         optimizer.zero_grad()
    ...         loss = (model(X) - 10).square().mean()
    ...         loss.backward()
    ...         optimizer.step()
    ...         yield {"loss": loss}
    >>> wl.pytorch.forecast(build, train, width=4096, copies=[256, 512, 1024])["loss"].shape
    (3,)
    """
    _check_functions("forecast", build=build, train=train)
    timer = Timer(seconds)
    from widelimit._pytorch.programs.forecast import forecast_program

    width = _checks.integer(width, "width")
    check = None if check is None else _checks.integer(check, "check")
    return forecast_program(
        build, train, width, check, _options([width], copies, rtol, seed, bounds, timer, store)
    )


def plan(
    build: Callable[[int], nn.Module],
    train: Callable[[Any], object],
    width: int,
    *,
    seed: int | None = 0,
) -> Plan:
    """What `forecast` would start with, what that would cost, and how it would adjust the copies.

    It takes a few steps at a few widths, and trains nothing to its end. Print the result.
    """
    _check_functions("plan", build=build, train=train)
    from widelimit._pytorch.programs.forecast import plan_program

    width = _checks.integer(width, "width")
    return plan_program(build, train, width, _entropy(seed))


def extrapolate(
    runs: Mapping[int, Iterable[object]], width: int, *, bounds: Bounds | None = None
) -> Scores:
    """The scores at the real width, from narrower runs that you made. It needs no PyTorch.

    The runs must be of copies from `narrow`, or of a model in μP. One at each of three widths is
    enough. Runs in the same place of their lists may share a seed.

    Args:
        runs: By width, a list of runs. Each is in a form that `train` may return.
        bounds: As in `forecast`.

    >>> runs = {128: [{"loss": 3.92}], 256: [{"loss": 3.61}], 512: [{"loss": 3.35}]}
    >>> print(wl.pytorch.extrapolate(runs, width=3072)["loss"].round(1))
    [3.1]
    """
    from widelimit._pytorch.programs.own_runs import extrapolate_runs

    return extrapolate_runs(runs, _checks.integer(width, "width"), _bounds(bounds))


def tune(
    build: Callable[..., nn.Module],
    train: Callable[..., object],
    width: int | None,
    grid: Mapping[str, Iterable[Any]],
    *,
    score: str = "test_loss",
    maximize: bool | None = None,
    copies: Copies | None = None,
    rtol: float | None = None,
    seconds: float | None = None,
    seed: int | None = 0,
    bounds: Bounds | None = None,
    store: Path | None = None,
) -> GridRanking:
    """Rank every combination of the grid's values by the best report of its forecast `score`.

    All get a rough forecast from the same batches. The best third get a better one, and the best
    three a full one. A candidate whose loss blows up is marked as `diverged`, one that raises an
    exception gets an `error`, and the rest go on. If none is left, the first exception is raised.
    On Ctrl-C, the `KeyboardInterrupt` has the ranking so far as its `ranking`, or None.

    Args:
        width: The real width. It may be None if `grid` has "width".
        grid: Values by name, such as {"lr": [1e-4, 3e-4, 1e-3]}. Each goes as a keyword to
            whichever of `build` and `train` names it. "width" takes the place of `width`.
        maximize: Whether a higher `score` is better. By default its name tells, as "accuracy" and
            "val_loss" do. A name that does not is refused.
        seconds: A limit on the time of the whole search.

    The other arguments are those of `forecast`.
    """
    _check_functions("tune", build=build, train=train)
    timer = Timer(seconds)
    from widelimit._copies.estimates import BestOf
    from widelimit._pytorch.programs.directions import sign_to_rank_by
    from widelimit._pytorch.programs.tune import tune_program

    if not (isinstance(grid, Mapping) and grid and all(isinstance(key, str) for key in grid)):
        raise InputError(named("grid") + f" must be like {{'lr': [1e-4, 1e-3]}}, not {grid!r}.")
    values = {}
    for key, given in grid.items():
        values[key] = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        )
        if not values[key]:
            raise InputError(named("grid") + f" must list some values for {key!r}, not {given!r}.")
        if hasattr(given, "tolist"):
            values[key] = given.tolist()
    widths = [_checks.integer(each, "width") for each in values.get("width", [width])]
    if "width" in values:
        values["width"] = widths
    maximize = None if maximize is None else _checks.flag(maximize, "maximize")
    best_of = BestOf(_checks.instance(score, "score", str), sign_to_rank_by(score, maximize))
    options = _options(widths, copies, rtol, seed, bounds, timer, store)
    return tune_program(build, train, widths[0], values, best_of, options)


_stored.pickle_under_public_names(globals(), *__all__)
