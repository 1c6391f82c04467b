"""How an ordinary network is trained."""

from __future__ import annotations

import inspect
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions.descent import MAX_STEPS
from widelimit._descriptions.losses import LOSS_LABELS
from widelimit._descriptions.optimisers import OPTIMISER_KINDS, SETTINGS, OptimiserKind
from widelimit._errors import InputError
from widelimit._stored import Stored
from widelimit._wording import named

LOSSES = ("auto", *LOSS_LABELS)
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda share: 1.0,
    "cosine": lambda share: (1 + math.cos(math.pi * share)) / 2,
    "linear": lambda share: 1 - share,
}
# Such a schedule starts when the warm-up ends, as the second one in PyTorch's SequentialLR does.
AFTER_WARMUP = "_after_warmup"
SCHEDULES |= {name + AFTER_WARMUP: SCHEDULES[name] for name in ("cosine", "linear")}
DEFAULTS = SETTINGS | {"batch_size": None, "schedule": "constant", "warmup": 0, "loss": "auto"}
# A schedule is taken for a function of the epoch or the step if it makes less than this share of
# its change between 0 and 1.
EARLY_CHANGE = 0.25


def _counts_epochs(schedule: Callable[[float], float], epochs: int) -> bool:
    """Return whether a schedule seems to take the epoch or the step, as LambdaLR's do."""
    try:
        if "share" in inspect.signature(schedule).parameters:
            return False
        factors = np.array(
            [
                float(schedule(epoch))
                for epoch in np.linspace(0, epochs, 65).round().astype(int).tolist()
            ]
        )
        early = [float(schedule(share)) for share in np.linspace(0, 1, 9).tolist()]
    except Exception:  # a function of the share may raise anything beyond 1
        return False
    plausible = factors.min() >= 0 and factors.max() <= 1
    return bool(plausible and np.ptp(early) < EARLY_CHANGE * np.ptp(factors))


@dataclass(frozen=True, init=False, repr=False)
class Recipe(Stored):
    """An optimiser, with PyTorch's meanings and defaults, and how long and on what it runs.

    Step t of T, counted from 0, has the rate lr · schedule(t/T) · min(1, (t + 1)/warmup).

    Args:
        optimizer: "sgd", "adam" or "adamw".
        batch_size: None for all the rows. They are reshuffled each epoch, and the last batch may
            be short.
        weight_decay: Of every parameter. By default 0.01 for "adamw", and otherwise 0.
        schedule: "constant", "cosine" or "linear", the last two ending at zero, or a function of
            the share of steps done. "cosine_after_warmup" and "linear_after_warmup" take
            (t − warmup)/(T − warmup) for that share, as under PyTorch's `SequentialLR`.
        warmup: A number of steps.
        loss: "cross_entropy" or "mse", as means over the batch. "auto" is the first for classes
            and the second for amounts, and asks where amounts look like classes.

    >>> wl.Recipe("sgd", lr=0.02, epochs=10, batch_size=128, momentum=0.9)
    Recipe('sgd', lr=0.02, epochs=10, batch_size=128, momentum=0.9)
    """

    optimizer: str
    lr: float
    epochs: int
    batch_size: int | None
    momentum: float
    nesterov: bool
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    schedule: str | Callable[[float], float]
    warmup: int
    loss: str

    def __init__(
        self,
        optimizer: str = "adam",
        *,
        lr: float,
        epochs: int,
        batch_size: int | None = None,
        momentum: float = 0.0,
        nesterov: bool = False,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | None = None,
        schedule: str | Callable[[float], float] = "constant",
        warmup: int = 0,
        loss: str = "auto",
    ) -> None:
        if hasattr(optimizer, "param_groups"):
            raise InputError(
                named("optimizer") + " must be a name. Use Recipe.from_torch for that."
            )
        name = optimizer.lower() if isinstance(optimizer, str) else optimizer
        name = _checks.choice(name, "optimizer", OPTIMISER_KINDS)
        if not isinstance(betas, list | tuple) or len(betas) != 2:
            raise InputError(named("betas") + f" must be two numbers, not {betas!r}.")
        decay = OPTIMISER_KINDS[name].weight_decay if weight_decay is None else weight_decay
        vars(self).update(
            optimizer=name,
            lr=_checks.number(lr, "lr", positive=True),
            epochs=_checks.integer(epochs, "epochs", 1, MAX_STEPS),
            batch_size=None if batch_size is None else _checks.integer(batch_size, "batch_size"),
            momentum=_checks.share(momentum, "momentum"),
            nesterov=_checks.flag(nesterov, "nesterov"),
            betas=tuple(_checks.share(beta, "betas") for beta in betas),
            eps=_checks.number(eps, "eps", positive=True),
            weight_decay=_checks.number(decay, "weight_decay"),
            schedule=schedule
            if callable(schedule)
            else _checks.choice(schedule, "schedule", SCHEDULES),
            warmup=_checks.integer(warmup, "warmup", 0),
            loss=_checks.choice(loss, "loss", LOSSES),
        )
        for option, default in optimiser_of(self).foreign_settings.items():
            if getattr(self, option) != default:
                raise InputError(named(option) + f" is not a setting of {name}. Leave it out.")
        if self.nesterov and not self.momentum:
            raise InputError(named("nesterov") + " needs a " + named("momentum") + " above 0.")
        rate_at(self, 0, 1)
        if callable(schedule) and _counts_epochs(schedule, self.epochs):
            raise InputError(
                named("schedule") + " is called with the share of steps done, from 0 to 1, but "
                "this one changes mostly beyond 1, as a function of the epoch or the step does. "
                "Rewrite it, or pass its LambdaLR to Recipe.from_torch. If it does take the share, "
                "name its argument share."
            )

    def __repr__(self) -> str:
        defaults = DEFAULTS | {"weight_decay": optimiser_of(self).weight_decay}
        values = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        shown = [f"{k}={v!r}" for k, v in values.items() if k not in defaults or v != defaults[k]]
        return f"Recipe({self.optimizer!r}, {', '.join(shown)})"

    @classmethod
    def from_torch(
        cls,
        optimizer: Any,
        *,
        epochs: int,
        batch_size: int | EllipsisType | None = ...,
        scheduler: Any = None,
        scheduler_steps_per_epoch: int | None = None,
        **others: Any,
    ) -> Recipe:
        """Read a torch.optim.SGD, Adam or AdamW, and its scheduler. Neither is changed.

        Args:
            batch_size: Your loop's, or None for all the rows. It must be given.
            scheduler: One that has not been stepped. The recipe gets its exact rates, with their
                peak as `lr`. If one drives the optimiser, give it, or else a `schedule`.
            scheduler_steps_per_epoch: 1 if your loop steps it after each epoch, or the number of
                batches if after each of those.
            others: What an optimiser does not know, such as `loss`, or settings to replace.
        """
        from widelimit._pytorch.optimisers import read_optimiser
        from widelimit._pytorch.schedulers import check_described, follow_scheduler

        settings = read_optimiser(optimizer)
        if batch_size is ...:
            raise InputError(
                "An optimiser does not know its batches. Give your loop's batch_size, or "
                "batch_size=None if each step takes all the rows.",
                argument="batch_size",
            )
        if scheduler is not None:
            for name in sorted({"schedule", "warmup"} & others.keys()):
                raise InputError(named(name) + " does not go with a scheduler. Leave one out.")
            settings |= follow_scheduler(scheduler, optimizer, epochs, scheduler_steps_per_epoch)
        elif scheduler_steps_per_epoch is not None:
            raise InputError(named("scheduler_steps_per_epoch") + " needs a scheduler. Pass it.")
        recipe = cls(**settings | others, epochs=epochs, batch_size=batch_size)
        if scheduler is None:
            check_described(optimizer, others)
        for group in optimizer.param_groups:
            recipe._stepped.extend(map(weakref.ref, group["params"]))
        return recipe

    @cached_property
    def _stepped(self) -> list[weakref.ref[Any]]:
        """The parameters of the optimiser that it was read from."""
        return []


def optimiser_of(recipe: Recipe) -> OptimiserKind:
    return OPTIMISER_KINDS[recipe.optimizer]


def check_covers(recipe: Recipe, module: Any) -> None:
    """Refuse a recipe whose optimiser steps some of this module's parameters, but not all."""
    stepped = {id(each()) for each in recipe._stepped}
    left = [name for name, each in module.named_parameters() if id(each) not in stepped]
    if 0 < len(left) < len(list(module.parameters())):
        raise InputError(
            f"The recipe's optimiser leaves {left[0]!r} frozen. Give it all the module's "
            "parameters, or use wl.pytorch.forecast, which runs your own loop.",
            argument="recipe",
        )


def rate_at(recipe: Recipe, step: int, total: int) -> float:
    schedule = recipe.schedule
    start = recipe.warmup if isinstance(schedule, str) and schedule.endswith(AFTER_WARMUP) else 0
    share = (step - start) / (total - start) if step > start else 0.0
    try:
        factor = (schedule if callable(schedule) else SCHEDULES[schedule])(share)
    except TypeError as error:
        raise InputError(
            named("schedule") + f" must take the share of steps done ({error})."
        ) from error
    if callable(schedule):
        value = factor.item() if hasattr(factor, "item") else factor
        factor = _checks.number(value, named("schedule") + f"'s result at {share:.3g}")
    return recipe.lr * factor * min(1, (step + 1) / max(recipe.warmup, 1))
