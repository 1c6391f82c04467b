"""Show whether more width or more rows would help."""

from __future__ import annotations

import argparse
import json
from typing import Any

import numpy as np

from widelimit import _output
from widelimit._api.sizes import learning_curve, width_curve
from widelimit._assessment.cautions import cautions
from widelimit._cli import options, report, samples
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Data, draw_samples, held_out_count
from widelimit._descriptions.layers import KERNELS
from widelimit._descriptions.network import Network, lower
from widelimit._errors import InputError
from widelimit._plots import style
from widelimit._results.margins import Score
from widelimit._results.sizes import LearningCurve, WidthCurve
from widelimit._theory.validity import fault
from widelimit._wording import Lines

WIDTH_ROWS = 4000  # the most rows for the curve by width, whose time grows with their cube


def ridge(text: str) -> float | str:
    return "auto" if text.lower() == "auto" else float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser, folds=False)
    add = parser.add_argument_group("network").add_argument
    add("--activation", default="relu", metavar="NAME", help="(default: relu)")
    add("--depth", type=int, default=2, metavar="L", help="hidden layers (default: 2)")
    for name, default in ("--weight-std", 1.4), ("--bias-std", 0.5):
        add(name, type=options.deviations, default=default, help=f"(default: {default})")
    add("--centered", action="store_true", help="subtract each activation's mean")
    add = parser.add_argument_group("sizes").add_argument
    add(
        "--rows",
        **options.SEVERAL,
        metavar="N",
        help="for a file, up to 16 times its training rows",
    )
    add("--widths", **options.SEVERAL, metavar="UNITS", help="of the last hidden layer")
    add(
        "--ridge",
        type=ridge,
        help="for both curves: a number, or auto (default: auto by rows, and 0 by width, which "
        "shows double descent)",
    )
    add("--kernel", choices=KERNELS, default="ntk", help="by rows; ck trains the readout alone")
    add("--orders", type=int, default=4, help="random orders of the rows to average (default: 4)")
    add(
        "--width-rows",
        type=int,
        default=WIDTH_ROWS,
        metavar="N",
        help=f"the most training rows for the curve by width (default: {WIDTH_ROWS})",
    )
    options.add_output(parser)
    options.add_running(parser)


def _table(by_rows: LearningCurve, by_width: WidthCurve, width_rows: int) -> list[dict[str, Any]]:
    """Return a row for each point of both curves, with its number of rows and its width."""
    first = {"curve": "rows", "rows": 0, "width": float("inf")} | by_rows.columns()
    second = {"curve": "width", "rows": width_rows} | by_width.columns()
    return _output.rows_of(first) + _output.rows_of(second)


def _shown(row: dict[str, Any], from_file: bool) -> dict[str, str]:
    shown = {"rows": f"{row['rows']:,}", "width": f"{row['width']:,}"}
    if from_file:
        shown["kind"] = "forecast" if row.get("extrapolated", True) else "measured"
    for name in "test_loss", "test_error", "bias", "variance":
        if name in row:
            bar = row.get(f"{name}_error_bar", 0)
            shown[name.replace("_", " ")] = str(Score(row[name], bar, name == "test_error"))
    return shown


def _findings(
    by_rows: LearningCurve, by_width: WidthCurve, rows: int, kernel: str, from_file: bool
) -> Lines:
    trained = "every layer" if kernel == "ntk" else "the readout"
    of_rows = f"At infinite width, with {trained} trained and a ridge of {by_rows.ridge:.3g}."
    of_width = f"On {rows:,} rows, with the readout alone trained and a ridge of "
    of_width += f"{by_width.ridge:.3g}. A network that learns features may need far fewer units."
    covers = (
        ", on these test rows. It covers the choice of training rows, and a forecast's own error"
    )
    covers = covers if from_file else ". It covers the scatter between samples"
    margins = f"± holds about 19 times in 20{covers}. Losses are half the mean square"
    return [
        ("more rows", " ".join([of_rows, *by_rows.notes])),
        ("wider", " ".join([of_width, *by_width.notes])),
        ("margins", margins),
    ]


def _draw(path: str, title: str, by_rows: LearningCurve, by_width: WidthCurve) -> None:
    figure, (left, right) = style.panels(2, title)
    by_rows.plot(left).set_title("More rows, at infinite width", fontsize="medium")
    by_width.plot(right).set_title("More width, training the readout", fontsize="medium")
    _output.write_figure(path, figure)


def _for_widths(net: Network, data: Data, most: int, seed: int) -> Data:
    """Return the data, or `most` of its rows if it has more and no formula serves."""
    if data.n <= most:
        return data
    if isinstance(data, Dataset):
        return data.subset(most, seed)
    if not fault(lower(net, tangent=False).trained_by("ck"), data, data.n, width=data.n):
        return data
    return draw_samples(data, held_out_count(data), np.random.default_rng(seed), most)


def run(args: argparse.Namespace) -> None:
    report.check_outputs(args)
    net = Network(options.activation(args.activation), args.depth, **options.scales(args))
    rows = args.rows and options.numbers(args.rows, "--rows")
    widths = args.widths and options.numbers(args.widths, "--widths")
    if args.width_rows < 50:
        raise InputError("--width-rows must be at least 50.")
    loaded = samples.load(args)
    data = loaded.data
    some = _for_widths(net, data, args.width_rows, args.seed)
    penalty = "auto" if args.ridge is None else args.ridge
    # The curve by width comes first, since it is the quicker and may be refused for its memory.
    by_width = width_curve(net, some, widths, ridge=args.ridge or 0.0)
    by_rows = learning_curve(
        net, data, rows, kernel=args.kernel, ridge=penalty, orders=args.orders, seed=args.seed
    )
    table = _table(by_rows, by_width, some.n)
    if args.csv:
        _output.write_csv(args.csv, table)
    if args.plot:
        _draw(args.plot, f"{net} on {report.source_name(args, loaded)}", by_rows, by_width)
    report.print_summary([*loaded.summary, ("network", repr(net))], args.json)
    if not args.json:
        print()
        report.print_table([_shown(row, loaded.from_file) for row in table])
        print()
    doubts = report.spelt_lines(
        [("caution", text) for text in (cautions([data]) if loaded.from_file else ())]
    )
    report.print_summary(
        _findings(by_rows, by_width, some.n, args.kernel, loaded.from_file) + doubts, args.json
    )
    if args.json:
        document = {
            "learning_curve": by_rows.to_dict(),
            "width_curve": by_width.to_dict() | {"n": some.n},
            "cautions": [text for _, text in doubts],
        }
        print(json.dumps(document, allow_nan=False))
