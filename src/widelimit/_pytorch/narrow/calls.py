"""A call to PyTorch, as a `TorchFunctionMode` sees it, and its place in the source."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeAlias

import torch

from widelimit._errors import InputError

Slot: TypeAlias = int | str  # an argument's position or keyword
Site: TypeAlias = tuple[str, str, int, int, int]  # see `site_of`
Place: TypeAlias = tuple[str, int]  # a file and a line

_TORCH, _TORCH_LAYERS = (f"{Path(each.__file__).parent}{os.sep}" for each in (torch, torch.nn))
_PLUMBING_OF_LAYERS = torch.nn.functional.__file__, torch.nn.modules.module.__file__
_OPERATORS = {"truediv": "div", "true_divide": "div", "multiply": "mul", "divide": "div"}


class CannotFollowError(InputError):
    """The user's code does something that no narrow copy can follow."""


def refusal(place: Place, what: str, fix: str, argument: str = "build") -> CannotFollowError:
    return CannotFollowError(
        f"{place[0]}:{place[1]}: {what}, which a narrow copy cannot follow. {fix}",
        argument=argument,
    )


@functools.lru_cache(4096)
def name_of(function: Callable[..., object]) -> str:
    """Return one name for all spellings: "mul" for `torch.mul`, `Tensor.mul` and the operator."""
    name = getattr(function, "__name__", "")
    if name == "__get__":  # an attribute, such as `.T`
        return str(getattr(getattr(function, "__self__", None), "__name__", ""))
    if name.startswith("__"):
        name = name.strip("_")
    return _OPERATORS.get(name, name).removeprefix("linalg_").removeprefix("special_")


class Call:
    """A function with its arguments, which can be read and replaced."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None,
    ) -> None:
        self.function, self.name = function, name_of(function)
        self.arguments: dict[Slot, Any] = dict(enumerate(arguments))
        self._count = len(arguments)
        self.arguments.update((keywords or {}).items())

    def get(self, position: int, keyword: str, default: object = None) -> Any:
        return self.arguments.get(position, self.arguments.get(keyword, default))

    def tensors(self) -> Iterator[tuple[Slot, torch.Tensor]]:
        """Yield the tensors among the arguments. Those in one list share its slot."""
        for slot, value in self.arguments.items():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, torch.Tensor):
                    yield slot, each

    def run(self) -> Any:
        keywords = {slot: value for slot, value in self.arguments.items() if isinstance(slot, str)}
        return self.function(*(self.arguments[slot] for slot in range(self._count)), **keywords)


def calling_frame(frame: FrameType) -> FrameType:
    """Return the frame that made a call, from the frame of the mode that intercepts it.

    That is the first one outside PyTorch's plumbing and other modes. It may be in a layer of
    `torch.nn`, so that a layer has the same site wherever it is called from.
    """
    while frame.f_back:
        code = frame.f_code
        file = code.co_filename
        is_layer = file.startswith(_TORCH_LAYERS) and file not in _PLUMBING_OF_LAYERS
        is_plumbing = file.startswith(_TORCH) and not is_layer
        if not is_plumbing and code.co_name != "__torch_function__":
            break
        frame = frame.f_back
    return frame


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("widelimit.")


def place_of(frame: FrameType) -> Place:
    """Return the nearest line, in this frame or its callers, that is not PyTorch's or ours."""
    while frame.f_back and (frame.f_code.co_filename.startswith(_TORCH) or is_ours(frame)):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def site_of(frame: FrameType) -> Site:
    """Identify the expression that a frame is at, in a way that holds on other machines.

    It is the file's and the function's names, the line within the function, and the columns.
    """
    return _site(frame.f_code.co_filename, frame.f_code, frame.f_lasti)


@functools.lru_cache(65536)
def _site(file: str, code: CodeType, instruction: int) -> Site:
    _, line, start, end = next(itertools.islice(code.co_positions(), instruction // 2, None))
    within = (line or 0) - code.co_firstlineno
    return Path(file).name, code.co_qualname, within, start or 0, end or 0
