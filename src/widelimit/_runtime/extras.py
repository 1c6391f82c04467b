"""Importing the optional packages."""

from __future__ import annotations

import importlib
from typing import Any

from widelimit._errors import MissingExtraError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            purpose + f" needs {module.split('.')[0]}, which could not be imported ({error}). "
            f'Run pip install "widelimit[{extra}]", or pip install ".[{extra}]" in a clone.'
        ) from error
