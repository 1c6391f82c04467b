"""Lining up traces of several widths, call by call, to see what follows the width and how."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.calls import Place, Slot, refusal
from widelimit._pytorch.trace.recorder import Event, Trace
from widelimit._pytorch.trace.rules import EXACT, Growth, Key, exact_growth

Reader: TypeAlias = Callable[[Event], float | None]
ByKey: TypeAlias = dict[Key, list[Event]]


def _by_key(trace: Trace) -> ByKey:
    found = defaultdict(list)
    for event in trace.events:
        found[event.key].append(event)
    return dict(found)


def _form(event: Event) -> list[object]:
    """Return what two calls must share for their sizes and numbers to be compared."""
    ranks = [(each.slot, len(each.shape)) for each in event.operands]
    return [*dict(ranks).items(), len(event.shape), *event.numbers]


def _are_equal(values: Sequence[float]) -> bool:
    return math.isclose(min(values), max(values), rel_tol=EXACT)


def _is_monotonic(values: Sequence[float]) -> bool:
    return list(values) in (sorted(values), sorted(values, reverse=True))


class Comparison:
    """Traces in the order of their widths, and the means to get more evidence where it is needed.

    Args:
        repeat: Traces the build of a width again, from other seeds. What then changes depends on
            the data or on chance, and not on the width.
        trace_real: Traces the real model without its values, as far as that goes.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        real_shapes: dict[str, Shape],
        repeat: Callable[[int], Trace],
        trace_real: Callable[[], Trace | None],
    ) -> None:
        self.traces, self.widths = traces, [each.width for each in traces]
        self._repeat, self._trace_real = repeat, trace_real
        self._events = [_by_key(each) for each in traces]
        self._real_sizes = {
            tuple(each.shapes[name][axis] for each in traces): size
            for name, shape in real_shapes.items()
            for axis, size in enumerate(shape)
        }

    @functools.cached_property
    def repeats(self) -> list[Trace]:
        return [self._repeat(width) for width in (self.widths[0], self.widths[-1])]

    @functools.cached_property
    def repeated_events(self) -> list[ByKey]:
        return [_by_key(each) for each in self.repeats]

    @functools.cached_property
    def real_events(self) -> ByKey:
        trace = self._trace_real()
        return _by_key(trace) if trace else {}

    def real_size(self, sizes: Sequence[float]) -> float | None:
        """Return the real size of a parameter's axis that has these sizes in the traces."""
        return self._real_sizes.get(tuple(map(int, sizes)))

    def wide_axes(self, parameter: str) -> Shape:
        first, last = (self.traces[place].shapes[parameter] for place in (0, -1))
        return tuple(axis for axis in range(len(first)) if first[axis] != last[axis])

    def calls(self) -> Iterator[tuple[int, Aligned]]:
        """Yield the first trace's calls that the others made too, each with its place in it."""
        seen: dict[Key, int] = defaultdict(int)
        for place, event in enumerate(self.traces[0].events):
            turn, lists = seen[event.key], [each.get(event.key, []) for each in self._events]
            seen[event.key] += 1
            if all(turn < len(each) and _form(each[turn]) == _form(event) for each in lists):
                in_loop = len(set(map(len, lists))) > 1
                yield place, Aligned(self, [each[turn] for each in lists], turn, in_loop)

    def growth(
        self,
        values: Sequence[float],
        repeated: Callable[[], Sequence[float | None]],
        real: Callable[[], float | None] | None,
        place: Place,
        what: str = "a number",
    ) -> Growth | None:
        """Return how values follow the width, or None if they do not.

        With `real` None, a growth that follows no law is left unknown. Otherwise it is refused,
        unless `real` gives its real value.
        """
        if _are_equal(values) or not _is_monotonic(values):
            return None
        if law := exact_growth(self.widths, values):
            return law
        if len(values) < 3:  # a third width will tell
            return Growth()
        again = zip((values[0], values[-1]), repeated(), strict=True)
        if not all(second is not None and _are_equal([first, second]) for first, second in again):
            return None
        if real is None:
            return Growth()
        if (value := real()) is not None and all(values):
            return Growth(real=value)
        listed = ", ".join(f"{each:.4g}" for each in values)
        raise refusal(
            place,
            f"{what} is {listed} at the widths {self.widths}. That is no power of the width",
            "Compute it from the real width, in every build.",
        )


class Aligned:
    """One call, as each of the traces made it.

    Attributes:
        event: The narrowest trace's.
        in_loop: Whether its site is visited more often at some widths, as in a loop over heads.
    """

    def __init__(self, whole: Comparison, events: list[Event], turn: int, in_loop: bool) -> None:
        self._whole, self._turn = whole, turn
        self.events, self.event, self.in_loop = events, events[0], in_loop

    def _read(self, by_key: ByKey, read: Reader) -> float | None:
        if events := by_key.get(self.event.key):
            with suppress(LookupError, StopIteration):  # it was a call of another form
                return read(events[self._turn % len(events)])
        return None

    def growth(self, read: Reader, is_size: bool = False, needed: bool = True) -> Growth | None:
        """Return how what `read` gives follows the width. Its real value may not be `needed`."""
        values = [value for each in self.events if (value := read(each)) is not None]
        if len(values) < len(self.events):
            return None

        def real() -> float | None:
            known = self._whole.real_size(values) if is_size else None
            return known or self._read(self._whole.real_events, read)

        return self._whole.growth(
            values,
            lambda: [self._read(each, read) for each in self._whole.repeated_events],
            real if needed else None,
            self.event.place,
        )

    def axis_growth(self, slot: Slot | None, axis: int, needed: bool = True) -> Growth | None:
        """Return how an axis of an operand grows, or with a `slot` of None, one of the result."""

        def size(event: Event) -> int:
            return (event if slot is None else event.operand(slot)).shape[axis]

        if size(self.events[-1]) <= size(self.event):
            return None
        return self.growth(size, True, needed)

    def is_wide(self, slot: Slot | None, axes: Sequence[int] | None = None) -> bool:
        """Whether an operand, or the result, is wide along one of these axes, or along any."""
        rank = len((self.event if slot is None else self.event.operand(slot)).shape)
        chosen = range(rank) if axes is None else axes
        return rank > 0 and any(self.axis_growth(slot, axis, needed=False) for axis in chosen)
