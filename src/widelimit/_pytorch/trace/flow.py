"""Which calls of a trace feed which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from widelimit._pytorch.trace.operations import SOUND_LAYERS
from widelimit._pytorch.trace.recorder import Event

NEAR = 10  # calls, within which a scaling or a softmax belongs to a product


class Flow:
    """The graph of a trace's events, which are named by their places in it."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._children: dict[int, list[int]] = defaultdict(list)
        for place in range(len(events)):
            for parent in self.parents(place):
                self._children[parent].append(place)
        ends = [place for place, each in enumerate(events) if each.name == "backward"]
        with_gradient = {place for place, each in enumerate(events) if each.has_gradient}
        # Without a backward pass, whatever has a gradient may be trained on.
        self.trained = self._reach(ends, self.parents, with_gradient.__contains__) or with_gradient

    def parents(self, place: int) -> list[int]:
        origins = (each.origin for each in self._events[place].operands)
        return [each.event for each in origins if each.event is not None]

    def children(self, place: int) -> list[int]:
        return self._children[place]

    @staticmethod
    def _reach(
        starts: Iterable[int],
        neighbours: Callable[[int], list[int]],
        passes: Callable[[int], bool],
        most_steps: float = float("inf"),
    ) -> set[int]:
        """Return the events that can be reached through those that pass."""
        found: set[int] = set()
        edge, steps = set(starts), 0
        while edge and steps < most_steps:
            edge = {each for place in edge for each in neighbours(place) if passes(each)} - found
            found |= edge
            steps += 1
        return found

    def _is_between_layers(self, place: int) -> bool:
        event = self._events[place]
        is_product = event.summing and event.summing.kind == "product"
        return not (is_product or SOUND_LAYERS.search(event.name))

    def around_attention(self, place: int) -> set[int]:
        """If a product gives attention's scores, return it and the calls that scale those."""
        after = self._reach([place], self.children, self._is_between_layers, NEAR)
        softmaxes = [each for each in after if self._events[each].name == "softmax"]
        if not softmaxes or len(self._events[place].shape) < 3:
            return set()
        on_the_way = self._reach(softmaxes, self.parents, after.__contains__)
        before = self._reach([place], self.parents, self._is_between_layers, NEAR)
        return {place} | on_the_way | before

    def is_measured(self, place: int) -> bool:
        """Whether a function of weights goes into a sum or a mean, before it meets any data."""

        def is_of_weights(each: int) -> bool:
            return self._events[each].kind == "weight"

        later = self._reach([place], self.children, is_of_weights, NEAR)
        sums = (self._events[each].summing for each in later | {place})
        return any(each and each.kind == "reduction" for each in sums)
