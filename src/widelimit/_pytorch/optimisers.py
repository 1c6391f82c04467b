"""The arguments of a `Recipe`, read from a PyTorch optimiser."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from widelimit._descriptions.optimisers import OPTIMISER_KINDS
from widelimit._errors import InputError
from widelimit._pytorch.chains import WAY_ON
from widelimit._runtime.extras import import_extra

if TYPE_CHECKING:
    from torch.optim import Optimizer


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
