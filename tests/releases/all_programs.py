"""The lists of `programs.py`, once every file `programs_*.py` has added to them."""

import importlib
from pathlib import Path

from programs import NEED_TORCH, OBJECTS, PROGRAMS

__all__ = ["NEED_TORCH", "OBJECTS", "PROGRAMS"]

for path in sorted(Path(__file__).parent.glob("programs_*.py")):
    importlib.import_module(path.stem)
