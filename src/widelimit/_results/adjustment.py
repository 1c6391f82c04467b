"""One place in the user's code that a narrow copy has to correct."""

from __future__ import annotations

from typing import NamedTuple

from widelimit._stored import reduced


class Adjustment(NamedTuple):
    """A line of code that depends on the width, and what a copy does there."""

    file: str
    line: int
    description: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.description}"

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self, *self)
