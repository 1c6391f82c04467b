"""The errors and warnings of the public interface."""

import sys
import warnings


class WidelimitError(Exception):
    """The base of every error that widelimit raises."""


class InputError(WidelimitError, ValueError):
    """An argument or a file cannot be used as it is."""


class MemoryBudgetError(WidelimitError, MemoryError):
    """The work cannot fit in the memory allowed."""


class BackendError(WidelimitError, RuntimeError):
    """A device, a cluster or an optional package is missing or has failed."""


class DivergenceError(WidelimitError, RuntimeError):
    """Gradient descent diverges at this learning rate."""


class AccuracyWarning(UserWarning):
    """A number is less accurate than was asked or is documented."""


class RegimeWarning(UserWarning):
    """A number is right, but the theory behind it does not fit the question."""


def warn(category: type[Warning], message: str) -> None:
    """Warn at the caller's own line, however deep in the package the cause is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] == "widelimit":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
