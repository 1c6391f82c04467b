"""A progress bar for long work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from widelimit._runtime.config import settings, using


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each unit of work. Only the outermost bar shows."""
    wanted = settings().progress
    if not (wanted or (wanted is None and sys.stderr is not None and sys.stderr.isatty())):
        yield lambda: None
        return
    from tqdm import tqdm

    delay = 0 if wanted else 1
    with (
        tqdm(desc=label, total=total, unit=f" {unit}", delay=delay, leave=False) as bar,
        using(settings()._replace(progress=False)),
    ):
        yield bar.update
