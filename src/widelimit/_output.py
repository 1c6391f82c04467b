"""Writing files whole or not at all."""

from __future__ import annotations

import csv
import io
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from widelimit._errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


def check_destinations(
    outputs: Mapping[str, str | None], inputs: Iterable[str | None] = ()
) -> None:
    """Find out before a long computation that its results could not be saved."""
    taken = {Path(path).resolve() for path in inputs if path}
    for option, name in outputs.items():
        if name is None:
            continue
        path = Path(name).resolve()
        if path in taken:
            raise InputError(
                f"{option} {name} would overwrite an input or another output. Choose another name."
            )
        if path.is_dir() or not (_is_stream(Path(name)) or os.access(path.parent, os.W_OK)):
            raise InputError(
                f"{option} {name} cannot be written. Name a file in a folder that exists and is "
                "writable."
            )
        if option == "--plot" and Path(name).suffix.lower() not in PLOT_SUFFIXES:
            raise InputError(f"--plot {name} must end in one of {', '.join(PLOT_SUFFIXES)}.")
        taken.add(path)


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def write_whole(name: str | Path, content: bytes) -> None:
    path = Path(name).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        if _is_stream(Path(name)):
            Path(name).write_bytes(content)
            return
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {name}: {error.strerror}. Any earlier file there is unchanged."
        ) from None


def _as_cell(value: Any) -> Any:
    """Return a CSV cell, with an apostrophe before text that a spreadsheet would run."""
    if isinstance(value, np.generic):
        value = value.item()
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def write_csv(name: str | Path, rows: Iterable[Mapping[str, Any]]) -> None:
    rows = list(rows)
    names = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_as_cell, names))
    writer.writerows([_as_cell(row.get(key)) for key in names] for row in rows)
    write_whole(name, text.getvalue().encode())


def rows_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Columns as rows. A single value stands for a whole column."""
    arrays = [array.ravel().tolist() for array in np.broadcast_arrays(*columns.values())]
    return [dict(zip(columns, row, strict=True)) for row in zip(*arrays, strict=True)]


def write_figure(name: str | Path, figure: Figure) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=Path(name).suffix[1:].lower(), dpi=130)
    write_whole(name, image.getvalue())
