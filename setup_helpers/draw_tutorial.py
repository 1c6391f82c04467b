"""Redraw the tutorial's pictures, by running its code."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S)))
    for picture in Path().glob("*.png"):
        shutil.copy(picture, DOCS / "pictures")
