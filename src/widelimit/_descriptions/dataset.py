"""Samples to train and test on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError, RegimeWarning, warn
from widelimit._stored import Stored
from widelimit._tables import labels
from widelimit._tables.choices import TASKS, checked_choices, path_of
from widelimit._tables.encoding import Encoding
from widelimit._tables.partitions import in_folds, partition
from widelimit._tables.scaling import mean_and_scale, standardized_rows
from widelimit._tables.sentinels import sentinel_cautions
from widelimit._types import Array
from widelimit._wording import named


def column_names(frame: Any) -> tuple[Any, ...] | None:
    return tuple(frame.columns) if hasattr(frame, "columns") else None


def in_column_order(frame: Any, columns: tuple[Any, ...] | None, name: str) -> Any:
    """Return a data frame with its columns in the order of `columns`, which must be the same set.

    Anything that is not a data frame is returned as it is.
    """
    if columns is None or not hasattr(frame, "columns") or tuple(frame.columns) == columns:
        return frame
    differing = set(frame.columns) ^ set(columns)
    if differing:
        raise InputError(
            named(name) + " and the data frame that it goes with differ in the columns "
            f"{sorted(map(str, differing))}. Give both the same columns."
        )
    return frame[list(columns)]


def _copied_rows(value: Any, name: str, features: int | None = None) -> Array:
    """Return a checked feature matrix that shares no memory with the caller's `value`."""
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
            More integers are amounts if many of them occur only once, and otherwise an error.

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
    _columns: tuple[Any, ...] | None  # the column names, if X was given as a data frame
    _encoding: Encoding
    _gaps: Array | None = None  # a mask of the entries of X that were missing, and are filled in
    _like_classes: bool = False  # whether "auto" took targets for amounts that look like classes

    def __init__(
        self, X: Any, y: Any, X_test: Any = None, y_test: Any = None, *, task: str = "auto"
    ) -> None:
        _checks.choice(task, "task", TASKS)
        columns, outputs = column_names(X), column_names(y)
        X = _copied_rows(X, "X")
        y = labels.as_labels(y, "y", len(X))
        guessed = task == "auto"
        task = labels.infer_task(y) if guessed else task
        notes = (("", labels.WHOLE_AMOUNTS),) if guessed and y.dtype.kind in "iu" else ()
        classes = labels.find_classes(y) if task == "classification" else None
        y = labels.encode(y, classes, "y")
        if X_test is not None:
            X_test = _copied_rows(in_column_order(X_test, columns, "X_test"), "X_test", X.shape[1])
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
        self._restore(
            {
                "X": X,
                "y": y,
                "X_test": X_test,
                "y_test": y_test,
                "classes": classes,
                "_columns": columns,
                "_encoding": Encoding(notes=notes if classes is None else ()),
                "_like_classes": guessed and classes is None and labels.look_like_classes(y),
            }
        )

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        target: Any = None,
        *,
        test: Any = None,
        task: str = "auto",
        drop: Any = None,
        categorical: Any = None,
        missing: str | None = None,
        na_values: Any = None,
        decimal: str | None = None,
    ) -> Dataset:
        """Encode a pandas data frame. It is neither split nor standardised.

        Text and categorical columns become one-hot. `notes` lists every choice that was made.

        Args:
            target: One column or a list, by name in any letter case, or else by number from 1. By
                default it is the last column.
            test: A frame of test rows, whose columns are matched by name. It may lack the target.
            task: With "auto", text, and whole numbers with at most 20 values, are classes.
            drop, categorical: Columns to leave out, and columns to one-hot whatever they hold.
            missing: "drop" leaves out rows with a missing value, and "mean" fills it in with the
                training rows' mean, which `split` computes again. "category" makes it a category of
                its own, and fills in the mean among numbers. By default it is an error.
            na_values: The cell values that mean missing, in place of "?", "NA" and the like.
            decimal: "." or ",", for numbers that are stored as text.

        >>> import pandas as pd
        >>> frame = pd.DataFrame({"age": [3, 5, None], "coat": list("bwb"), "pet": list("cdc")})
        >>> data = wl.Dataset.from_frame(frame, "pet", missing="mean")
        >>> data.X[2], data.decode([0.9, -0.4])
        (array([4., 1., 0.]), array(['d', 'c'], dtype='<U1'))
        """
        from widelimit._tables.samples import encode_frames

        choices = checked_choices(
            target=target,
            task=task,
            drop=drop,
            categorical=categorical,
            missing=missing,
            na_values=na_values,
            decimal=decimal,
        )
        return _warned_of(from_table(encode_frames(frame, test, choices)))

    @classmethod
    def from_file(
        cls,
        path: Any,
        target: Any = None,
        *,
        test: Any = None,
        task: str = "auto",
        drop: Any = None,
        categorical: Any = None,
        missing: str | None = None,
        na_values: Any = None,
        decimal: str | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        labels: Any = None,
        test_sheet: str | None = None,
        test_labels: Any = None,
    ) -> Dataset:
        """Read a file as the command line does, and encode it as `from_frame` does.

        It may be delimited text, xlsx, xls, Parquet, Feather, Stata, JSON records, ARFF, NumPy,
        MATLAB, LIBSVM or IDX.

        Args:
            test: The path of a test file.
            separator, decimal, encoding, header: The format of a text file. Each is detected if it
                is left out.
            sheet, test_sheet: The names of a workbook's sheets with the training and the test rows.
            labels, test_labels: The paths of files that hold the targets.
        """
        given = {name: value for name, value in locals().items() if name not in ("cls", "path")}
        from widelimit._tables.files.reading import read_tables
        from widelimit._tables.samples import encode_tables

        choices = checked_choices(**given)
        tables = read_tables(path_of(path, "path"), choices)
        return _warned_of(from_table(encode_tables(tables, choices)[0]))

    def encode(self, frame: Any) -> Array:
        """New rows as the network sees them, of shape (m, p): one-hot, filled in and rescaled.

        A data frame's columns are matched by name, and extra ones, such as the target, are ignored.
        An array's columns are taken in order. A category that training lacks becomes zeros, with
        a warning.

        >>> wl.Dataset([[10.0], [30.0]], [0.5, 1.5]).standardized().encode([[40.0]])
        array([[2.]])
        """
        if self._encoding.layout is None:
            return self._encoding.scaled(new_rows(self, frame, "frame").copy())
        from widelimit._tables.matching import new_matrix

        return self._encoding.scaled(new_matrix(frame, self._encoding.layout))

    def decode(self, outputs: Any) -> Array:
        """Convert a network's outputs to your own labels, of shape (m,), or to your targets' units.

        The outputs may be shaped like `y`, as `predict` gives them, or like a PyTorch module's. Two
        classes may have one score or two logits.
        """
        values, k = (
            _checks.finite(_checks.real_array(outputs, "outputs"), "outputs"),
            self.y[0].size,
        )
        counts = [1, 2] if self.classes is not None and k == 1 else [k]
        if not 0 < values.ndim <= 2 or (values.shape[1:] or (1,))[0] not in counts:
            shapes = " or ".join(f"(m, {count})" for count in counts)
            raise InputError(named("outputs") + f" must have shape {shapes}, not {values.shape}.")
        if self.classes is not None:
            return np.asarray(
                self.classes[
                    labels.class_indices(values.ravel() if values.size == len(values) else values)
                ]
            )
        encoding = encoding_of(self)
        return np.asarray(
            encoding.target_shift + encoding.target_scale * values.reshape(-1, *self.y.shape[1:])
        )

    @property
    def notes(self) -> list[str]:
        """What was read, skipped, filled in and encoded, if the rows came from a table."""
        return [f"{heading} {text}".strip() for heading, text in encoding_of(self).notes]

    def _restore(self, fields: dict[str, Any]) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                _checks.read_only(value)
        super()._restore(fields)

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

    def standardized(
        self, *, common: bool = False, targets: bool = False, features: bool = True
    ) -> Dataset:
        """Give each feature mean 0 and variance 1 on the training rows, and test rows the same map.

        A feature that is constant in training, up to rounding, is only shifted.

        Args:
            common: Divide all the features by one scale, for a mean variance of 1. That suits
                images, whose nearly constant pixels would otherwise be magnified.
            targets: Standardise regression targets too. `decode` undoes that.
            features: False leaves the features as they are, for scaling the targets alone.
        """
        _checks.flag(common, "common")
        _checks.flag(targets, "targets")
        if not _checks.flag(features, "features"):
            if common or not targets:
                raise InputError(
                    named("features", False) + " goes with targets=True, and not with common."
                )
            return with_standard_targets(self)
        X, X_test, scaling = standardized_rows(self.X, self.X_test, common)
        encoding = self._encoding.rescaled(*scaling)
        found = altered(self, X=X, X_test=X_test, _encoding=encoding)
        return with_standard_targets(found) if targets else found

    def split(self, test_fraction: float = 0.2, seed: int | None = 0) -> Dataset:
        """Move a shuffled, stratified share of the rows to a test set.

        >>> wl.Dataset(np.eye(10), [0, 1] * 5).split(0.2, seed=0)
        Dataset(8 training rows, 2 test rows, 10 features, 2 classes)
        """
        return divided(self, *split_rows(self, test_fraction, seed))

    def without_test_rows(self) -> Dataset:
        """Keep only the training rows, so that `split` can draw other test rows from them."""
        return altered(self, X_test=None, y_test=None)

    def subset(self, n: int, seed: int | None = 0) -> Dataset:
        """Keep `n` shuffled, stratified training rows, and all the test rows.

        With one seed, a smaller subset is part of a larger one.
        """
        kept, _ = partition(_strata(self), _checks.integer(n, "n", 1, self.n), seed)
        gaps = None if self._gaps is None else self._gaps[kept]
        return altered(self, X=self.X[kept], y=self.y[kept], _gaps=gaps)


def _warned_of(data: Dataset) -> Dataset:
    """Warn of numbers that may mean a missing value. The commands put that among their cautions."""
    for text in sentinel_cautions(encoding_of(data).sentinels):
        warn(RegimeWarning, text, "na_values")
    return data


def from_encoded(**fields: Any) -> Dataset:
    """Build a `Dataset` from arrays that are already checked and encoded, without copying them."""
    data = object.__new__(Dataset)
    data._restore(
        {"X_test": None, "y_test": None, "classes": None, "_columns": None, "_encoding": Encoding()}
        | fields
    )
    return data


def with_standard_targets(data: Dataset, unit_from: Array | None = None) -> Dataset:
    """Return a copy whose regression targets have mean 0 and variance 1 on the training rows.

    If the targets `unit_from` are given, it divides by their standard deviation instead.
    """
    if data.classes is not None:
        raise InputError(
            named("targets", True)
            + " is for regression. Leave it out, or change "
            + named("task")
            + "."
        )
    mean, scale = mean_and_scale(data.y)
    if unit_from is not None:
        scale = mean_and_scale(unit_from)[1]
    y_test = None if data.y_test is None else (data.y_test - mean) / scale
    encoding = data._encoding.with_targets_rescaled(mean, scale)
    return altered(
        data, y=(data.y - mean) / scale, y_test=y_test, _encoding=encoding, _like_classes=False
    )


def looks_like_classes(data: Dataset) -> bool:
    """Return whether the targets were taken for amounts by default, but could well be classes."""
    return data._like_classes


def encoding_of(data: Dataset) -> Encoding:
    return data._encoding


def _with_gaps_filled(
    data: Dataset, X: Array, X_test: Array | None, gaps: list[Array], **more: Any
) -> Dataset:
    """Return a copy of `data` with these features, after filling them in with the training means.

    `gaps` holds a mask of the missing entries for X, and for X_test if there is one. Both arrays
    are written in place. `more` gives other fields to replace.
    """
    known = np.count_nonzero(~gaps[0], axis=0)
    if not known.all():
        raise InputError(
            "A column has all its values in the test rows, so it has no training mean. Leave it "
            "out with " + named("drop") + ", or change " + named("seed") + "."
        )
    fill = X.sum(axis=0, where=~gaps[0]) / known
    for rows, own in zip((X, X_test), gaps, strict=False):
        np.copyto(rows, fill, where=own)  # type: ignore[arg-type]
    encoding = replace(encoding_of(data), fill=fill)
    return altered(data, X=X, X_test=X_test, _gaps=gaps[0], _encoding=encoding, **more)


def from_table(fields: dict[str, Any]) -> Dataset:
    """Build a `Dataset` from the fields that `encode_tables` returns, filling in missing values."""
    data = from_encoded(**fields)
    if not fields["_encoding"].layout.fills:
        return data
    X, X_test = data.X.copy(), None if data.X_test is None else data.X_test.copy()
    return _with_gaps_filled(
        data, X, X_test, [np.isnan(rows) for rows in (X, X_test) if rows is not None]
    )


def divided(data: Dataset, train: Array, test: Array) -> Dataset:
    """Return a data set that trains on the rows `train` of `data.X`, and tests on the rows `test`.

    Missing values are filled in again, with the means of the new training rows.
    """
    arrays = {
        "X": data.X.take(train, axis=0),
        "y": data.y[train],
        "X_test": data.X.take(test, axis=0),
        "y_test": data.y[test],
    }
    if data._gaps is None:
        return altered(data, **arrays)
    return _with_gaps_filled(data, gaps=[data._gaps[train], data._gaps[test]], **arrays)


def altered(data: Dataset, **changes: Any) -> Dataset:
    """Return a copy with some fields replaced. New arrays must already be checked and encoded."""
    copy = object.__new__(type(data))
    copy._restore(vars(data) | changes)
    return copy


def new_rows(data: Dataset, X: Any, name: str) -> Array:
    """Check new rows against the data set's features, and return them with columns in its order."""
    if encoding_of(data).layout and hasattr(X, "columns"):
        raise InputError(
            named(name) + " is a data frame, and the data set has encoded its own. Pass "
            "data.encode(frame)."
        )
    return _checks.rows(in_column_order(X, data._columns, name), name, data.p)


def split_rows(data: Dataset, test_fraction: float, seed: int | None) -> tuple[Array, Array]:
    """Return the indices of the training and the test rows of `Dataset.split`."""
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
    tests = min(max(round(test_fraction * data.n), 1), data.n - 1)
    return partition(_strata(data), data.n - tests, seed)


def fold_rows(data: Dataset, folds: int, seed: int | None) -> list[tuple[Array, Array]]:
    """Return the indices of the training and the test rows of each stratified fold."""
    return in_folds(_strata(data), _checks.integer(folds, "folds", 2, data.n), seed)


def _strata(data: Dataset) -> Array:
    """Return each row's class index, for stratifying. For regression they are all 0."""
    return np.zeros(data.n, np.intp) if data.classes is None else labels.class_indices(data.y)
