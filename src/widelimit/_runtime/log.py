"""The log that says which solver ran, and which runs were made and why."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

NAME = "widelimit"


def info(message: str, *values: object) -> None:
    """Log at the level INFO, with %-formatting.

    Nobody can be listening before `logging` is imported, and importing it would slow the start-up.
    """
    if logging := sys.modules.get("logging"):
        logging.getLogger(NAME).info(message, *values, stacklevel=2)


@contextmanager
def shown_on_stderr() -> Iterator[None]:
    import logging

    logger = logging.getLogger(NAME)
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    handler.setFormatter(logging.Formatter("widelimit: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
