"""The warnings in which other packages give notice of their own future."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

from numpy.exceptions import VisibleDeprecationWarning

NOTICES = DeprecationWarning, PendingDeprecationWarning, FutureWarning, VisibleDeprecationWarning


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    """Ignore them, even under `-W error`, around work that runs none of the user's own code."""
    with warnings.catch_warnings():
        for category in NOTICES:
            warnings.simplefilter("ignore", category)
        yield
