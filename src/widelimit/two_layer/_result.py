"""A risk, split into bias and variance."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from widelimit._results.curve import json_ready
from widelimit._stored import Stored
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Risk(Stored):
    """E (f(x) − F(x))² on new inputs, for the noiseless teacher F.

    Attributes:
        bias, variance, total: Numbers, or arrays of the arguments' broadcast shape. The variance
            is over the label noise alone. A true divergence is inf.
        stderr: For a simulation with two or more repeats, standard errors by field name.
        arguments: The numeric arguments by name, which `plot` takes its axes from.
        trajectories: If asked of `simulate`, the first two coordinates of each wᵢ during one
            run, of shape (moments, h, 2).
    """

    bias: Any
    variance: Any
    total: Any
    stderr: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    simulated: bool = field(default=False, repr=False)
    arguments: dict[str, Array] = field(default_factory=dict, repr=False)
    trajectories: Array | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON, in which infinity is the string "inf"."""
        names = ("model", "arguments", "bias", "variance", "total", "stderr")
        return {name: json_ready(getattr(self, name)) for name in names}

    def plot(
        self, ax: Axes | None = None, *, x: str | None = None, part: str | None = None
    ) -> Axes:
        """Draw lines for a formula, or points with error bars for a simulation.

        `x` names the argument to plot against; by default, the one with the most values. `part`
        is "bias", "variance" or "total"; by default, all three for one line and the total for more.
        """
        from widelimit._plots.risk import plot_risk

        return plot_risk(self, ax, x, part)
