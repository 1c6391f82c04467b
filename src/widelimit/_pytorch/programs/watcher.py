"""Watching the steps of the user's loop as it trains one model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from widelimit._errors import InputError
from widelimit._pytorch.isolation.patches import StandIn, replaced
from widelimit._pytorch.narrow.model import check_own_parameters
from widelimit._pytorch.narrow.steps import STEPPING, UNITS
from widelimit._pytorch.programs.erosion import Erosion
from widelimit._pytorch.random_state import seed_everything
from widelimit._runtime.threads import stop_if_cancelled

CHECKED_STEPS = 3  # the first steps, before each of which the weights must be the run's own
SAMPLED_WEIGHTS = 256  # of a parameter, by which its values are recognised
RELATED = 0.5  # the cosine between two such samples, below which they are from different models


class EnoughSteps(BaseException):
    """Ends a run early. It is no `Exception`, so that the user's loop does not catch it."""


def _sample(parameter: Tensor) -> Tensor:
    """Return evenly spaced entries of a parameter."""
    values = parameter.detach().flatten()
    spaced = values[:: len(values) // SAMPLED_WEIGHTS | 1][:SAMPLED_WEIGHTS]
    return spaced.to(torch.float32, copy=True)


class Watcher:
    """A context manager that watches one run, from inside the optimisers' steps.

    It counts the steps, refuses weights that are not the run's own, and keeps runs independent.

    Args:
        settings: By the name of a group's first parameter, factors for the group's settings.

    Attributes:
        other_shapes: Those of the parameters that were stepped, but are not the model's.
        enough: Gets the count after each step, and ends the run with `EnoughSteps` if it is true.
        on_step: Gets each optimiser that is about to step the model.
    """

    def __init__(self, model: nn.Module, settings: Mapping[str, Mapping[str, float]]) -> None:
        self._model, parameters = model, dict(model.named_parameters())
        self._settings = {id(model.get_parameter(name)): own for name, own in settings.items()}
        self._wide = {
            name: each
            for name, each in parameters.items()
            if hasattr(each, UNITS) and each.shape != getattr(each, UNITS).real_shape
        }
        self._initial = {name: _sample(each) for name, each in self._wide.items()}
        self._largest = max(self._wide, key=lambda name: self._wide[name].numel(), default=None)
        self._samples = [self._initial[self._largest]] if self._largest else []
        self.erosion = Erosion(self._wide.get(self._largest or ""))
        self._loaded: list[str] = []
        self._undo = ExitStack()
        self._leader, self._counts, self._check_due, self._seed = 0, False, False, 0
        self._unstepped = {id(each) for each in parameters.values() if each.requires_grad}
        self.steps = 0
        self.other_shapes: set[tuple[int, ...]] = set()
        self.enough: Callable[[int], bool] = lambda _: False
        self.on_step: Callable[[Optimizer], None] = lambda _: None

    def __enter__(self) -> Watcher:
        self._run_seed, STEPPING.observer = torch.initial_seed(), self
        loading = StandIn(nn.Module.load_state_dict, self._load, is_method=True)
        self._undo.enter_context(replaced(nn.Module, "load_state_dict", loading))
        return self

    def __exit__(self, *_: object) -> None:
        STEPPING.observer = None
        self._undo.close()

    def _load(
        self, _: object, load: Callable[..., object], module: nn.Module, *given: Any, **named: Any
    ) -> object:
        """Note a load before the first step, since a lenient one changes only the real model."""
        if not self.steps:
            own = set(map(id, module.parameters()))
            self._loaded += [name for name, each in self._wide.items() if id(each) in own]
        return load(module, *given, **named)

    @property
    def has_stepped_all(self) -> bool:
        return not self._unstepped

    def settings_for(self, parameter: Tensor) -> Mapping[str, float]:
        return self._settings.get(id(parameter), {})

    def _keep_independent(self) -> None:
        """Go on from a seed of the run's own, at the first step and after the loop has set one.

        What the loop drew from its seed until then, such as a split of the data, stays its own.
        """
        if torch.initial_seed() != self._seed or not self.steps:
            self._seed = int(
                np.random.SeedSequence([self._run_seed, self.steps]).generate_state(1)[0]
            )
            seed_everything(self._seed)

    def before_step(self, optimiser: Optimizer, parameters: Sequence[Tensor]) -> None:
        stop_if_cancelled()
        if self.steps < CHECKED_STEPS:
            every = (each for group in optimiser.param_groups for each in group["params"])
            self.other_shapes |= {tuple(each.shape) for each in every if not hasattr(each, UNITS)}
        if not self.steps and self._wide:
            check_own_parameters(self._model)
        if not parameters:
            return
        # A loop may have several optimisers. Only the first one's steps are counted.
        if not self._leader:
            self._leader = id(parameters[0])
            self._check_untouched()
        elif self._check_due or self.steps <= CHECKED_STEPS:
            self._check_own_weights()
        self._check_due, self._counts = False, self._leader in map(id, parameters)
        self._unstepped.difference_update(map(id, parameters))
        self._keep_independent()
        self.erosion.note_step(optimiser)
        self.on_step(optimiser)

    def after_step(self) -> None:
        if self._largest:
            self._samples.append(_sample(self._wide[self._largest]))
        if self._counts:
            self.steps += 1
            if self.enough(self.steps):
                raise EnoughSteps

    def _check_untouched(self) -> None:
        """Refuse a loop that changed a parameter with a wide axis before its first step."""
        if self._loaded:
            raise InputError(
                f"train calls load_state_dict on {self._loaded[0]!r} before its first step. A "
                "narrow copy cannot start from weights that fit the real width only. Forecast "
                "training from scratch, or load a part that keeps its full size, in build.",
                argument="train",
            )
        # A loop may well set a bias of a fixed size, such as the readout's to the targets' mean.
        for name, parameter in self._wide.items():
            initial = self._initial[name].to(parameter)
            if not torch.allclose(
                _sample(parameter).to(parameter), initial, atol=0, equal_nan=True
            ):
                raise InputError(
                    f"train draws or loads {name!r} again before its first step, which undoes "
                    "the copy's scaling. Set all the initial weights in build.",
                    argument="train",
                )

    def _check_own_weights(self) -> None:
        """Refuse weights that are unrelated to those after every earlier step of this run.

        Restoring one of the run's own checkpoints therefore passes.
        """
        if not self._largest:
            return
        now = _sample(self._wide[self._largest])
        if torch.equal(now, self._samples[-1].to(now)):
            return
        earlier = torch.stack([each.to(now) for each in self._samples])
        if functional.cosine_similarity(earlier, now[None]).max() < RELATED:
            raise InputError(
                f"train draws {self._largest!r} again, or loads another model's weights, after "
                f"step {self.steps}. A copy must keep its own. Restoring its own "
                "checkpoint is fine.",
                argument="train",
            )

    def after_report(self) -> None:
        if self.steps:
            self._check_own_weights()
            self._check_due = True

    def check_stepped(self) -> None:
        if not self.steps:
            raise InputError(
                "train never stepped a torch.optim optimiser on the model that it was given. "
                "Copies are scaled inside optimizer.step(), so make an optimiser of "
                "model.parameters() in train. One of your own must subclass torch.optim.Optimizer.",
                argument="train",
            )
