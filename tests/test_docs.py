"""The examples in the README, the manual and the docstrings.

In the pages, blocks marked `python` or `console` run here. Those marked `py` or `sh` are
fragments, need a cluster or a GPU, or install the package.
"""

import ast
import doctest
import importlib.util
import pkgutil
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import load_iris

import widelimit as wl
from widelimit._cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


# The tutorial's highest rate trains chaotically, so this warning depends on a processor's rounding.
@pytest.mark.filterwarnings("ignore:The best lr.*edge of stability")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_iris(as_frame=True).frame.rename(columns={"target": "kind"}).to_csv(
        "table.csv", index=False
    )
    text, names = page.read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        if "import torch" in code and not importlib.util.find_spec("torch"):
            break  # and the blocks after it, which use its names
        exec(code, names)
    plt.close("all")
    for command in re.findall(r"^(?:\$ widelimit|\./run(?! test)) (.*)", text, re.M):
        assert main(shlex.split(command)) == 0, command
    if page.name == "tutorial.md" and "torch" in names:
        assert set(re.findall(r"pictures/(\w+.png)", text)) == {
            p.name for p in Path().glob("*.png")
        }


def test_the_readme_links_to_pages_and_headings():
    """MkDocs checks the manual's own links."""
    links = re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", PAGES[0].read_text())
    assert links
    for target, anchor in links:
        assert (ROOT / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", (ROOT / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: widelimit\.(\w+)", (ROOT / "docs/reference.md").read_text())
    assert {name for name in dir(wl) if name[0] != "_"} | {"estimators"} == set(listed)


def test_docstrings():
    # Read from the source, since doctest passes over what is exported under another module's name.
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for found in pkgutil.walk_packages(wl.__path__, "widelimit."):
        needs_torch = re.search(r"\.pytorch|\.(narrow|programs)\.|random_state", found.name)
        if needs_torch and not importlib.util.find_spec("torch"):
            continue
        if found.name not in ("widelimit.__main__", "widelimit._core"):
            run_examples(importlib.import_module(found.name), runner, parser)
    run_examples(wl, runner, parser)
    assert runner.failures == 0
    assert runner.tries > 30


def run_examples(module, runner, parser):
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            names, text = vars(module) | {"wl": wl, "np": np}, ast.get_docstring(node) or ""
            runner.run(parser.get_doctest(text, names, module.__name__, module.__file__, 0))
