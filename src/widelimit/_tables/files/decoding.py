"""From a file's bytes to the UTF-8 that the readers of text take."""

from __future__ import annotations

import codecs
import re

import numpy as np

from widelimit._errors import InputError
from widelimit._wording import named

CONTROL_BYTE = re.compile(rb"[\0-\x08]")


def _not_text(source: str, encoding: str | None) -> InputError:
    expected = f"text in {encoding}" if encoding else "text"
    return InputError(
        f"{source} is not {expected}, nor a workbook, nor "
        "Parquet, Feather, Stata, NumPy, MATLAB or IDX data. Save it as one of those, or pass "
        + named("encoding")
        + "."
    )


def _detected_encoding(content: bytes) -> str | None:
    """Return the encoding that the bytes are valid in, with UTF-8 before Windows-1252."""
    # UTF-16 without a byte order mark is often valid UTF-8 too, but every other byte is zero.
    start = content[:200]
    halves = {"utf_16_le": start[1::2], "utf_16_be": start[::2]}
    unmarked = [name for name, half in halves.items() if half.count(0) > len(start) / 3]
    if content.isascii() and not unmarked:  # most files, which are spared the import
        return "utf_8"
    from charset_normalizer import from_bytes

    candidates = ["utf_16", "utf_32", *(unmarked or ["utf_8", "cp1252"])]
    # No sample is judged as prose, by which about one UTF-8 table in 50 passes for Windows-1252.
    best = from_bytes(content, steps=1, chunk_size=0, cp_isolation=candidates).best()
    return best.encoding if best else None


def _refuse_control_bytes(source: str, text: bytes, encoding: str | None) -> None:
    codes = np.frombuffer(text, np.uint8)
    if codes.min(initial=9) >= 9:
        return
    place = int((codes < 9).argmax())
    row = text.count(b"\n", 0, place) + 1
    if row == 1 and len(CONTROL_BYTE.findall(text[:999])) > 3:
        raise _not_text(source, encoding)
    byte = f"{text[place]:#04x}" if text[place] else "0x00 (NUL)"
    raise InputError(
        f"{source}, row {row} has the control byte {byte}, "
        "as a damaged or padded file does. Remove such bytes, or save it again."
    )


def decode(source: str, content: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Return the text as UTF-8, with every line ended by a line feed."""
    used = encoding or _detected_encoding(content)
    if used is None:
        raise _not_text(source, None)
    try:
        checked = used == "utf_8" and not encoding
        text = (content if checked else content.decode(used).encode()).removeprefix(codecs.BOM_UTF8)
    except UnicodeError:
        raise _not_text(source, encoding) from None
    except LookupError:
        raise InputError(
            named("encoding", encoding) + " is not known. Try utf-8, utf-16 or cp1252."
        ) from None
    if used == "cp1252" and not encoding:
        notes.append("not UTF-8, so read as Windows-1252 (" + named("encoding") + " changes that)")
    text = text.rstrip(b"\x1a")  # DOS's mark for the end of a file
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
    _refuse_control_bytes(source, text, encoding)
    return text if text.endswith(b"\n") else text + b"\n"
