"""Pickles that open in every later release."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any

RETIRED_CACHES = {"_states", "_closed_form", "_slope", "_rough_points"}  # that releases pickled


class Stored:
    """A dataclass whose pickles hold no caches, and gain the defaults of fields added since."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        kept = {name: value for name, value in state.items() if name not in RETIRED_CACHES}
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            # A plain default is found on the class.
            if field.name not in kept and field.default_factory is not dataclasses.MISSING:
                kept[field.name] = field.default_factory()
        vars(self).update(kept)


def pickle_under_public_names(namespace: dict[str, Any], *names: str) -> None:
    """Have pickles refer to these functions and classes by a public module's names for them."""
    for name in names:
        if callable(namespace.get(name)):  # a module may not be loaded yet
            namespace[name].__module__ = namespace["__name__"]
            namespace[name].__qualname__ = name
