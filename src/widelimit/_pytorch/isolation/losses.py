"""The training losses of a run, as its calls to `backward` show them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from widelimit._pytorch.isolation.overlay import Overlay
from widelimit._pytorch.isolation.patches import StandIn, replaced
from widelimit._pytorch.isolation.redirects import Function

FIRST_LOSSES = 4


class SeenEnough(BaseException):
    """Ends a run after its first losses. It passes a program's own `except Exception`."""


class Losses:
    """A run's first losses, and its last. They stay tensors, since reading one waits for a GPU.

    Attributes:
        only_first: Whether to raise `SeenEnough` when the first are known.
    """

    def __init__(self) -> None:
        self.first: list[torch.Tensor] = []
        self.last: torch.Tensor | None = None
        self.only_first = False

    def _backward(self, overlay: Overlay, backward: Function, /, *given: Any, **named: Any) -> Any:
        overlay.training = True
        if given and isinstance(given[0], torch.Tensor) and given[0].numel() == 1:
            self.last = given[0].detach()
            if len(self.first) < FIRST_LOSSES:
                self.first.append(self.last.clone())
            if self.only_first and len(self.first) == FIRST_LOSSES:
                raise SeenEnough
        return backward(*given, **named)

    @contextmanager
    def watching(self) -> Iterator[None]:
        stand_in = StandIn(torch.autograd.backward, self._backward)
        _WATCHING.append(self)
        try:
            with replaced(torch.autograd, "backward", stand_in):
                yield
        finally:
            _WATCHING.pop()


_WATCHING: list[Losses] = []  # one thread at a time runs the user's code


def first_and_last_loss() -> list[float]:
    """Return those of the run that is under way, or an empty list if it has had none."""
    losses = _WATCHING[-1]
    return [] if losses.last is None else [float(losses.first[0]), float(losses.last)]
