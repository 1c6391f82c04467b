"""Reading a file's bytes within the memory budget, and undoing any compression."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from widelimit._errors import InputError
from widelimit._runtime.memory import ledger

# The decompressor for each magic number that a file may start with.
OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
COPIES = 4  # copies of a text file's content in memory while it is decoded; binary needs one fewer
BYTES_PER_TEXT = 420  # for each distinct text of a column, in its copies and their hash tables
ZIP = b"PK\x03\x04"


def _read_within_budget(source: str, stream: Any) -> bytes:
    """Read a stream to its end, but raise as soon as it is too large for the memory budget."""
    memory, pieces, size = ledger(), [], 0
    while piece := stream.read(int(min(2**27, max(memory.free // COPIES, 0) + 1))):
        pieces.append(piece)
        size += len(piece)
        binary = pieces[0].startswith((ZIP, b"PAR1", b"\x93NUMPY", b"\0\0"))
        memory.require(
            size * (COPIES - binary), f"Reading even the start of {source}", "Save part of it"
        )
    return b"".join(pieces)


def require_bytes(source: str, needed: float) -> None:
    ledger().require(needed, f"Reading {source}", "Save part of it")


def require_room(
    source: str, rows: int, columns: int, texts: Iterable[Sequence[object]] = ()
) -> None:
    """Raise unless the memory budget has room for a table of this size.

    It takes three float64 copies of the values (read, encoded and split), and ten numbers for each
    row, for indices. `texts` has the first cells of each text column. One in which those mostly
    differ, as names do, takes far more.
    """
    varied = sum(2 * len(set(cells)) > len(cells) for cells in texts)
    work = f"Loading the {rows * columns:,} values of {source}"
    row_bytes = 8 * (3 * columns + 10) + BYTES_PER_TEXT * varied
    ledger().require(rows * row_bytes, work, "Save part of it")


def members(source: str, content: bytes) -> list[str]:
    """Return the names of the files in a zip archive, after checking that they fit in memory."""
    entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
    ledger().require(
        3 * sum(entry.file_size for entry in entries), f"Unpacking {source}", "Save part of it"
    )
    return [e.filename for e in entries if not e.is_dir() and not e.filename.startswith("__MACOSX")]


def read_bytes(path: str) -> bytes:
    """Return a file's content, decompressed if it is gzip, bzip2, xz or a zip of a single file.

    The compression is recognised from the content, since file names can mislead.
    """
    try:
        with open(path, "rb") as stream:
            content = _read_within_budget(path, stream)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        for magic, opener in OPENERS.items():
            if content.startswith(magic):
                content = _read_within_budget(path, opener(io.BytesIO(content)))
        names = members(path, content) if content.startswith(ZIP) else []
        if len(names) == 1 and not names[0].endswith(".npy"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open(names[0]) as member:
                content = _read_within_budget(path, member)
    except (
        OSError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(
            f"{path} is damaged or cut short ({error}). Fetch or save it again."
        ) from None
    return content
