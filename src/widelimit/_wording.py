"""Messages that know which arguments they name, so that each front end can spell those its way."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from widelimit._stored import Stored

Lines = list[tuple[str, str]]  # a summary's lines, as (heading, text); the heading may be empty
# What a terminal obeys and does not show: control characters other than the tab and the line feed,
# and the marks that reorder text. Half a surrogate pair cannot be written at all.
UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Text(Stored, str):
    """A message as a Python caller reads it. Joining texts with + keeps their mentions.

    Each of `parts` is plain text, or a mention (name, value, spelling in Python).
    """

    parts: tuple[str | tuple[str, Any, str], ...] = ()

    def __getnewargs__(self) -> tuple[str]:
        return (str(self),)

    def __add__(self, other: str) -> Text:
        return _joined(*parts_of(self), *parts_of(other))

    def __radd__(self, other: str) -> Text:
        return _joined(*parts_of(other), *parts_of(self))


def parts_of(text: object) -> tuple[str | tuple[str, Any, str], ...]:
    return text.parts if isinstance(text, Text) else (str(text),)


def _joined(*parts: str | tuple[str, Any, str]) -> Text:
    text = Text("".join(part if isinstance(part, str) else part[2] for part in parts))
    text.parts = parts
    return text


def named(name: str, value: Any = None, *, spelt: str | None = None) -> str:
    """A mention of an argument, of a value to give it, or of a function to call.

    A `name` that is a phrase stays as it is.

    >>> "Use " + named("solver", "lanczos")
    "Use solver='lanczos'"
    """
    if not name.isidentifier():
        return name
    return _joined((name, value, spelt or (name if value is None else f"{name}={value!r}")))


def printable(text: str) -> str:
    """Return the text with escapes, such as \\x1b, for the characters that steer a terminal."""

    def escaped(plain: str) -> str:
        return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain)

    if not isinstance(text, Text):
        return escaped(text)
    return _joined(*(escaped(part) if isinstance(part, str) else part for part in text.parts))


def as_summary(lines: Iterable[tuple[str, str]]) -> str:
    """Return the lines as wrapped text, with their headings in a column on the left."""
    import textwrap

    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=" " * 10, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(printable(f"{heading:<10}{text}")) for heading, text in lines)


MEMORY = named("memory", spelt="config(memory=...)")
TRAIN = named("train", spelt="train()")
SIMULATE = named("simulate", spelt="two_layer.simulate")
RESCALE_TARGETS = named(
    "standardize_target", spelt="rescale them to about 1, as standardized(targets=True) does"
)
