"""Options that several commands share, and the objects that they describe."""

from __future__ import annotations

import argparse
import inspect
from typing import Any, NamedTuple

from widelimit import activations
from widelimit._cli import described
from widelimit._descriptions.activation import BUILT_INS, Activation
from widelimit._descriptions.network import USUAL_BIAS_STD, Network
from widelimit._errors import InputError
from widelimit._runtime.config import BACKENDS
from widelimit._tables.choices import LABEL_ORDERS, MISSING, TASKS

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}


def deviations(text: str) -> float | list[float]:
    values = [float(word) for word in text.split(",")]
    return values if len(values) > 1 else values[0]


def activation(text: str) -> Activation:
    """A built-in's name, with an optional parameter as in leaky_relu:0.1."""
    name, _, parameter = text.replace("(", ":").rstrip(")").partition(":")
    plain = Activation(name)
    if not parameter:
        return plain
    factory = getattr(activations, plain.name)
    if not inspect.signature(factory).parameters:
        raise InputError(f"The activation {plain.name!r} takes no parameter.")
    result: Activation = factory(*numbers([parameter], "--activation")[:1])
    return result


def words(values: list[str]) -> list[str]:
    """Several values may be separated by spaces or by commas."""
    return [word.strip() for value in values for word in value.split(",") if word.strip()] or values


def numbers(values: list[str], option: str) -> list[Any]:
    try:
        return [int(word) if word.isdecimal() else float(word) for word in words(values)]
    except ValueError:
        raise InputError(
            f"{option} takes numbers, not {' '.join(values)!r}. If that is the data file, name it "
            "first."
        ) from None


def add_data(parser: argparse.ArgumentParser, folds: bool = True) -> None:
    add = parser.add_argument_group("data").add_argument
    add(
        "file",
        nargs="?",
        metavar="FILE",
        help="a table (CSV, TSV, xlsx, xls, Parquet, Feather, Stata, JSON, ARFF), or a NumPy, "
        "MATLAB, LIBSVM or IDX file",
    )
    add(
        "--target",
        **SEVERAL,
        metavar="COLUMN",
        help="by name, or by number from 1 (default: the last)",
    )
    add("--task", choices=TASKS)
    add("--test", metavar="FILE", help="a separate test file")
    add(
        "--test-fraction",
        type=float,
        metavar="F",
        help="the share of rows to test on (default: 0.2)",
    )
    if folds:
        add("--folds", type=int, metavar="K", help="test on every row, by K-fold cross-validation")
    add("--drop", **SEVERAL, metavar="COLUMN", help="columns to leave out")
    add(
        "--categorical",
        **SEVERAL,
        metavar="COLUMN",
        help="columns to one-hot encode, whatever they hold",
    )
    add(
        "--keep",
        **SEVERAL,
        metavar="COLUMN",
        help="columns to use as they are, though they look like ids, dates or codes for missing",
    )
    add(
        "--group",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="rows with one value in it stay on one side of a split (default: an id that repeats)",
    )
    add(
        "--missing",
        choices=MISSING,
        help="drop rows with missing values, fill in training means, or keep gaps as a category",
    )
    add("--no-standardize", action="store_true", default=None, help="use the columns as they are")
    add(
        "--common-scale",
        action="store_true",
        default=None,
        help="one scale for all the features, as suits images",
    )
    add(
        "--standardize-target",
        action=argparse.BooleanOptionalAction,
        help="give regression targets mean 0 and variance 1 (default: where needed)",
    )
    described.add_options(parser)
    add = parser.add_argument_group("reading a file, where its form is ambiguous").add_argument
    add("--separator", help="one character, 'tab' or 'space'")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    add("--header", choices=("yes", "no"))
    add("--total-row", choices=("yes", "no"), help="whether the last row is a total, to leave out")
    add("--encoding")
    add(
        "--na-values",
        nargs="*",
        action="extend",
        metavar="MARK",
        help="what means missing, besides an empty cell",
    )
    add("--sheet", help="of a workbook")
    add("--test-sheet", metavar="SHEET")
    add("--labels", metavar="FILE", help="the targets, as .npy, IDX or one on each line")
    add("--test-labels", metavar="FILE")
    add("--label-order", choices=LABEL_ORDERS, help="how labels with a shuffled index match rows")


def add_shape(parser: argparse.ArgumentParser, title: str, widths: str) -> Any:
    """Returns the function that adds more options to the group."""
    add = parser.add_argument_group(title).add_argument
    add(
        "--activation",
        **SEVERAL,
        metavar="NAME",
        help=f"{', '.join(BUILT_INS)}, or like leaky_relu:0.1 (default: relu)",
    )
    add("--depth", **SEVERAL, metavar="L", help="hidden layers (default: 3, except in tune)")
    add("--width", **SEVERAL, metavar="UNITS", help=widths)
    return add


def add_network(parser: argparse.ArgumentParser) -> None:
    title = "network (several activations or depths are compared)"
    add = add_shape(parser, title, "one for all hidden layers, or one for each")
    each = "one for all layers, or like 1.4,1.4,1 for each hidden layer and the readout"
    add("--weight-std", type=deviations, metavar="W", help=each)
    add(
        "--bias-std",
        type=deviations,
        metavar="B",
        help=f"the same for the biases (default: {USUAL_BIAS_STD}, or 0 on described data)",
    )
    add("--centered", action="store_true", default=None, help="subtract each activation's mean")


class Shape(NamedTuple):
    activation: Activation
    depth: int
    width: Any


def shapes(args: argparse.Namespace) -> list[Shape]:
    widths: list[Any] = numbers(args.width, "--width") if args.width else [None]
    depths = numbers(args.depth or [str(len(widths)) if len(widths) > 1 else "3"], "--depth")
    return [
        Shape(activation(name), depth, widths if len(widths) > 1 else widths[0])
        for name in words(args.activation or ["relu"])
        for depth in depths
    ]


def scales(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Network`, besides its shape, that the options give."""
    names = "weight_std", "bias_std", "centered"
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def networks(args: argparse.Namespace) -> list[Network]:
    usual: dict[str, Any] = {} if args.file is None else {"bias_std": USUAL_BIAS_STD}
    return [
        Network(*shape[:2], width=shape.width, **usual | scales(args)) for shape in shapes(args)
    ]


def add_training(parser: argparse.ArgumentParser, default_steps: str, dtype: str) -> Any:
    """Returns the function that adds more options to the group."""
    add = parser.add_argument_group("training").add_argument
    add(
        "--steps",
        **SEVERAL,
        metavar="N",
        help=f"N for 0…N, or a list of steps (default: {default_steps})",
    )
    add(
        "--lr",
        type=float,
        help="a recipe's (default: 0.001), or else in the NTK parameterisation (default: half of "
        "the largest stable one)",
    )
    add("--reduction", choices=("sum", "mean"), default="sum")
    add("--ridge", type=float, default=0.0)
    add("--subtract-init", action="store_true", help="start the output at zero")
    add("--dtype", choices=sorted({dtype, "float32", "float64"}), default=dtype)
    return add


def training(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `forecast`, `predict` and `train` share."""
    return {
        name: getattr(args, name)
        for name in ("lr", "reduction", "ridge", "subtract_init", "dtype", "seed")
    }


def steps(args: argparse.Namespace) -> Any:
    values = numbers(args.steps, "--steps") if args.steps else [None]
    return values if len(values) > 1 else values[0]


def add_output(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON, and the summary on standard error")
    add("--csv", metavar="FILE")
    add("--plot", metavar="FILE", help="a .png, .pdf or .svg")
    return add


def add_summary(parser: argparse.ArgumentParser) -> Any:
    """`add_output`, for a command that judges a network against baselines."""
    add = add_output(parser)
    add("--no-trees", action="store_true", help="leave out the baseline of gradient-boosted trees")
    return add


def add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--seed", type=int, default=0)
    add("--backend", choices=BACKENDS)
    add("--threads", type=int)
    add("--memory", metavar="SIZE", help="a budget, such as 4GB")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster")
    add("--verbose", action="store_true", help="say which solver ran, and which runs were made")
