"""How much of its initial weights a copy loses to a penalty, under an adaptive optimiser.

It loses them sooner than the real model does, for the reason given in `_training/erosion.py`.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.optim import Optimizer

WATCHED_WEIGHTS = 2**16


class Erosion:
    """Watches one parameter from before training, if there is one."""

    def __init__(self, parameter: Tensor | None) -> None:
        self._parameter, self._is_adaptive = parameter, False
        self._initial = self._values()
        self._left_by_decay = 1.0  # if that is decoupled, as AdamW's is, which copies follow

    def _values(self) -> Tensor:
        values = torch.zeros(1) if self._parameter is None else self._parameter.detach()
        return values.flatten()[:WATCHED_WEIGHTS].to(torch.float32, copy=True)

    def note_step(self, optimiser: Optimizer) -> None:
        for group in optimiser.param_groups:
            if "eps" in group and any(each is self._parameter for each in group["params"]):
                self._is_adaptive = True
                self._left_by_decay *= 1 - float(group.get("lr") or 0) * group.get(
                    "weight_decay", 0
                )

    def share(self) -> float:
        """Return how far ⟨W, W₀⟩/‖W₀‖² lies below what decoupled decay would leave."""
        if not self._is_adaptive:
            return 0.0
        initial = self._initial
        left = self._values().to(initial) @ initial / (initial @ initial)
        return float((self._left_by_decay - left).nan_to_num().clamp(0, 1))
