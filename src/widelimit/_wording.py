"""Messages that know which arguments they name, so that each front end can spell those its way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from widelimit._stored import Stored

Lines = list[tuple[str, str]]  # a summary's lines, as (heading, text); the heading may be empty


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


def as_summary(lines: Iterable[tuple[str, str]]) -> str:
    """Return the lines as wrapped text, with their headings in a column on the left."""
    import textwrap

    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=" " * 10, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(f"{heading:<10}{text}") for heading, text in lines)


MEMORY = named("memory", spelt="config(memory=...)")
TRAIN = named("train", spelt="train()")
SIMULATE = named("simulate", spelt="two_layer.simulate")
RESCALE_TARGETS = named(
    "standardize_target", spelt="rescale them to about 1, as standardized(targets=True) does"
)
