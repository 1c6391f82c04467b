"""The arguments of a `Recipe`, read from a PyTorch optimiser."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._descriptions.optimisers import OPTIMISER_KINDS
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._pytorch.chains import WAY_ON
from widelimit._runtime.extras import import_extra
from widelimit._wording import named

if TYPE_CHECKING:
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

# A schedule is taken for a function of the epoch or the step if it makes less than this share of
# its change between 0 and 1.
EARLY_CHANGE = 0.25


def _refusal(what: str) -> InputError:
    return InputError(f"The optimiser cannot be described: {what}.{WAY_ON}", argument="optimizer")


def _group_settings(group: Mapping[str, Any], name: str) -> dict[str, Any]:
    for option in "amsgrad", "maximize", "dampening":
        if group.get(option):
            raise _refusal(f"it has {option}={group[option]}, which our own loop lacks")
    if "max_momentum" in group:
        raise _refusal("its scheduler cycles the momentum, unless it has cycle_momentum=False")
    own = {key: group[key] for key in OPTIMISER_KINDS[name].settings}
    if "betas" in own:  # which may be tensors
        own["betas"] = tuple(map(float, own["betas"]))
    return own | {
        "optimizer": "adamw" if group.get("decoupled_weight_decay") else name,
        "lr": float(group.get("max_lr", group.get("initial_lr", group["lr"]))),
        "weight_decay": float(group["weight_decay"]),
    }


def _schedulers(optimiser: Optimizer, optim: ModuleType) -> list[LRScheduler]:
    """Return the schedulers that drive an optimiser, which itself keeps no record of them."""
    kind = optim.lr_scheduler.LRScheduler
    found = (each for each in gc.get_objects() if issubclass(type(each), kind))
    return [each for each in found if getattr(each, "optimizer", None) is optimiser]


def _counts_epochs(schedule: Callable[[float], float], epochs: int) -> bool:
    """Return whether a schedule seems to take the epoch or the step, as LambdaLR's do."""
    try:
        if "share" in inspect.signature(schedule).parameters:
            return False
        factors = np.array([float(schedule(epoch)) for epoch in range(epochs + 1)])
        early = [float(schedule(share)) for share in np.linspace(0, 1, 9).tolist()]
    except Exception:  # a function of the share may raise anything beyond 1
        return False
    plausible = factors.min() >= 0 and factors.max() <= 1
    return bool(plausible and np.ptp(early) < EARLY_CHANGE * np.ptp(factors))


def _check_rate_is_peak(
    optimiser: Optimizer, schedulers: list[LRScheduler], optim: ModuleType
) -> None:
    """Ask for `lr` if a scheduler may have replaced it by something else than its peak."""
    group = optimiser.param_groups[0]
    for each in schedulers:
        if isinstance(each, optim.lr_scheduler.CyclicLR):
            raise InputError(
                f"CyclicLR leaves its lowest rate, {group['initial_lr']:g}, on the optimiser, but "
                "schedule multiplies the peak. Give that, as "
                + named("lr", float(each.max_lrs[0]))
                + ".",
                argument="lr",
            )
    if not schedulers and "max_lr" not in group and group["initial_lr"] != optimiser.defaults["lr"]:
        warn(
            RegimeWarning,
            f"The rate is taken as {group['initial_lr']:g}, which a scheduler such as CyclicLR may "
            "have set. schedule multiplies the peak rate, so give that as " + named("lr") + ".",
            "lr",
        )


def _check_schedule(
    optimiser: Optimizer, epochs: int, given: Mapping[str, Any], optim: ModuleType
) -> None:
    """Refuse, or warn, where the rates of the user's loop may differ from the recipe's."""
    if callable(given.get("schedule")) and _counts_epochs(given["schedule"], epochs):
        warn(
            RegimeWarning,
            named("schedule") + " is called with the share of steps done, from 0 to 1, but this "
            "one changes mostly beyond 1, as a function of the epoch or the step does. For one of "
            f"the epoch, write lambda share: f(int({epochs} * share)). If it does take the share, "
            "name its argument share.",
            "schedule",
        )
    if {"schedule", "lr"} <= given.keys():
        return
    marked = "initial_lr" in optimiser.param_groups[0]  # as all but ReduceLROnPlateau do
    schedulers = _schedulers(optimiser, optim)
    if marked and not {"schedule", "warmup"} & given.keys():
        raise _refusal("a scheduler drives it. Say how, with schedule= or warmup=")
    if marked and "lr" not in given:
        _check_rate_is_peak(optimiser, schedulers, optim)
    if (marked or schedulers) and "schedule" not in given:
        warn(
            RegimeWarning,
            "A scheduler drives the optimiser, but the recipe keeps the rate constant after any "
            "warm-up. Give it as "
            + named("schedule")
            + ", or "
            + named("schedule", "constant")
            + " if that is right. wl.pytorch.forecast runs any scheduler as it is.",
            "schedule",
        )


def read_optimiser(optimiser: Optimizer) -> dict[str, Any]:
    """Return the settings that all of an optimiser's parameter groups share."""
    optim = import_extra("torch", "torch", "Recipe.from_torch").optim
    names = {getattr(optim, kind.torch_class): name for name, kind in OPTIMISER_KINDS.items()}
    if type(optimiser) not in names:
        raise _refusal(f"it is a {type(optimiser).__name__}, and not SGD, Adam or AdamW")
    if any(vars(optimiser).get(f"_optimizer_step_{when}_hooks") for when in ("pre", "post")):
        raise _refusal("it has a hook on its step")
    groups = [each for each in optimiser.param_groups if each["params"]] or optimiser.param_groups
    first, *others = (_group_settings(each, names[type(optimiser)]) for each in groups)
    differing = [key for key in first if any(each[key] != first[key] for each in others)]
    if differing or len({float(each["lr"]) for each in groups}) > 1:
        raise _refusal(f"its {len(groups)} parameter groups differ in {[*differing, 'lr'][0]}")
    return first


def check_guesses(optimiser: Optimizer, epochs: int, given: Mapping[str, Any]) -> None:
    """Say where a recipe may differ from the user's loop. `given` holds their own arguments."""
    _check_schedule(optimiser, epochs, given, import_extra("torch", "torch", "").optim)
    if "batch_size" not in given:
        warn(
            RegimeWarning,
            "An optimiser does not know its batches, so the recipe takes all the rows at each "
            "step. Give your loop's "
            + named("batch_size")
            + ", or "
            + named("batch_size", spelt="batch_size=None")
            + " if that is right.",
            "batch_size",
        )
