"""Messages that know which arguments they name, so that each front end can spell those its way."""

from __future__ import annotations

from typing import Any


class Text(str):
    """A message as a Python caller reads it. Joining texts with + keeps their mentions.

    Each of `parts` is plain text, or a mention (name, value, spelling in Python).
    """

    parts: tuple[str | tuple[str, Any, str], ...] = ()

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


MEMORY = named("memory", spelt="config(memory=...)")
TRAIN = named("train", spelt="train()")
SIMULATE = named("simulate", spelt="two_layer.simulate")
RESCALE_TARGETS = named(
    "standardize_target", spelt="rescale them to about 1, as standardized(targets=True) does"
)
