"""A PyTorch scheduler as a recipe's schedule. It is followed or refused, and never dropped."""

from __future__ import annotations

import copy
import gc
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions.descent import MAX_REAL_STEPS
from widelimit._descriptions.rate_table import RateTable
from widelimit._errors import InputError
from widelimit._pytorch.chains import WAY_ON
from widelimit._pytorch.optimisers import read_optimiser
from widelimit._runtime.extras import import_extra
from widelimit._wording import named

if TYPE_CHECKING:
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

HOW_OFTEN = (
    "scheduler_steps_per_epoch=1 if your loop steps it after each epoch, or "
    "scheduler_steps_per_epoch=len(loader) if after each batch"
)


def _refusal(what: str) -> InputError:
    return InputError(f"The scheduler cannot be followed: {what}.{WAY_ON}", argument="scheduler")


def _classes() -> ModuleType:
    module: ModuleType = import_extra("torch", "torch", "Recipe.from_torch").optim.lr_scheduler
    return module


def _drivers(optimiser: Optimizer) -> list[LRScheduler]:
    """Return the schedulers that drive an optimiser, which itself keeps no record of them."""
    kind = _classes().LRScheduler
    found = (each for each in gc.get_objects() if issubclass(type(each), kind))
    return [each for each in found if getattr(each, "optimizer", None) is optimiser]


def _parts(scheduler: LRScheduler) -> Iterator[LRScheduler]:
    """Yield the scheduler and those inside it, as in a SequentialLR or a ChainedScheduler."""
    yield scheduler
    for value in vars(scheduler).values():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, _classes().LRScheduler):
                yield from _parts(each)


def _check_needs_no_scores(schedulers: list[LRScheduler]) -> None:
    if any(isinstance(each, _classes().ReduceLROnPlateau) for each in schedulers):
        raise _refusal(
            "the rates of ReduceLROnPlateau depend on the scores that your loop gives it"
        )


def _check_can_follow(scheduler: LRScheduler, optimiser: Optimizer) -> None:
    if not isinstance(scheduler, _classes().LRScheduler):
        raise _refusal(f"it is a {type(scheduler).__name__}, and not an LRScheduler")
    if scheduler.optimizer is not optimiser:
        raise _refusal("it drives another optimiser")
    parts = list(_parts(scheduler))
    _check_needs_no_scores(parts)
    if any(getattr(each, "last_epoch", 0) > 0 for each in parts):
        raise _refusal("it has already been stepped. Build it and the optimiser anew")
    if others := [each for each in _drivers(optimiser) if each not in parts]:
        raise _refusal(
            f"a {type(others[0]).__name__} drives the optimiser too. Join them in a "
            "ChainedScheduler or a SequentialLR, or build the optimiser anew"
        )


def _rates(scheduler: LRScheduler, count: int) -> list[float]:
    """Step a copy of the scheduler, and return the first `count` rates that it sets."""
    optimiser = scheduler.optimizer
    shared = {id(each): each for group in optimiser.param_groups for each in group["params"]}
    settings, rates = read_optimiser(optimiser), []
    twin = copy.deepcopy(scheduler, shared | {id(optimiser.state): {}})
    with warnings.catch_warnings(action="ignore"):  # that the optimiser takes no steps meanwhile
        for step in range(count):
            try:
                if step:
                    twin.step()
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise _refusal(f"it fails at step {step} of {count} ({error})") from error
            if read_optimiser(twin.optimizer) | {"lr": settings["lr"]} != settings:
                raise _refusal("it changes more of the optimiser's settings than the rate")
            rates.append(float(next(g for g in twin.optimizer.param_groups if g["params"])["lr"]))
    return rates


def follow_scheduler(
    scheduler: LRScheduler, optimiser: Optimizer, epochs: int, per_epoch: int | None
) -> dict[str, Any]:
    """Return the `lr` and `schedule` that give the scheduler's rates, the first being its peak."""
    _check_can_follow(scheduler, optimiser)
    if per_epoch is None:
        raise InputError(
            f"A scheduler does not know when it is stepped. Give {HOW_OFTEN}.",
            argument="scheduler_steps_per_epoch",
        )
    epochs = _checks.integer(epochs, "epochs", 1, MAX_REAL_STEPS)
    per_epoch = _checks.integer(per_epoch, "scheduler_steps_per_epoch", 1, MAX_REAL_STEPS // epochs)
    rates = np.array(_rates(scheduler, epochs * per_epoch))
    peak = float(rates.max())
    if not 0 < peak < np.inf or rates.min() < -1e-12 * peak:  # a decay to 0 may round below it
        raise _refusal(f"its rates run from {rates.min():g} to {peak:g}")
    factors = tuple((rates.clip(0) / peak).tolist())
    return {"lr": peak, "schedule": RateTable(type(scheduler).__name__, factors, per_epoch)}


def _check_rate_is_peak(optimiser: Optimizer, schedulers: list[LRScheduler]) -> None:
    """Ask for `lr` if a scheduler may have replaced it by something else than its peak."""
    group = optimiser.param_groups[0]
    for each in schedulers:
        if isinstance(each, _classes().CyclicLR):
            raise InputError(
                f"CyclicLR leaves its lowest rate, {group['initial_lr']:g}, on the optimiser, but "
                "schedule multiplies the peak. Give that, as "
                + named("lr", float(each.max_lrs[0]))
                + ".",
                argument="lr",
            )
    if not schedulers and "max_lr" not in group and group["initial_lr"] != optimiser.defaults["lr"]:
        raise InputError(
            f"The optimiser's rate of {group['initial_lr']:g} may have been set by a scheduler "
            "such as CyclicLR. schedule multiplies the peak rate, so give that as "
            + named("lr")
            + ".",
            argument="lr",
        )


def check_described(optimiser: Optimizer, given: Mapping[str, Any]) -> None:
    """Refuse where the user's own arguments, `given`, leave the rates of their loop in doubt."""
    if {"schedule", "lr"} <= given.keys():
        return
    marked = "initial_lr" in optimiser.param_groups[0]  # as all but ReduceLROnPlateau do
    schedulers = _drivers(optimiser)
    if (marked or schedulers) and "schedule" not in given:
        _check_needs_no_scores(schedulers)
        raise InputError(
            f"A scheduler drives the optimiser. Pass it as scheduler=, with {HOW_OFTEN}. Or give "
            "the rates that you want as schedule=.",
            argument="scheduler",
        )
    if marked and "lr" not in given:
        _check_rate_is_peak(optimiser, schedulers)
