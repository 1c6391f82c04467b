"""The file of `store=`, which keeps each run as it ends. docs/architecture.md has its format.

It is a cache of runs. A later call plans as the first did, and finds some of its runs ready.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widelimit._copies.records import ANY_WIDTH, Record, Run
from widelimit._errors import InputError
from widelimit._runtime import log
from widelimit._wording import named

FORMAT = 1
KIND = "widelimit runs"
HEADER = json.dumps({"kind": KIND, "format": FORMAT}).encode() + b"\n"
# Relative differences that rounding can explain, as with another number of threads.
SAME_LOSSES, SAME_SCORES = 1e-5, 1e-4

MakeRuns = Callable[[Sequence[Run]], Iterator[Record]]


class Entry(NamedTuple):
    """One line of a store: a record, and the fields of its `Origin`.

    Attributes:
        any_width: Whether it was a first run, whose width the runner chose.
    """

    program: str
    digest: str
    first_losses: list[float]
    seed: int
    real_width: int
    record: Record
    any_width: bool = False

    def by_request(self) -> dict[Run, Record]:
        """Return its record under each run that it answers."""
        chosen = [Run(ANY_WIDTH, self.record.number)] if self.any_width else []
        return dict.fromkeys([self.record.run, *chosen], self.record)


@dataclass(frozen=True)
class Origin:
    """What one candidate's runs come from.

    Attributes:
        program: Names that stay the same when the program is edited.
        digest: Of its code and data. It may change though the runs do not.
        probe: Takes a few steps, and returns their losses. They show what the digest cannot reach.
    """

    program: str
    digest: str
    seed: int
    real_width: int
    probe: Callable[[], list[float]] = list

    @cached_property
    def first_losses(self) -> list[float]:
        return self.probe()

    def starts_like(self, entry: Entry) -> bool:
        same_question = (entry.seed, entry.real_width) == (self.seed, self.real_width)
        return same_question and _close(entry.first_losses, self.first_losses, SAME_LOSSES)


def _close(one: Sequence[float], other: Sequence[float], rtol: float) -> bool:
    return len(one) == len(other) and np.allclose(one, other, rtol, atol=0)


def _same_scores(one: Record, other: Record) -> bool:
    return one.scores.keys() == other.scores.keys() and all(
        _close(values, other.scores[name], SAME_SCORES) for name, values in one.scores.items()
    )


class Store:
    """A file of runs. Making one checks that it can be used. Lines are only ever added to it."""

    def __init__(self, path: object, seed: int | None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(named("store") + f" must be a path, as 'runs.jsonl' is, not {path!r}.")
        self._mention, self._path = named("store", os.fspath(path)), Path(path).absolute()
        if seed is None:
            raise InputError(
                self._mention + " keeps the runs of a seed. Give " + named("seed", 0) + "."
            )
        try:
            if self._path.exists() and not self._path.is_file():
                raise InputError(self._mention + " is not a file. Name one, such as runs.jsonl.")
            with self._path.open("a+b") as file:
                file.seek(0)
                self._check_header(header := file.readline(1000))
                self.entries = list(self._entries_in(file.readlines()))
                if HEADER.startswith(header):  # it is new, or its process was killed at once
                    file.write(HEADER[len(header) :])
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            self._mention + f" cannot be written: {error.strerror}. Name a file in a folder that "
            "exists and is writable."
        )

    def _check_header(self, line: bytes) -> None:
        if HEADER.startswith(line):
            return
        try:
            header = json.loads(line)
            number = int(header["format"]) if header["kind"] == KIND else None
        except (ValueError, LookupError, TypeError):
            number = None
        if number is None:
            raise InputError(self._mention + " holds something other than runs. Name a new file.")
        if number > FORMAT:
            raise InputError(
                self._mention + f" has format {number}, and this widelimit reads formats up to "
                f"{FORMAT}. Upgrade widelimit, or name a new file."
            )

    @staticmethod
    def _entries_in(lines: Sequence[bytes]) -> Iterator[Entry]:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):  # half written, so it is run again
                fields = json.loads(line)
                yield Entry(**fields | {"record": Record(**fields["record"])})

    def check_program(self, origins: Sequence[Origin]) -> None:
        """Refuse a store whose runs have neither the names nor the first losses of any of these."""
        programs = {each.program for each in self.entries}
        if not programs or any(each.program in programs for each in origins):
            return
        probed = [each for each in self.entries if each.first_losses]
        if not any(origin.starts_like(each) for origin in origins for each in probed):
            raise InputError(
                self._mention + f" holds the runs of another program ({min(programs)}), and this "
                f"is {origins[0].program}. Name a new file."
            )

    def append(self, entry: Entry) -> None:
        line = json.dumps(entry._asdict() | {"record": entry.record._asdict()}).encode() + b"\n"
        try:
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                # One write, so that processes that share the file do not mix their lines.
                file.write({b"": HEADER, b"\n": b""}.get(file.read(1), b"\n") + line)
        except OSError as error:
            raise self._unwritable(error) from None


class StoredRuns:
    """One candidate's part of a store."""

    def __init__(self, store: Store, origin: Origin, settings: Mapping[str, object]) -> None:
        self._store, self._origin, self._settings = store, origin, settings
        self._ready: dict[Run, Record] = {}
        self._is_read = False

    def _read(self, make: MakeRuns) -> None:
        """Take up the stored runs that the program would still give.

        Where its code or data has changed but not its first losses, as with more epochs or only a
        new line of logging, the cheapest of them is made again, and decides for the rest.
        """
        by_digest: dict[str, dict[Run, Record]] = defaultdict(dict)
        for entry in self._store.entries:
            if entry.record.settings == self._settings and self._origin.starts_like(entry):
                by_digest[entry.digest] |= entry.by_request()
        self._ready, self._is_read = by_digest.pop(self._origin.digest, {}), True
        for records in by_digest.values():
            scored = [each for each in records.values() if each.scores]
            if not scored or records.keys() <= self._ready.keys():
                continue
            witness = min(scored, key=lambda each: (each.run not in self._ready, each.run))
            [again] = self.records([witness.run], make)
            if _same_scores(witness, again):
                self._ready |= records
            else:
                log.info("%d stored runs are of a program that has since changed", len(records))

    def records(self, wanted: Sequence[Run], make: MakeRuns) -> Iterator[Record]:
        """Yield the record of each of these runs. Those that are missing are made, and stored."""
        if not self._is_read:
            self._read(make)
        missing, origin = [run for run in wanted if run not in self._ready], self._origin
        fields = origin.program, origin.digest, origin.first_losses, origin.seed, origin.real_width
        yield from [self._ready[run] for run in wanted if run in self._ready]
        for record in make(missing) if missing else ():
            own = record._replace(settings=self._settings)
            self._store.append(entry := Entry(*fields, own, record.run not in missing))
            self._ready |= entry.by_request()
            yield record
