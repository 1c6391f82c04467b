"""The outcomes as Markdown, with nothing in it that names the user."""

from __future__ import annotations

import contextlib
import getpass
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from widelimit._cli.gpu_check.trial import PASSED, Outcome

RUNS = "CPU", "GPU first", "GPU"
COLUMNS = {"check": 29, "result": 7, "difference": 10, "allowed": 7}
COLUMNS |= dict.fromkeys(RUNS, 9) | {"speed-up": 8}
LEGEND = (
    "A difference is the largest between the GPU's and the CPU's answers, as a share of the "
    "largest value. Times are in seconds. The GPU's first run includes compilation and loading."
)
LONGEST_NOTE = 3000  # characters
FOLDERS = re.compile(r"(?<![\w.:/])(?:~|[A-Za-z]:)?[\\/](?:[^\s\\/\"']+[\\/])+")
WITHIN_PACKAGE = re.compile(r".*[\\/](?:(?:site|dist)-packages[\\/]|(?=widelimit[\\/]))(.*)")


def anonymous(text: str) -> str:
    """Cut each path down to its part within a package, or its last name, and hide the user's."""

    def shortened(folders: re.Match[str]) -> str:
        within = WITHIN_PACKAGE.match(folders[0])
        return ".../" + (within[1] if within else "")

    with contextlib.suppress(RuntimeError):  # a container's user may have no home
        if (home := Path.home()).name:
            text = re.sub(re.escape(str(home)) + r"(?!\w)", "~", text)
    text = FOLDERS.sub(shortened, text)
    with contextlib.suppress(KeyError, OSError):  # or no name
        text = re.sub(rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])", "USER", text)
    return text


def _line(cells: Iterable[str]) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    return f"| {' | '.join(padded)} |"


def facts_list(facts: Mapping[str, str]) -> str:
    return "\n".join(f"- {name}: {text}" for name, text in facts.items())


def table_head() -> str:
    return "\n".join([LEGEND, "", _line(COLUMNS), _line("-" * each for each in COLUMNS.values())])


def row(outcome: Outcome) -> str:
    seconds, passed = outcome.seconds, outcome.status == PASSED
    return _line(
        [
            outcome.check.name,
            outcome.status + ("*" if passed and outcome.notes else ""),
            "" if outcome.difference is None else f"{outcome.difference:.1e}",
            f"{outcome.check.tolerance:.0e}",
            *(f"{seconds[run]:.3f}" if run in seconds else "" for run in RUNS),
            f"{seconds['CPU'] / seconds['GPU']:.1f}" if passed else "",
        ]
    )


def totals(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(each.status for each in outcomes)
    text = ", ".join(f"{count} {status.lower()}" for status, count in counts.items()) + "."
    warned = any(each.status == PASSED and each.notes for each in outcomes)
    return text + (" A * marks a warning." if warned else "")


def _block(title: str, notes: Iterable[str]) -> str:
    half = LONGEST_NOTE // 2
    cut = (
        note if len(note) <= LONGEST_NOTE else f"{note[:half]}\n[...]\n{note[-half:]}"
        for note in map(anonymous, notes)
    )
    return f"### {title}\n\n````text\n" + "\n\n".join(cut) + "\n````"


def markdown(facts: Mapping[str, str], outcomes: Sequence[Outcome], fault: str | None) -> str:
    """The whole report. `fault` is what kept the device from starting."""
    parts = ["## widelimit check-gpu", totals(outcomes), facts_list(facts)]
    if fault:
        parts.append(_block("The device did not start", [fault]))
    else:
        parts.append("\n".join([table_head(), *map(row, outcomes)]))
    parts += [_block(f"{o.check.name}: {o.status}", o.notes) for o in outcomes if o.notes]
    return "\n\n".join(parts) + "\n"
