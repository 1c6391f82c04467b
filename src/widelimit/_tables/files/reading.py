"""Telling a file's format from its content, and reading it with its labels and its test file."""

from __future__ import annotations

import re
from pathlib import Path

from widelimit._errors import InputError, MissingExtraError, WidelimitError
from widelimit._runtime.notices import without_notices
from widelimit._tables.choices import Choices
from widelimit._tables.files import arff, arrays, containers, formats, signatures, text
from widelimit._tables.files.decoding import decode
from widelimit._tables.files.grid import read_grid
from widelimit._tables.files.label_files import add_labels_from
from widelimit._tables.table import Table
from widelimit._wording import named

OLD_WORKBOOK = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # the start of an .xls file
LIBSVM_ROW = re.compile(
    rb"[ \t]*[-+\d.e]+(,\d+)*([ \t]+qid:\d+)?([ \t]+\d+:[-+\d.e]+)+[ \t]*(#.*)?", re.I
)


def _read_text(source: str, content: bytes, options: Choices, default_decimal: str | None) -> Table:
    """Read a text file as ARFF, JSON, LIBSVM or delimited text, whichever it looks like."""
    notes: list[str] = []
    content = decode(source, content, options.encoding, notes)
    sample = [
        line for line in content[: 2**20].splitlines()[:20] if b":" in line and line[:1] != b"#"
    ]
    if arff.is_arff(content):
        table = arff.read_arff(source, content, options)
    elif formats.JSON_START.match(content):
        table = formats.read_json(source, content, options)
    elif (
        sample
        and not options.separator
        and 2 * sum(bool(LIBSVM_ROW.fullmatch(line)) for line in sample) >= len(sample)
    ):
        table = arrays.read_libsvm(source, content, options)
    else:
        if not options.separator:  # which says that it is delimited text
            signatures.refuse_other_text(source, content)
        return read_grid(
            text.Records(source, content, options.separator), options, default_decimal, notes
        )
    table.notes += notes
    return table


def _read_idx(source: str, content: bytes, options: Choices) -> tuple[Table, str]:
    """Return a table of IDX images, and the path of their labels.

    Unless the options give it, the label file is looked for beside them, under MNIST's naming.
    """
    images, path = arrays.idx_array(source, content), Path(source)
    if images.ndim == 1:
        raise InputError(
            f"{source} holds IDX labels. Give the images as the file, and this one as "
            + named("labels")
            + "."
        )
    beside = path.with_name(re.sub(r"images(.)idx\d", r"labels\1idx1", path.name))
    if not options.labels and (beside == path or not beside.exists()):
        raise InputError(
            f"{source} holds IDX images. Name their label file with "
            + named("labels")
            + ", or "
            + named("test_labels")
            + " for a test file."
        )
    return arrays.table_of(source, images), options.labels or str(beside)


def _read(source: str, options: Choices, default_decimal: str | None) -> list[Table]:
    """Detect a file's format and return its table, and its test table if it holds one."""
    content, labels = containers.read_bytes(source), options.labels
    names = containers.members(source, content) if content.startswith(containers.ZIP) else None
    signatures.refuse_other_binary(source, content, names)
    if "xl/workbook.xml" in (names or ()) or content.startswith(OLD_WORKBOOK):
        tables = [formats.read_workbook(source, content, options, default_decimal)]
    elif names and not all(name.endswith(".npy") for name in names):
        raise InputError(
            f"{source} is an archive of {len(names)} files. Unpack it and name one, or save it as "
            "CSV or xlsx."
        )
    elif names is not None or content.startswith(arrays.NUMPY):
        tables = arrays.read_numpy(source, content, options)
    elif re.match(rb"MATLAB \d\.\d MAT-file", content) and b"\0" in content:
        tables = arrays.read_matlab(source, content, options)
    elif content.startswith(b"PAR1") and b"\0" in content:
        tables = [formats.read_parquet(source, content, options)]
    elif arrays.is_idx(content):
        table, labels = _read_idx(source, content, options)
        tables = [table]
    elif content.startswith(formats.FEATHER_START):
        tables = [formats.read_feather(source, content, options)]
    elif formats.STATA_START.match(content):
        tables = [formats.read_stata(source, content, options)]
    else:
        tables = [_read_text(source, content, options, default_decimal)]
    if labels:
        add_labels_from(labels, tables[0], options)
    return tables


def _read_file(path: str, options: Choices, default_decimal: str | None = None) -> list[Table]:
    """Call `_read`, and turn the errors of other libraries into an `InputError`."""
    try:
        with without_notices():
            return _read(path, options, default_decimal)
    except (WidelimitError, MemoryError, Warning):  # `-W error` raises warnings, ours too
        raise
    except ImportError as error:  # as pandas raises for a reader that is too old for it
        raise MissingExtraError(
            f"A package for reading {path} is missing or too old: {str(error).rstrip('.')}. "
            "Install or upgrade that package."
        ) from error
    except Exception as error:  # each library has errors of its own for a damaged file
        if "allow_pickle" in str(error):
            advice = "Save numbers and strings as plain arrays."
            raise InputError(
                f"{path} or its labels hold pickled objects, which could run code. {advice}"
            ) from None
        raise InputError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Correct it, or save it again."
        ) from error


def _refuse_unused_options(tables: list[Table], options: Choices) -> None:
    """Refuse the options that would have no effect on these files."""
    applicable = {name for table in tables for name in table.applicable_options}
    applicable |= {"test_labels"} if options.test else set()
    applicable |= {"test_sheet"} if "sheet" in tables[-1].applicable_options else set()
    if options.test_sheet and "sheet" not in tables[0].applicable_options:
        applicable -= {"sheet"}
    if options.label_order and "label_order" not in applicable:
        raise InputError(
            named("label_order") + " does nothing, since no label file has an index. Leave it out."
        )
    for name in "separator", "decimal", "encoding", "header", "sheet", "test_sheet", "test_labels":
        if getattr(options, name) is not None and name not in applicable:
            source = tables[-1 if name == "test_sheet" else 0].source
            reason = (
                "there is no test file"
                if name == "test_labels"
                else f"the format of {source} has no use for it"
            )
            raise InputError(named(name) + f" does nothing, since {reason}. Leave it out.")


def read_tables(path: str, options: Choices) -> list[Table]:
    """Return the training table, and a test table if the file holds one or the options name one."""
    options = options._replace(test=options.test or (options.test_sheet and path))
    tables = _read_file(path, options)
    if options.test:
        sheet = options.test_sheet or options.sheet
        others = options._replace(labels=options.test_labels, sheet=sheet)
        both = tables, _read_file(options.test, others, tables[0].decimal)
        for own in both:
            if len(own) > 1:
                own[0].notes.append("its own test arrays are not used")
        tables = [own[0] for own in both]
    _refuse_unused_options(tables, options)
    return tables
