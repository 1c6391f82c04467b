"""Formats that are not read. They are recognised so that they can be refused by name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from widelimit._errors import InputError

ADVICE = "Save it as CSV, Parquet or .npz."
PICKLE = "a pickle, which could run code if opened"
# By name, a pattern for the first bytes.
BINARY = {
    PICKLE: rb"\x80[\x02-\x05]",
    "an HDF5 file": rb"\x89HDF",
    "an SQLite database": rb"SQLite format 3\0",
    "a file of R objects": rb"RD[ABX][23]\n|X\n\0\0\0",
    "an SPSS file": rb"\$FL[23]",
    "a SAS file": rb"\0{12}\xc2\xea\x81|HEADER RECORD\*{7}",
    "a safetensors file": rb'(?s).{4}\0{4}\{"',
    "an Avro file": rb"Obj\x01",
    "a netCDF file": rb"CDF[\x01\x02\x05]",
    "a PDF document": rb"%PDF-\d",
    "a picture": rb"\x89PNG|\xff\xd8\xff",
    "a tar archive": rb"(?s).{257}ustar[\0 ]",
    "a 7z, RAR or Zstandard archive": rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
}
# By name, a pattern for the name of a member of the zip archive that such a file is.
ARCHIVES = {
    f"a PyTorch file, and so {PICKLE}": r"(.*/)?data\.pkl",
    "an OpenDocument file": r"content\.xml",
    "a Word document": r"word/document\.xml",
    "a binary Excel workbook": r"xl/workbook\.bin",
    "an Apple Numbers file": r"Index/Document\.iwa",
}
# By name, patterns for the start of the text and for its last line. Both must match, since a
# table's title or header may well start alike, as "<DATE>,<OPEN>" does.
PAIRS = rb"[^\W\d][\w ]*+(?:=|: )[^=:\n]*[,;\s][^\W\d]\w*+(?:=|: )"
TEXT = {
    "XML or HTML": (rb"<[?!a-z]", rb".*>\Z"),
    "JSON below a title or a comment": (rb'(.*+\n){1,9}?\s*+\[?\s*+\{\s*+"', rb".*[}\]`]\Z"),
    "an RTF document": (rb"\{\\rtf", rb""),
    "LaTeX": (rb"(%.*+\s++)*+\\[a-z]+[{\[]", rb".*\\"),
    "SQL": (rb"--|/\*|(create|insert|drop|begin|pragma|set)\s", rb"--|.*(\)|\*/|commit);\Z"),
    "YAML": (rb"---\n|- |[\w-]++:\s", rb"(- )?[\w ]++:\s[^\t|;]*\Z|- \S+\Z"),
    "TOML or INI": (rb"\[+[\w. ]++\]+\n", rb"[\w ]++="),
    "a Markdown table": (rb"(.*+\n){1,5}?\|? ?:?-{2,}+:? ?\|[-:| ]++\n", rb".*\|"),
    "a list of name=value pairs": (PAIRS, PAIRS),
}
EXAMINED_BYTES = 1000  # at each end of a text


def _refusal(source: str, name: str) -> InputError:
    return InputError(f"{source} is {name}. {ADVICE}")


def refuse_other_binary(source: str, content: bytes, members: Sequence[str] | None) -> None:
    """Refuse a file of a known binary format. `members` are its names, if it is a zip archive."""
    for name, pattern in BINARY.items():
        if re.match(pattern, content):
            raise _refusal(source, name)
    for name, member in ARCHIVES.items():
        if any(re.fullmatch(member, each) for each in members or ()):
            raise _refusal(source, name)


def refuse_other_text(source: str, text: bytes) -> None:
    """Refuse structured text that could be split at its commas or spaces, and so be misread."""
    start = text[:EXAMINED_BYTES].lstrip()
    last_line = text[-EXAMINED_BYTES:].rstrip().rpartition(b"\n")[2].strip()
    for name, (first, last) in TEXT.items():
        if re.match(first, start, re.I) and re.match(last, last_line, re.I):
            raise _refusal(source, f"{name}, and not delimited text")
