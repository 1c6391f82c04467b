"""What a method of forecasting declares, and what it is given."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widelimit import _checks
from widelimit._backends import Backend, backend_name, choose_backend
from widelimit._copies.timer import Timer
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.descent import DescentOptions
from widelimit._descriptions.described import Described
from widelimit._descriptions.layers import Layers
from widelimit._results.curve import Curve
from widelimit._runtime.memory import ledger
from widelimit._training.task import Task
from widelimit._types import Array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from widelimit._kernels.kernel import KernelPair

Data = Dataset | Described
KernelMaker = Callable[[Layers, Array, np.dtype[Any], Backend], "KernelPair"]
SOLVERS = ("auto", "dense", "lanczos")
BYTES_PER_STEP = 200  # of a curve and its working arrays, in the method that takes most


NO_DESCENT = DescentOptions(None, None, False, False, 0.0, False)  # where a recipe takes its place


class Request(NamedTuple):
    """The checked arguments that every method receives."""

    descent: DescentOptions
    solver: str
    rtol: float | None
    dtype: np.dtype[Any]
    seed: int | None
    backend: str
    timer: Timer | None = None  # for the methods that make runs

    @classmethod
    def checked(
        cls,
        descent: DescentOptions,
        solver: str,
        rtol: float | None,
        dtype: DTypeLike,
        seed: int | None,
        backend: str | None,
    ) -> Request:
        if descent.steps is not None:
            ledger().require(BYTES_PER_STEP * len(descent.steps), "This curve", "Use fewer steps")
        name = backend_name(backend)
        if name == "gpu":
            choose_backend(name)  # fails now if there is no device, whatever the method needs
        return cls(
            descent,
            _checks.choice(solver, "solver", SOLVERS),
            None if rtol is None else _checks.tolerance(rtol, 0),
            _checks.precision(dtype),
            _checks.seed(seed),
            name,
        )

    def entropy(self) -> int:
        """Return the seed, or a new random number if there is none."""
        return int.from_bytes(os.urandom(16)) if self.seed is None else self.seed


class Limit(NamedTuple):
    """What else a method needs of the network and its training, and the method to turn to."""

    holds: Callable[[Layers, DescentOptions], bool]
    covers: str
    otherwise: str


class Method(NamedTuple):
    """A way to forecast.

    Attributes:
        curve: The forecast, for arguments that the method supports.
        data: The kinds of data that it takes.
        infinite_width: Whether it ignores the widths, so that narrow ones draw a warning.
        kernels: Its kernel matrices, if it has any. It then takes a `solver`, and can `predict`.
        counts_readout: Whether, on described data, a readout that trains alone has its real width.
        fault: Why its formula does not hold for this network and data, in words, or None.
        under_recipe: The forecast of a recipe, on either kind of data, if it has one.
        recipe_limit: What it cannot do in a task, in words, or None.
        takes_seconds: Whether it can stop at a limit on the time, with the estimate so far.
        check_rows: Refuses samples on which its kernels would give a wrong answer.
    """

    name: str
    curve: Callable[[Layers, Any, Request], Curve]
    data: tuple[type, ...]
    infinite_width: bool
    kernels: KernelMaker | None = None
    counts_readout: bool = False
    fault: Callable[[Layers, Any], str | None] = lambda layers, data: None
    limit: Limit | None = None
    under_recipe: Callable[[Task, Request], Curve] | None = None
    recipe_limit: Callable[[Task], str | None] = lambda task: None
    takes_seconds: bool = False
    check_rows: Callable[[Layers, Dataset, Request], None] = lambda layers, data, request: None
