"""Samples to train and test on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._errors import InputError
from widelimit._stored import Stored
from widelimit._tables import labels
from widelimit._tables.choices import TASKS, checked_choices, path_of
from widelimit._tables.encoding import Encoding
from widelimit._tables.partitions import sample_rows
from widelimit._tables.scaling import held_in_words, mean_and_scale, standardized_rows
from widelimit._tables.splits import Rows
from widelimit._tables.units import row_hashes, units_of
from widelimit._types import Array
from widelimit._wording import Lines, named

DEFAULT_TEST_FRACTION = 0.2
# The fields with an entry for each training row, and their twins for the test rows.
TEST_TWINS = {"X": "X_test", "y": "y_test", "_gaps": "_test_gaps", "_groups": "_test_groups"}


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
    _test_gaps: Array | None = None
    _groups: Array | None = None  # a number for each row of X, if a column groups the rows
    _test_groups: Array | None = None
    _held: int = 0  # how many values of X_test the scaling has held at its limit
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
        keep: Any = None,
        group: Any = None,
        total_row: bool | None = None,
        missing: str | None = None,
        na_values: Any = None,
        decimal: str | None = None,
    ) -> Dataset:
        """Encode a pandas data frame. It is neither split nor standardised.

        Text and categorical columns become one-hot, and money and percentages become numbers. Ids,
        dates and free text are left out. `notes` lists every choice that was made.

        Args:
            target: One column or a list, by name in any letter case, or else by number from 1. By
                default it is the last column.
            test: A frame of test rows, whose columns are matched by name. It may lack the target.
            task: With "auto", text, and whole numbers with at most 20 values, are classes.
            drop, categorical: Columns to leave out, and columns to one-hot whatever they hold.
            keep: Columns to use as they are: one that would be left out, one in which a number such
                as −200 is real, or one in which "a" and "A" differ.
            group: A column whose rows with one value stay on one side of every split and fold. It
                is no feature. By default it is any id that repeats, and `[]` means none.
            total_row: True leaves out a row of totals, and False takes it for a sample. By default
                a row that looks like one is an error.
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
            keep=keep,
            group=group,
            total_row=total_row,
            missing=missing,
            na_values=na_values,
            decimal=decimal,
        )
        return from_table(encode_frames(frame, test, choices))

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
        keep: Any = None,
        group: Any = None,
        total_row: bool | None = None,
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
        label_order: str | None = None,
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
            label_order: For labels with a shuffled index, "index" matches them to the rows by that
                index, and "written" takes them in the file's order.
        """
        given = {name: value for name, value in locals().items() if name not in ("cls", "path")}
        from widelimit._tables.files.reading import read_tables
        from widelimit._tables.samples import encode_tables

        choices = checked_choices(**given)
        tables = read_tables(path_of(path, "path"), choices)
        return from_table(encode_tables(tables, choices)[0])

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
        return [f"{heading} {text}".strip() for heading, text in note_lines(self)]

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

        A feature that is constant in training, up to rounding, is only shifted. A test value beyond
        all the training rows is held within 20 standard deviations, and `notes` says so.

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
        X, scaling = standardized_rows(self.X, common)
        X_test, held = (None, 0) if self.X_test is None else scaling.apply(self.X_test)
        encoding = replace(self._encoding, scalings=(*self._encoding.scalings, scaling))
        found = altered(self, X=X, X_test=X_test, _encoding=encoding, _held=held or self._held)
        return with_standard_targets(found) if targets else found

    def split(self, test_fraction: float = DEFAULT_TEST_FRACTION, seed: int | None = 0) -> Dataset:
        """Move a shuffled, stratified share of the rows to a test set.

        Identical rows stay on one side, and so do the rows of a group. Any scaling and filling is
        done again from the new training rows, so it may come before the split or after it.

        >>> wl.Dataset(np.eye(10), [0, 1] * 5).split(0.2, seed=0)
        Dataset(8 training rows, 2 test rows, 10 features, 2 classes)
        """
        return divided(self, *rows_to_split(self).split(test_fraction, seed))

    def without_test_rows(self) -> Dataset:
        """Keep only the training rows, so that `split` can draw other test rows from them."""
        return altered(self, X_test=None, y_test=None, _test_gaps=None, _test_groups=None, _held=0)

    def subset(self, n: int, seed: int | None = 0) -> Dataset:
        """Keep `n` shuffled, stratified training rows, and all the test rows.

        With one seed, a smaller subset is part of a larger one. Any scaling and filling is done
        again from the rows that are kept.
        """
        kept = sample_rows(_strata(self, self.y), _checks.integer(n, "n", 1, self.n), seed)
        return divided(self, kept, None)

    @cached_property
    def _held_out_rows(self) -> Rows:
        assert self.X_test is not None
        assert self.y_test is not None
        return _rows(self, self.X_test, self.y_test, self._test_groups)


def from_encoded(**fields: Any) -> Dataset:
    """Build a `Dataset` from arrays that are already checked and encoded, without copying them."""
    data = object.__new__(Dataset)
    data._restore(
        {"X_test": None, "y_test": None, "classes": None, "_columns": None, "_encoding": Encoding()}
        | fields
    )
    return data


def with_standard_targets(data: Dataset, unit: Array | float | None = None) -> Dataset:
    """Return a copy whose regression targets have mean 0 and variance 1 on the training rows.

    If a `unit` is given, it divides by that instead.
    """
    if data.classes is not None:
        raise InputError(
            named("targets", True)
            + " is for regression. Leave it out, or change "
            + named("task")
            + "."
        )
    mean, scale = mean_and_scale(data.y)
    scale = scale if unit is None else np.asarray(unit)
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


def note_lines(data: Dataset) -> Lines:
    """Return the notes as pairs of a heading and a text."""
    held = [("test rows", held_in_words(data._held))] if data._held else []
    return [*data._encoding.notes, *held]


def _with_gaps_filled(data: Dataset) -> Dataset:
    """Fill in the gaps of a data set that is not scaled with its training means."""
    assert data._gaps is not None
    known = np.count_nonzero(~data._gaps, axis=0)
    if not known.all():
        raise InputError(
            "A column has no value in the training rows, so it has no mean to fill in. Leave it "
            "out with " + named("drop") + ", or change " + named("seed") + "."
        )
    fill = data.X.sum(axis=0, where=~data._gaps) / known
    X, X_test = np.where(data._gaps, fill, data.X), data.X_test
    if X_test is not None and data._test_gaps is not None:
        X_test = np.where(data._test_gaps, fill, X_test)
    return altered(data, X=X, X_test=X_test, _encoding=replace(data._encoding, fill=fill))


def _refuse_training_rows_as_test(data: Dataset) -> None:
    def sorted_hashes(X: Array, y: Array) -> Array:
        return np.sort(row_hashes(X) + 3 * row_hashes(y.reshape(len(y), -1)))

    if data.X_test is None or data.y_test is None or len(data.y_test) != data.n:
        return
    if np.array_equal(sorted_hashes(data.X, data.y), sorted_hashes(data.X_test, data.y_test)):
        raise InputError(
            named("test") + " has just the training rows, so its scores would say nothing of new "
            "data. Leave it out, and split the rows instead. For another sheet of a workbook, pass "
            + named("test_sheet")
            + "."
        )


def from_table(fields: dict[str, Any]) -> Dataset:
    """Build a `Dataset` from the fields that `encode_tables` returns, filling in missing values."""
    data = from_encoded(**fields)
    if fields["_encoding"].layout.fills:
        test_gaps = None if data.X_test is None else np.isnan(data.X_test)
        data = _with_gaps_filled(altered(data, _gaps=np.isnan(data.X), _test_gaps=test_gaps))
    _refuse_training_rows_as_test(data)
    return data


def with_rows(data: Dataset, train: Array, test: Array | None) -> Dataset:
    """Return a data set that trains on the rows `train` of `data.X`, and tests on its rows `test`.

    If that is None, the test rows stay. No value changes.
    """
    fields = {}
    for name, test_name in TEST_TWINS.items():
        if (whole := getattr(data, name)) is not None:
            fields[name] = whole.take(train, axis=0)
            if test is not None:
                fields[test_name] = whole.take(test, axis=0)
    return altered(data, **fields)


def divided(data: Dataset, train: Array, test: Array | None) -> Dataset:
    """`with_rows`, after which any filling and scaling is done again from the new training rows."""
    data, encoding, raw = with_rows(data, train, test), data._encoding, {}
    for X, y in ("X", "y"), ("X_test", "y_test"):
        if getattr(data, X) is not None:
            raw[X] = encoding.unscaled(getattr(data, X))
        if getattr(data, y) is not None and encoding.standard_targets:
            raw[y] = data.decode(getattr(data, y))
    found = altered(data, **raw, _encoding=encoding.without_scaling(), _held=0)
    found = found if found._gaps is None else _with_gaps_filled(found)
    for scaling in encoding.scalings:
        found = found.standardized(common=scaling.common)
    return with_standard_targets(found) if encoding.standard_targets else found


def altered(data: Dataset, **changes: Any) -> Dataset:
    """Return a copy with some fields replaced. New arrays must already be checked and encoded."""
    copy = object.__new__(type(data))
    copy._restore(data.__getstate__() | changes)
    return copy


def new_rows(data: Dataset, X: Any, name: str) -> Array:
    """Check new rows against the data set's features, and return them with columns in its order."""
    if encoding_of(data).layout and hasattr(X, "columns"):
        raise InputError(
            named(name) + " is a data frame, and the data set has encoded its own. Pass "
            "data.encode(frame)."
        )
    return _checks.rows(in_column_order(X, data._columns, name), name, data.p)


def _strata(data: Dataset, y: Array) -> Array:
    """Return each row's class index, for stratifying. For regression they are all 0."""
    return np.zeros(len(y), np.intp) if data.classes is None else labels.class_indices(y)


def _rows(data: Dataset, X: Array, y: Array, groups: Array | None) -> Rows:
    layout = data._encoding.layout
    units = units_of(X, groups, list(layout.spans().values()) if layout else ())
    return Rows(
        _strata(data, y), data.classes, units, groups is not None, layout.groups if layout else ()
    )


def rows_to_split(data: Dataset) -> Rows:
    """Return the training rows of a data set that has no test rows."""
    if data.X_test is not None:
        raise InputError(
            "This data set already has test rows. Build it without X_test to split it.",
            argument="X_test",
        )
    return _rows(data, data.X, data.y, data._groups)


def held_out_rows(data: Dataset) -> Rows:
    """Return the test rows of a data set that has test labels."""
    return data._held_out_rows


def rows_in_shared_groups(data: Dataset) -> int:
    if data._groups is None or data._test_groups is None:
        return 0
    return int(np.isin(data._test_groups, data._groups).sum())
