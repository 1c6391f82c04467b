"""The errors and warnings of the public interface."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from widelimit._stored import Stored
from widelimit._wording import parts_of, printable

OWN_FRAMES = "widelimit", "contextlib"  # which runs the code that follows a `with` block
MOST_ERROR = 0.05  # a result whose relative error may be larger is refused, and not warned of


class _StoredException(Stored, Exception):
    def __getnewargs__(self) -> tuple[object, ...]:
        return self.args


class WidelimitError(_StoredException):
    """The base of every error that widelimit raises.

    Attributes:
        argument: The name of the argument at fault, or None if no single one is.
    """

    def __init__(self, *args: object, argument: str | None = None, **fields: object) -> None:
        super().__init__(*args)
        # Unless it is given, the argument at fault is the one that the message opens with.
        opening = parts_of(args[0])[0] if args else ""
        self.argument = argument or (None if isinstance(opening, str) else opening[0])
        vars(self).update(fields)

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(WidelimitError, ValueError):
    """An argument or a file cannot be used as it is."""


class NotCoveredError(InputError):
    """No formula covers the question, though a simulation could answer it."""


class MemoryBudgetError(WidelimitError, MemoryError):
    """The work cannot fit in the memory allowed. `needed` and `budget` are in bytes."""

    needed: float | None = None
    budget: float | None = None

    def __new__(cls, *args: object, **fields: object) -> "MemoryBudgetError":
        # Unpickling calls this, and MemoryError's own refuses such a subclass.
        return Exception.__new__(cls, *args)


class BackendError(WidelimitError, RuntimeError):
    """A device, a cluster or an optional package is missing or has failed."""


class MissingExtraError(BackendError, ImportError):
    """An optional package is not installed."""


class NoDeviceError(BackendError):
    """The machine has no CUDA device, or no driver for one."""


class DivergenceError(WidelimitError, RuntimeError):
    """Training diverges at the rate `lr`. Real runs give the `step`, and a recipe's the `epoch`."""

    lr: float | None = None
    step: int | None = None
    epoch: int | None = None


class AccuracyWarning(_StoredException, UserWarning):
    """A number is less accurate than was asked or is documented. `argument` is as in errors."""

    argument: str | None = None


class RegimeWarning(_StoredException, UserWarning):
    """A number is right, but the theory behind it does not fit the question."""

    argument: str | None = None


Topic = tuple[type[Warning], str | None]  # a kind of warning, and its argument
_GIVEN: ContextVar[set[Topic] | None] = ContextVar("given", default=None)


@contextmanager
def once_each(*dealt_with: Topic) -> Iterator[None]:
    """In a block that repeats its work, warn only once on each topic, and never on these."""
    token = _GIVEN.set({*dealt_with, *(_GIVEN.get() or ())})
    try:
        yield
    finally:
        _GIVEN.reset(token)


def warn(category: type[Warning], message: str, argument: str | None = None) -> None:
    """Warn at the caller's own line, however deep in the package the cause is."""
    if (given := _GIVEN.get()) is not None:
        if (category, argument) in given:
            return
        given.add((category, argument))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in OWN_FRAMES:
        frame, level = frame.f_back, level + 1
    warning = category(printable(message))
    vars(warning).update(argument=argument)
    warnings.warn(warning, stacklevel=level)


def report_inaccuracy(
    error: float,
    message: str,
    argument: str | None = None,
    refusal: type[WidelimitError] = InputError,
) -> None:
    """Warn of a result that missed its tolerance, or refuse it if its `error` makes it wrong."""
    if not error <= MOST_ERROR:
        raise refusal(message, argument=argument)
    warn(AccuracyWarning, message, argument)
