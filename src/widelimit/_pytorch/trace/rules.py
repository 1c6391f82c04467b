"""What a trace finds, as plain data that can be stored, or sent to another process."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from widelimit._pytorch.narrow.axes import Shape
from widelimit._pytorch.narrow.calls import Site, Slot
from widelimit._results.adjustment import Adjustment
from widelimit._stored import reduced

Key: TypeAlias = tuple[str, Site]  # an operation's name, and its site
Action: TypeAlias = Literal[
    "number",  # multiply a number or a constant tensor by the factor
    "operand",  # the same for an activation, by the ratio of its sizes
    "result",  # multiply the result by the factor
    "shift",  # add the factor's logarithm to the result
    "weight",  # show a weight at its real size
    "direction",  # a weight over its norm: put the result in the copy's units
    "tied",  # a product with an embedding's table: add what a tied readout adds
    "clip",  # clamp gradients at limits in their own units
    "table",  # repeat a constant's entries in pairs
    "dropout",  # share masks between pairs
    "recurrent",  # the same, between a recurrent network's layers
    "groups",  # give a group norm's groups about as many channels as the real ones have
]
EXACT = 1e-5  # the relative error up to which values follow a law. Some were rounded to float32


class Growth(NamedTuple):
    """A quantity that goes as (width + offset)^power, or else has a known `real` value."""

    power: float = 0.0
    offset: float = 0.0
    real: float | None = None

    def ratio(self, width: int, real_width: int, own: float = math.nan) -> float:
        """Return its real value over its value at this width, which is `own`."""
        if self.real is not None:
            return self.real / own
        return float(((real_width + self.offset) / (width + self.offset)) ** self.power)

    def __str__(self) -> str:
        return "the width" if self.power in (0, 1) else f"width^{self.power:.3g}"

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)


def exact_growth(widths: Sequence[int], values: Sequence[float]) -> Growth | None:
    """Return the law that all these values follow, if it is a power of the width or of a line."""
    if not (min(values) > 0 or max(values) < 0):
        return None
    shares = [each / values[0] for each in values]
    power = math.log(shares[-1]) / math.log(widths[-1] / widths[0])
    laws = [Growth(round(power, 5))]
    for each in 1, -1, 0.5, -0.5:
        if slope := (shares[-1] ** (1 / each) - 1) / (widths[-1] - widths[0]):
            laws.append(Growth(each, round(1 / slope - widths[0], 3)))
    for law in laws:
        # Widths are whole numbers, so another offset would be a chance fit.
        if law.offset == round(4 * law.offset) / 4 and widths[0] + law.offset > 0:
            expected = (law.ratio(widths[0], width) for width in widths)
            if all(abs(a / b - 1) < 3 * EXACT for a, b in zip(expected, shares, strict=True)):
                return law
    return None


class Term(NamedTuple):
    """One part of a factor: a ratio of real to own, raised to an exponent.

    The ratio is that of the size of an `axis` of the rule's operand, or else of its value.
    """

    growth: Growth
    exponent: float = 1.0
    axis: int | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)


class Rule(NamedTuple):
    """One change to a call. `slot` is its operand, and `parameter` the weight that this is."""

    action: Action
    slot: Slot = 0
    terms: tuple[Term, ...] = ()
    parameter: str = ""

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)


def marks_of(shapes: Iterable[Sequence[int]], numbers: Iterable[float]) -> list[float]:
    """Return the logarithms of a call's sizes and numbers."""
    values = [*(size for shape in shapes for size in shape), *numbers]
    return [math.log(abs(each) or 1) for each in values]


class Case(NamedTuple):
    """The rules for one of the calls that a site makes, and the marks to recognise that call by.

    Attributes:
        marks: For each of the call's sizes and numbers, the intercept and slope of its logarithm
            against the width's.
    """

    rules: tuple[Rule, ...]
    marks: tuple[tuple[float, float], ...] = ()

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)


class Corrections(NamedTuple):
    """All that copies of one program must do otherwise than plain builds.

    Attributes:
        cases: For each site with a rule, its calls in order. There is one if all have equal rules.
        owners: The modules in whose `forward` those sites lie. "" is the model itself, and None
            stands for the code outside it.
        summed: By name, the axes of bare parameters that are summed over.
        settings: By a parameter group's first parameter, the settings that follow the width.
        failure: Why the trace could not be made, if it could not.
    """

    cases: Mapping[Key, tuple[Case, ...]] = {}
    owners: frozenset[str | None] = frozenset()
    summed: Mapping[str, Shape] = {}
    settings: Mapping[str, Mapping[str, Growth]] = {}
    adjustments: tuple[Adjustment, ...] = ()
    failure: str | None = None
