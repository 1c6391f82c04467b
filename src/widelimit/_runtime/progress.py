"""Progress bars for long work. Only the outermost one shows."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from widelimit._runtime.config import settings, using


@contextmanager
def _bar(label: str, **options: Any) -> Iterator[Any]:
    """A tqdm bar, or None if none should show."""
    wanted = settings().progress
    if not (wanted or (wanted is None and sys.stderr is not None and sys.stderr.isatty())):
        yield None
        return
    from tqdm import tqdm

    with (
        tqdm(desc=label, delay=0 if wanted else 1, leave=False, **options) as bar,
        using(settings()._replace(progress=False)),
    ):
        yield bar


@contextmanager
def progress(label: str, total: int | None, unit: str) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each unit of work."""
    with _bar(label, total=total, unit=f" {unit}") as bar:
        yield (lambda: None) if bar is None else bar.update


class WorkBar:
    """A bar in percent, for work that is counted in arithmetic."""

    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def advance(self, work: float) -> None:
        """Threads call this at once, and may lose a little. `show` puts that right."""
        self._bar.update(max(0, min(work, self._bar.total - self._bar.n)))

    def show(self, done: float, total: float) -> None:
        if self._bar is not None:
            self._bar.total = max(total, done)
            self._bar.update(done - self._bar.n)


@contextmanager
def work_progress(label: str) -> Iterator[WorkBar]:
    """Inside it, `report_work` advances the bar, from any of this call's threads."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, at most about {remaining} more"
    with _bar(label, total=1, bar_format=layout, miniters=0) as bar:
        shown = WorkBar(bar)
        with using(settings()._replace(on_progress=None if bar is None else shown.advance)):
            yield shown


def report_work(work: float) -> None:
    if on_progress := settings().on_progress:
        on_progress(work)
