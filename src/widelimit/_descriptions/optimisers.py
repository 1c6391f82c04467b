"""The optimisers that a recipe can name. `_training/optimisers.py` takes their steps."""

from __future__ import annotations

import math
from typing import Any, NamedTuple


class OptimiserKind(NamedTuple):
    """What the rest of the code needs to know of an optimiser.

    Attributes:
        torch_class: Its class in `torch.optim`.
        settings: The arguments of `Recipe` that it takes and some others do not, with defaults.
        usual_rates: The lowest and highest rate worth searching.
        safe_rate: The most that is suggested after it has diverged.
        weight_decay: The default.
        adaptive: Whether it divides each gradient by its running size. A step is then not linear
            in the gradient, so no kernel describes it.
        decoupled_decay: Whether it shrinks the weights directly, and not through the gradient.
    """

    torch_class: str
    settings: dict[str, Any]
    usual_rates: tuple[float, float]
    safe_rate: float = math.inf
    weight_decay: float = 0.0
    adaptive: bool = False
    decoupled_decay: bool = False

    @property
    def foreign_settings(self) -> dict[str, Any]:
        """The settings that only other optimisers take, with their defaults."""
        return {name: value for name, value in SETTINGS.items() if name not in self.settings}


_ADAM = OptimiserKind(
    "Adam", {"betas": (0.9, 0.999), "eps": 1e-8}, (3e-5, 3e-2), safe_rate=1e-3, adaptive=True
)
OPTIMISER_KINDS = {
    "sgd": OptimiserKind("SGD", {"momentum": 0.0, "nesterov": False}, (1e-3, 1)),
    "adam": _ADAM,
    "adamw": _ADAM._replace(torch_class="AdamW", weight_decay=0.01, decoupled_decay=True),
}
SETTINGS = {
    name: default for kind in OPTIMISER_KINDS.values() for name, default in kind.settings.items()
}
