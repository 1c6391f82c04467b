"""The random numbers that `build` draws: which weights come from them, and from what seed."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from widelimit._errors import InputError
from widelimit._pytorch.narrow.calls import Call, name_of

RANDOM = re.compile(r"^(rand|bernoulli|orthogonal_)|(^|_)(uniform|normal)_?$")


def loaded_weights_error(what: str) -> InputError:
    return InputError(
        f"build loads {what}. A narrow copy cannot start from weights that fit the real width "
        "only. Forecast training from scratch, or keep the loaded part at its full size, and let "
        "the width be that of the new layers.",
        argument="build",
    )


class Draws(TorchFunctionMode):  # type: ignore[misc]
    """Notes which tensors hold random draws, and which were overwritten with other values."""

    def __init__(self) -> None:
        super().__init__()
        self._is_drawn: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()

    def _drawn(self, tensor: Tensor) -> bool | None:
        is_dense = tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor)
        return self._is_drawn.get(tensor.untyped_storage()) if is_dense else None

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        call = Call(function, arguments, keywords)
        result = call.run()
        is_tensor = isinstance(result, Tensor) and not nn.parameter.is_lazy(result)
        if is_tensor and result.layout == torch.strided:
            sources = [self._drawn(tensor) for _, tensor in call.tensors()]
            if call.name == "copy_":
                self._is_drawn[result.untyped_storage()] = bool(sources[-1])
            elif RANDOM.search(call.name) or any(sources):
                self._is_drawn[result.untyped_storage()] = True
        return result

    def refuse_loaded(self, narrow: nn.Module, real: nn.Module) -> None:
        """Refuse a parameter that is drawn in a narrow build, but loaded in the real one."""
        of_narrow = dict(narrow.named_parameters())
        for name, parameter in real.named_parameters():
            drawn = self._drawn(parameter)
            # Some initialisers skip the `meta` device, so there only an overwriting tells.
            is_loaded = drawn is False or (drawn is None and not parameter.is_meta)
            if is_loaded and name in of_narrow and self._drawn(of_narrow[name]):
                raise loaded_weights_error(f"{name!r} at the real width, but not in a narrow build")


class IndependentDraws(TorchFunctionMode):  # type: ignore[misc]
    """Mixes the present seed into any that `build` sets, so that each run has its own weights."""

    def __init__(self) -> None:
        super().__init__()
        self._seed = torch.initial_seed()
        self._ours = {self._seed}

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object] = (),
        keywords: dict[str, object] | None = None,
    ) -> object:
        keywords = keywords or {}
        if RANDOM.search(name_of(function)):
            if (theirs := torch.initial_seed()) not in self._ours:
                mixed = int(np.random.SeedSequence([self._seed, theirs]).generate_state(1)[0])
                self._ours.add(mixed)
                torch.manual_seed(mixed)
            if "generator" in keywords:
                keywords = keywords | {"generator": None}
        return function(*arguments, **keywords)
