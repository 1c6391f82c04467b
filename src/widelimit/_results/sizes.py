"""Test scores against the width, and against the number of training rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._checks import read_only
from widelimit._results.curve import as_frame, json_ready
from widelimit._stored import Stored
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MANY_IDLE = 0.075  # as a share of the units
# A learning curve has flattened if twice the rows would lower its loss by less than the first
# share, and surely by less than the second.
FLAT_GAIN, SURELY_BELOW = 0.02, 0.12


@dataclass(frozen=True, eq=False, repr=False)
class _BySize(Stored):
    def __post_init__(self) -> None:
        self._restore(vars(self))

    def _restore(self, state: dict[str, Any]) -> None:
        for value in (*state.values(), *state.get("error_bar", {}).values()):
            if isinstance(value, np.ndarray):
                read_only(value)
        super()._restore(state)

    def columns(self) -> dict[str, Array]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data for strict JSON, in which infinity is the string "inf"."""
        return {each.name: json_ready(getattr(self, each.name)) for each in fields(self)}

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each size."""
        return as_frame(self.columns())


@dataclass(frozen=True, eq=False, repr=False)
class WidthCurve(_BySize):
    """The test scores of a network whose readout alone is trained, at each width.

    Printing it says where the peak is, and what width is enough.

    Attributes:
        widths: The numbers of units in the last hidden layer.
        test_loss: Σ‖f(x) − y‖²/2m over the test rows, averaged over the random weights. Without a
            ridge it is infinite at the peak itself.
        bias, variance: Its two parts: the loss of the mean prediction, and the rest.
        test_error: For classes, the error rate of one network.
        limit_loss, limit_error: Those scores at infinite width.
        peak_width: Where double descent peaks, or None if the loss has no peak.
        enough_width: From this width on, the loss is within 5% of `limit_loss` or below it. It is
            None if that takes over a million units for each row.
        best_width, best_loss: Where the loss is least, which is usually at infinite width. Each
            half of the test rows is scored at the width that the other half chose.
        ridge: The penalty on the readout.
        idle_share: The share of units that are off, or nearly so, on the training rows. Where it is
            large, as deep in a ReLU network, the curve is too low up to the peak.
        method: "asymptotic" for described data's formula, or "kernel" for rows or samples.
        error_bar: For a mean over samples, half-widths by name that cover their scatter.
    """

    widths: Array
    test_loss: Array
    bias: Array
    variance: Array
    test_error: Array | None
    limit_loss: float
    limit_error: float | None
    peak_width: int | None
    enough_width: int | None
    best_width: float
    best_loss: float
    ridge: float
    idle_share: float
    method: str = "kernel"
    error_bar: dict[str, Array] = field(default_factory=dict)

    def columns(self) -> dict[str, Array]:
        """The arrays by their names in tables."""
        names = "test_loss", "bias", "variance", "test_error"
        found = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        bars = {f"{name}_error_bar": bar for name, bar in self.error_bar.items()}
        return {"width": self.widths} | found | bars

    @property
    def notes(self) -> list[str]:
        """What the curve says, in sentences."""
        limit = f"infinite width, where the test loss is {self.limit_loss:.3g}"
        notes = [f"No practical width comes within 5% of {limit}. A ridge would help."]
        if self.enough_width is not None:
            notes = [f"A width of {self.enough_width:,} comes within 5% of {limit}."]
        if self.best_loss < (1 - FLAT_GAIN) * self.limit_loss:
            best = (
                f"The best width is about {self.best_width:,.0f}, with a test loss of "
                f"{self.best_loss:.3g}. Wider ones fit noise, and need a larger ridge."
            )
            notes = [best, *notes] if self.best_width < (self.enough_width or math.inf) else [best]
        if self.peak_width is not None:
            notes.append(
                f"The loss peaks at a width of about {self.peak_width:,}, where the readout can "
                "just fit the training rows. A larger ridge flattens that peak."
            )
        if self.idle_share > MANY_IDLE:
            notes.append(
                f"About {self.idle_share:.0%} of the units are nearly idle, so with fewer units "
                "than rows, real scores may be half as high again, or more."
            )
        return notes

    def __repr__(self) -> str:
        span = f"{len(self.widths)} widths from {self.widths.min():,} to {self.widths.max():,}"
        return "\n".join([f"WidthCurve({span}, ridge={self.ridge:.3g})", *self.notes])

    def plot(self, ax: Axes | None = None, *, metric: str = "loss") -> Axes:
        """Draw the loss with its bias and variance, or with metric="error" the error rate."""
        from widelimit._plots.sizes import plot_width_curve

        return plot_width_curve(self, ax, metric)


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(_BySize):
    """The test scores of an infinitely wide network's mean prediction, by the rows it trains on.

    Printing it says what twice the data would buy.

    Attributes:
        rows: The numbers of training rows.
        test_loss, test_error: Σ‖f(x) − y‖²/2m over the test rows, and for classes the error rate.
        extrapolated: Which points are forecasts, beyond the `n` rows at hand.
        error_bar: By name, half-widths that hold about 19 times in 20. A forecast's is for the
            score on these test rows, after adding more rows like yours. A measured point's is for
            the mean over all subsets of that size, and is 0 with a single order.
        n: The number of rows at hand.
        ridge: The penalty, which is the same at every size.
        doubling_gain, doubling_error_bar: The share of the test loss that 2n rows would remove,
            and its half-width. They are None if `rows` stops short of n.
        method: "kernel" for rows or samples, "asymptotic" for described data's formula, or both
            with a comma between. On described data no point is `extrapolated`, the formula's have
            no error bar, and the gain is None unless the formula holds.
    """

    rows: Array
    test_loss: Array
    test_error: Array | None
    extrapolated: Array
    error_bar: dict[str, Array]
    n: int
    ridge: float
    doubling_gain: float | None
    doubling_error_bar: float | None
    method: str = "kernel"

    @property
    def flattened(self) -> bool | None:
        """Whether twice the rows would lower the test loss by under 2%, and surely by under 12%."""
        if self.doubling_gain is None or self.doubling_error_bar is None:
            return None
        at_most = self.doubling_gain + self.doubling_error_bar
        return self.doubling_gain < FLAT_GAIN and at_most < SURELY_BELOW

    def columns(self) -> dict[str, Array]:
        """The arrays by their names in tables."""
        scores = {name: getattr(self, name) for name in self.error_bar}
        bars = {f"{name}_error_bar": bar for name, bar in self.error_bar.items()}
        return {"rows": self.rows} | scores | bars | {"extrapolated": self.extrapolated}

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data for strict JSON."""
        return super().to_dict() | {"flattened": self.flattened}

    @property
    def notes(self) -> list[str]:
        """What the curve says, in sentences."""
        if self.doubling_gain is None:
            return []
        bar = f" ± {self.doubling_error_bar:.0%}" if self.doubling_error_bar else ""
        text = (
            f"Doubling the data, to {2 * self.n:,} rows, would lower the test loss by "
            f"{self.doubling_gain:.0%}{bar}."
        )
        flat = "The curve has flattened, so better features or labels may help more than rows."
        return [text, flat] if self.flattened else [text]

    def __repr__(self) -> str:
        span = f"{len(self.rows)} sizes from {self.rows.min():,} to {self.rows.max():,} rows"
        heading = (
            f"LearningCurve({span}, {self.extrapolated.sum()} forecast, ridge={self.ridge:.3g})"
        )
        return "\n".join([heading, *self.notes])

    def plot(self, ax: Axes | None = None, *, metric: str = "loss") -> Axes:
        """Draw the loss, or with metric="error" the error rate. The forecast part is dashed."""
        from widelimit._plots.sizes import plot_learning_curve

        return plot_learning_curve(self, ax, metric)
