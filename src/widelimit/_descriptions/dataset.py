"""Samples to train and test on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._descriptions import labels
from widelimit._errors import InputError
from widelimit._stored import Stored
from widelimit._types import Array
from widelimit._wording import named

TASKS = ("auto", "classification", "regression")


def column_names(frame: Any) -> tuple[Any, ...] | None:
    return tuple(frame.columns) if hasattr(frame, "columns") else None


def in_column_order(frame: Any, columns: tuple[Any, ...] | None, name: str) -> Any:
    """A data frame's columns, matched by name to those of the frame that it goes with."""
    if columns is None or not hasattr(frame, "columns") or tuple(frame.columns) == columns:
        return frame
    differing = set(frame.columns) ^ set(columns)
    if differing:
        raise InputError(
            named(name) + " and the data frame that it goes with differ in the columns "
            f"{sorted(map(str, differing))}. Give both the same columns."
        )
    return frame[list(columns)]


def _own_rows(value: Any, name: str, features: int | None = None) -> Array:
    rows = _checks.rows(value, name, features)
    return (
        rows.copy()
        if rows is value or not rows.flags.owndata or hasattr(value, "columns")
        else rows
    )


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Dataset(Stored):
    """Training samples, and optionally test samples. They are copied, and never rescaled.

    Args:
        X: Features of shape (n, p), as an array, a list or a data frame.
        y: Labels of shape (n,), or regression targets of shape (n,) or (n, k).
        X_test, y_test: The same for the test samples.
        task: "classification", "regression" or "auto". With "auto", classes are strings,
            booleans, floats that are all 0/1 or all ±1, and integers with at most 20 values.

    The attributes `y` and `y_test` hold what the network is trained towards: −1 and +1 for two
    `classes` in sorted order, one-hot rows minus 1/K for K classes, or the regression targets.

    >>> data = wl.Dataset([[0, 1], [1, 0], [1, 1]], ["cat", "dog", "cat"])
    >>> data.task, data.y
    ('classification', array([-1.,  1., -1.]))
    """

    X: Array
    y: Array
    X_test: Array | None
    y_test: Array | None
    classes: Array | None
    _columns: tuple[Any, ...] | None

    def __init__(
        self, X: Any, y: Any, X_test: Any = None, y_test: Any = None, *, task: str = "auto"
    ) -> None:
        _checks.choice(task, "task", TASKS)
        columns, outputs = column_names(X), column_names(y)
        X = _own_rows(X, "X")
        y = labels.as_labels(y, "y", len(X))
        task = labels.infer_task(y) if task == "auto" else task
        classes = labels.find_classes(y) if task == "classification" else None
        y = labels.encode(y, classes, "y")
        if X_test is not None:
            X_test = _own_rows(in_column_order(X_test, columns, "X_test"), "X_test", X.shape[1])
        if y_test is not None:
            if X_test is None:
                raise InputError(
                    named("y_test") + " was given without X_test. Give both, or neither."
                )
            if outputs and len(outputs) > 1:
                y_test = in_column_order(y_test, outputs, "y_test")
            y_test = labels.encode(
                labels.as_labels(y_test, "y_test", len(X_test)), classes, "y_test"
            )
            if y_test[0].size != y[0].size:
                raise InputError(
                    named("y_test")
                    + f" has {y_test[0].size} outputs, but must have y's {y[0].size}."
                )
            y_test = y_test.reshape(-1, *y.shape[1:])
        self.__setstate__(
            {
                "X": X,
                "y": y,
                "X_test": X_test,
                "y_test": y_test,
                "classes": classes,
                "_columns": columns,
            }
        )

    def __setstate__(self, fields: dict[str, Any]) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                _checks.read_only(value)
        super().__setstate__(fields)

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    @property
    def n(self) -> int:
        return len(self.X)

    @property
    def p(self) -> int:
        return int(self.X.shape[1])

    def __repr__(self) -> str:
        tests = 0 if self.X_test is None else len(self.X_test)
        kind = "regression" if self.classes is None else f"{len(self.classes)} classes"
        return f"Dataset({self.n} training rows, {tests} test rows, {self.p} features, {kind})"

    def standardized(self) -> Dataset:
        """Give each feature mean 0 and variance 1 on the training rows, and test rows the same map.

        A feature that is constant in training, up to rounding, is only shifted.
        """
        low, high = self.X.min(axis=0), self.X.max(axis=0)
        constant = high - low <= 4 * np.spacing(np.abs(low))
        mean = np.where(constant, low, self.X.mean(axis=0))
        span = np.where(constant, 1.0, high - low)  # dividing by it keeps the squares in range
        X = self.X - mean
        X /= span
        spread = np.where(constant, 1.0, np.sqrt(np.einsum("ij,ij->j", X, X) / self.n))
        X /= spread
        return altered(
            self, X=X, X_test=None if self.X_test is None else (self.X_test - mean) / span / spread
        )

    def split(self, test_fraction: float = 0.2, seed: int | None = 0) -> Dataset:
        """Move a shuffled, stratified share of the rows to a test set.

        >>> wl.Dataset(np.eye(10), [0, 1] * 5).split(0.2, seed=0)
        Dataset(8 training rows, 2 test rows, 10 features, 2 classes)
        """
        train, test = split_rows(self, test_fraction, seed)
        return altered(
            self, X=self.X[train], y=self.y[train], X_test=self.X[test], y_test=self.y[test]
        )

    def subset(self, n: int, seed: int | None = 0) -> Dataset:
        """Keep `n` shuffled, stratified training rows, and all the test rows.

        With one seed, a smaller subset is part of a larger one.
        """
        kept, _ = _partition(self, _checks.integer(n, "n", 1, self.n), seed)
        return altered(self, X=self.X[kept], y=self.y[kept])


def from_encoded(**fields: Any) -> Dataset:
    """Build from arrays that are already checked and encoded, without copying them."""
    data = object.__new__(Dataset)
    data.__setstate__({"X_test": None, "y_test": None, "classes": None, "_columns": None} | fields)
    return data


def altered(data: Dataset, **changes: Any) -> Dataset:
    """A copy with other checked and encoded arrays."""
    copy = object.__new__(type(data))
    copy.__setstate__(vars(data) | changes)
    return copy


def new_rows(data: Dataset, X: Any, name: str) -> Array:
    """Checked rows with the data set's features, in their order."""
    return _checks.rows(in_column_order(X, data._columns, name), name, data.p)


def split_rows(data: Dataset, test_fraction: float, seed: int | None) -> tuple[Array, Array]:
    """The indices of the training and the test rows of `Dataset.split`."""
    if data.X_test is not None:
        raise InputError(
            "This data set already has test rows. Build it without X_test to split it.",
            argument="X_test",
        )
    if _checks.number(test_fraction, "test_fraction", positive=True) >= 1 or data.n < 2:
        raise InputError(
            f"Cannot split {data.n} rows with test_fraction={test_fraction}. It must be "
            "between 0 and 1, with at least two rows.",
            argument="test_fraction",
        )
    return _partition(data, data.n - min(max(round(test_fraction * data.n), 1), data.n - 1), seed)


def _partition(data: Dataset, count: int, seed: int | None) -> tuple[Array, Array]:
    """The indices of `count` rows in proportion to the classes, and of the others."""
    rng = np.random.default_rng(_checks.seed(seed))
    order = rng.permutation(data.n)
    if data.classes is not None:
        indices = labels.class_indices(data.y)[order]
        turn = np.empty(data.n)
        for index, size in enumerate(np.bincount(indices)):
            ranks = np.arange(size)
            turn[indices == index] = np.where(ranks, ranks + 0.5, 0) / size  # every class first
        order = order[np.argsort(turn, kind="stable")]
    return rng.permutation(order[:count]), rng.permutation(order[count:])
