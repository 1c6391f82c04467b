"""Training and test curves."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._descriptions.described import Described
from widelimit._descriptions.mixture import has_spike
from widelimit._results.cost import Cost
from widelimit._stored import Stored
from widelimit._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIELDS = ("train_loss", "test_loss", "test_error", "ensemble_error", "train_error")
# A score's contrast is its mean over the test rows, with those of one half counted as negative.
CONTRASTS = {"test_loss": "loss_contrast", "test_error": "error_contrast"}
TIE = 1e-9  # losses that differ by less than this share are equal
INFINITELY_WIDE = "kernel", "equivalent", "asymptotic"  # among the values of `Curve.method`


def json_ready(value: Any) -> Any:
    """Plain lists, numbers and dicts, with infinity as the string "inf"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def relative_spread(mean: Array, mean_square: Array) -> Array:
    """Return the standard deviation over the mean, from the mean and the mean square."""
    return np.asarray(np.sqrt(np.maximum(mean_square / (np.square(mean) + 1e-300) - 1, 0)))


def as_frame(columns: dict[str, Any]) -> Any:
    import pandas as pd

    return pd.DataFrame(columns)


@dataclass(frozen=True, repr=False, eq=False)
class _Curves(Stored):
    """What one curve and a grid of them share. Arrays have the steps on their last axis."""

    steps: Array
    lr: Any
    max_lr: Any
    method: str
    train_loss: Array
    test_loss: Array | None = None
    test_error: Array | None = None
    ensemble_error: Array | None = None
    stderr: dict[str, Array] = field(default_factory=dict)
    terms: dict[str, Array] = field(default_factory=dict)
    _: KW_ONLY
    error_bar: dict[str, Array] = field(default_factory=dict)
    train_error: Array | None = None
    epochs: Array | None = None
    loss: str | None = None
    ensemble_loss: Array | None = None
    test_spread: Array | None = None
    cost: Cost | None = None
    network: str | None = None
    _targets: int | None = None  # their checksum
    # For "test_loss" and "test_error", what each half of the test rows adds to it, in each fold:
    # shape (folds, 2, steps). It is empty if the scores come from no rows in particular.
    _halves: dict[str, Array] = field(default_factory=dict)

    @property
    def time(self) -> Array:
        """lr × steps."""
        return np.asarray(np.multiply.outer(self.lr, self.steps))


@dataclass(frozen=True, repr=False, eq=False)
class Curve(_Curves):
    """How one network does in training, averaged over its initialisations.

    Attributes:
        steps, time: Where the curve is given; time is lr × steps.
        epochs: Under a recipe, the epoch of each point, from 0. `steps` counts the optimiser's.
        train_loss, test_loss: Σ‖f(x) − y‖²/2n, over the training or test samples. Under a recipe,
            what PyTorch's loss gives over all the rows in evaluation mode.
        loss: Under a recipe, "cross_entropy" or "mse".
        train_error: Under a recipe, the error rate on the training rows.
        test_error: The error rate of one network. Tied outputs count as a random guess.
        ensemble_error: The error rate of the mean prediction.
        ensemble_loss: From kernels without a recipe, the test loss of the mean prediction. That
            is what `subtract_init` would give, and `test_loss` adds the initial output's share.
        test_spread: The standard deviation of the loss between test rows, over its mean. With m
            test rows, `test_loss` has a standard error of test_loss·test_spread/√m as an estimate
            for new rows, which `stderr` and `error_bar` leave out. Kernels give the mean
            prediction's.
        stderr: Standard errors by field name, for whatever is estimated from random draws.
        error_bar: For a scale model, half-widths by field name that hold the real mean about 19
            times in 20. They cover extrapolation as well as sampling.
        terms: Parts of the training loss: "labels" and "init", which sum to it, and the "spike"
            share of "labels" where there is one.
        lr, max_lr: The learning rate, and the largest stable one at infinite width, which is None
            under a recipe. After `train` with `lr` given, it is computed when it is first read.
        method, network: What computed the curve, and the description of its network as text.
        cost: Where runs were made, the `seconds` taken, the `runs` of each width, and
            `real_seconds`, an estimate for one real run.

    A field that does not apply is None.

    >>> net = wl.Network("sin", depth=3, centered=True)
    >>> curve = wl.forecast(net, wl.GaussianMixture(5200, 5000, 32), steps=500, lr=0.01)
    >>> curve.best_step, curve.test_error[[0, 500]].round(4)
    (500, array([0.5   , 0.0072]))
    """

    lr: float
    max_lr: float | None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name != "max_lr" or (find := vars(self).get("_find_max_lr")) is None:
                raise AttributeError(
                    f"'Curve' object has no attribute {name!r}", name=name, obj=self
                )
            vars(self)[name] = find()
            vars(self).pop("_find_max_lr", None)  # and with it, the data
            return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        _ = self.max_lr
        return super().__getstate__()

    @property
    def best_step(self) -> float | None:
        """The earliest step with the lowest test loss, up to rounding. None without test labels."""
        if self.test_loss is None:
            return None
        best: float = self.steps[self.test_loss <= (1 + TIE) * self.test_loss.min()].min().item()
        return best

    @property
    def best_epoch(self) -> int | None:
        """Under a recipe, the epoch with the lowest test loss, or None without test labels."""
        if self.test_loss is None or self.epochs is None:
            return None
        return int(self.epochs[np.argmin(self.test_loss)])

    def __repr__(self) -> str:
        last = int(np.argmax(self.steps))
        values = {name: getattr(self, name) for name in FIELDS[:3]}
        shown = [f"{name}={array[last]:.3g}" for name, array in values.items() if array is not None]
        end = f"step {self.steps[last]:g}" if self.epochs is None else f"epoch {self.epochs[last]}"
        return (
            f"Curve({self.method}, {len(self.steps)} points to {end}, "
            f"lr={self.lr:.3g}, {', '.join(shown)})"
        )

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain data for strict JSON, in which infinity is the string "inf"."""
        names = ("method", "lr", "max_lr", "best_step", "steps", "time", *FIELDS, "stderr", "terms")
        more = "error_bar", "epochs", "best_epoch", "loss", "ensemble_loss", "test_spread"
        plain = {name: json_ready(getattr(self, name)) for name in (*names, *more)}
        return plain | {"cost": self.cost and self.cost.to_dict()}

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each step."""
        return as_frame(curve_columns(self))

    def plot(
        self, ax: Axes | None = None, *, label: str | None = None, metric: str = "loss"
    ) -> Axes:
        """Draw the losses, or with metric="error" the error rates. Reuse `ax` to overlay curves."""
        from widelimit._plots.curves import plot_curve

        return plot_curve(self, ax, label, metric)


def with_halves(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return scores as keywords for `Curve`, in which any `CONTRASTS` have become its halves."""
    halves = {}
    for name, contrast in CONTRASTS.items():
        if contrast in scores:
            total = scores[name]
            halves[name] = np.array([[total + scores[contrast], total - scores[contrast]]]) / 2
    return {k: v for k, v in scores.items() if k not in CONTRASTS.values()} | {"_halves": halves}


def halves_of(curve: Curve, name: str) -> Array:
    """Return what each half of each fold's test rows adds to a score: shape (folds, 2, steps)."""
    if name in curve._halves:
        return np.asarray(curve._halves[name])
    return np.array([[getattr(curve, name) / 2] * 2])


def targets_checksum(data: Any) -> int:
    """Return a number by which a data set's targets are recognised, or else a description."""
    if isinstance(data, Described):
        return zlib.crc32(f"{data!r} {data.effective_dimension:.6g}".encode())
    arrays = (each for each in (data.y, data.y_test) if each is not None)
    return sum(zlib.crc32(np.ascontiguousarray(each).data) for each in arrays)


def with_source(curve: Curve, label: str, data: Any) -> Curve:
    """Record the network and the data of a curve that has just been made, and return the curve."""
    vars(curve).update(network=label, _targets=targets_checksum(data))
    return curve


def with_fields(curve: Curve, **fields: Any) -> Curve:
    """Return a copy with these fields replaced, in which a lazy `max_lr` stays lazy."""
    copy = object.__new__(Curve)
    vars(copy).update(vars(curve), **fields)
    return copy


def is_of_other_data(curve: Curve, data: Any) -> bool:
    """Return whether the curve is known to have been computed on other targets."""
    return curve._targets not in (None, targets_checksum(data))


def defer_max_lr(curve: Curve, find: Callable[[], float]) -> None:
    """Make `curve.max_lr` lazy, so that `find` computes it when it is first read."""
    del vars(curve)["max_lr"]
    vars(curve)["_find_max_lr"] = find


@dataclass(frozen=True, repr=False, eq=False)
class CurveGrid(_Curves):
    """The curves of several networks on several mixtures or data sets.

    `grid[i, j]` is the `Curve` of `nets[i]` on `data[j]`. The arrays have shape (networks, data,
    steps), and `lr` and `max_lr` have shape (networks, data).
    """

    nets: Sequence[Any] = ()
    data: Sequence[Any] = ()
    _members: Sequence[Curve] = ()  # when they were computed one by one, and may differ in fields
    _blind: Array | None = None  # for each network, whether its NTK has no linear term

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.nets), len(self.data)

    def __repr__(self) -> str:
        networks, data, steps = len(self.nets), len(self.data), len(self.steps)
        return f"CurveGrid({self.method}, {networks} networks × {data} data × {steps} steps)"

    def __iter__(self) -> Iterator[Curve]:
        return (self[i, j] for i in range(len(self.nets)) for j in range(len(self.data)))

    def __getitem__(self, index: tuple[int, int]) -> Curve:
        if not (
            isinstance(index, tuple)
            and [isinstance(i, int | np.integer) for i in index] == [True] * 2
        ):
            raise IndexError(
                f"Index a CurveGrid with two integers, grid[network, data], not {index!r}."
            )
        lr, max_lr = float(self.lr[index]), float(self.max_lr[index])
        if self._members:
            return self._members[int(np.ravel_multi_index(index, self.shape, mode="wrap"))]
        # Where a curve has no spike, the stacked array holds zeros in its place.
        blind = self._blind is not None and self._blind[index[0]]
        spiked = not blind and has_spike(self.data[index[1]])
        terms = {k: v[index] for k, v in self.terms.items() if k != "spike" or spiked}
        fields = {name: getattr(self, name)[index] for name in FIELDS[:4]}
        return Curve(self.steps, lr, max_lr, self.method, terms=terms, **fields)

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each network, data set and step."""
        i, j = np.indices(self.shape)[..., None]
        columns = {
            "net": i,
            "data": j,
            "network": np.array([repr(net) for net in self.nets], object)[i],
            "n": np.array([each.n for each in self.data])[j],
        } | curve_columns(self)
        return as_frame(
            {k: np.broadcast_to(v, self.train_loss.shape).ravel() for k, v in columns.items()}
        )

    def plot(self, ax: Axes | None = None, *, metric: str = "loss") -> Axes:
        """Overlay the curves."""
        from widelimit._plots.curves import plot_grid

        return plot_grid(self, ax, metric)


def initial_output_gap(curve: Curve, in_errors: bool = True) -> str | None:
    """Describe how far the random initial output sets one network behind the mean prediction.

    Returns None if the gap is small.
    """
    if curve.test_loss is None or curve.ensemble_loss is None:
        return None
    best = int(curve.test_loss.argmin())
    if in_errors and curve.test_error is not None and curve.ensemble_error is not None:
        one, mean = curve.test_error[best], curve.ensemble_error[best]
        if one > 1.5 * mean + 0.03:
            return f"raises the test error from {mean:.1%} to {one:.1%}"
    one, mean = curve.test_loss[best], curve.ensemble_loss[best]
    if one > 2 * mean and one - mean > 0.05 * curve.ensemble_loss.max():
        return f"raises the test loss from {mean:.3g} to {one:.3g}"
    return None


def curve_columns(curves: _Curves) -> dict[str, Array]:
    """The arrays by their names in tables."""
    columns = {"epoch": curves.epochs, "step": curves.steps, "time": curves.time} | {
        name: getattr(curves, name) for name in FIELDS
    }
    columns |= {f"{name}_stderr": values for name, values in curves.stderr.items()}
    columns |= {f"{name}_error_bar": values for name, values in curves.error_bar.items()}
    columns |= {f"{name}_term": values for name, values in curves.terms.items()}
    return {name: values for name, values in columns.items() if values is not None}
