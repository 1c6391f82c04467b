"""The examples in the README, the manual and the docstrings.

The manual's examples are the programs that later releases must keep working. A page's fenced blocks
run in order, in one folder and one namespace:

    python   Runs. If it prints, the page must show what.
    console  Each line is `$ widelimit ...`, and runs. Showing the output is optional.
    text     The standard output of the block just above it, which is compared with the real one.
    sh, py   Installs the package, needs a cluster or a GPU, or is a fragment. It shows no output.
             Only the README's `./run forecast` runs.

Output is compared word by word, whatever the spacing. So that it holds on any processor:

    ...          stands for any text, such as a timing or lines left out;
    0.38 ± 0.14  allows a value within that error bar, and a bar from half to twice the size;
    0.0473       with three or more significant digits, may be off by one in the last place.

Every other number must be equal.
"""

import ast
import doctest
import importlib.util
import pkgutil
import re
import shlex
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import load_iris

import widelimit as wl
from widelimit._cli.main import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_INDENTED_FORMULAS = {"formulas.md", "architecture.md"}

FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|\w+|\S")


@dataclass
class Example:
    language: str
    code: str
    shown: str | None = None


def read_examples(text):
    """A page's examples. Fails on output that no example would be compared with."""
    examples, previous_end = [], 0
    for block in FENCED_BLOCK.finditer(text):
        language, body = block.groups()
        if language == "text":
            follows_a_block = examples and not text[previous_end : block.start()].strip()
            assert follows_a_block, f"Output must come straight after its example:\n{body}"
            example = examples[-1]
            assert example.language in ("python", "console"), f"Nothing runs to print:\n{body}"
            assert example.shown is None, f"The example already has its output:\n{body}"
            assert body.replace("...", "").strip(), "Output must show something."
            example.shown = body
        else:
            assert language in ("python", "console", "sh", "py"), f"Unknown kind of block:\n{body}"
            if language == "console":
                assert re.fullmatch(r"(\$ widelimit .*\n)+", body), f"Not only commands:\n{body}"
            else:
                assert not re.search(r"(?m)^(\$|>>>) ", body), f"An unchecked transcript:\n{body}"
            examples.append(Example(language, body))
        previous_end = block.end()
    assert not re.search("```|~~~|<pre", FENCED_BLOCK.sub("", text)), "A block was not understood."
    return examples


def allowed_range(shown, place):
    """The least and the greatest printed number that agree with the token `shown[place]`."""
    value = Decimal(shown[place])
    _, digits, exponent = value.as_tuple()
    if shown[place - 1 : place] == ["±"]:
        return value / 2, value * 2
    following = [token for token in shown[place + 1 : place + 4] if token != "%"]
    if len(following) > 1 and following[0] == "±" and NUMBER.fullmatch(following[1]):
        slack = Decimal(following[1])
    elif "." in shown[place] and len(digits) >= 3:
        slack = Decimal(10) ** exponent
    else:
        slack = 0
    return value - slack, value + slack


def token_agrees(shown, place, printed):
    if NUMBER.fullmatch(shown[place]) and NUMBER.fullmatch(printed):
        least, greatest = allowed_range(shown, place)
        return least <= Decimal(printed) <= greatest
    return shown[place] == printed


def agrees(shown, printed):
    """Whether a page's output stands for what was printed, by the rules at the top of this file."""
    tokens = TOKEN.findall(printed)
    starts = [0]  # where in the printed tokens the next piece may begin
    for piece in map(TOKEN.findall, shown.split("...")):
        ends = [
            start + len(piece)
            for start in starts
            if start + len(piece) <= len(tokens)
            and all(token_agrees(piece, i, tokens[start + i]) for i in range(len(piece)))
        ]
        if not ends:
            return False
        starts = range(ends[0], len(tokens) + 1)
    return ends[-1] == len(tokens)


def run_example(example, names):
    if example.language == "python":
        exec(example.code, names)
        plt.close("all")
    for command in re.findall(r"(?m)^(?:\$ widelimit|\./run(?! test)) (.*)", example.code):
        assert main(shlex.split(command)) == 0, command


# The tutorial's highest rate trains chaotically, so this warning depends on a processor's rounding.
@pytest.mark.filterwarnings("ignore:The best lr.*edge of stability")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    load_iris(as_frame=True).frame.rename(columns={"target": "kind"}).to_csv(
        "table.csv", index=False
    )
    text = page.read_text(encoding="utf-8")
    if page.name not in PAGES_WITH_INDENTED_FORMULAS:
        assert "\n\n    " not in FENCED_BLOCK.sub("", text), "An indented block is not checked."

    names, lacks_torch, differences = {}, False, []
    for example in read_examples(text):
        if "import torch" in example.code and not importlib.util.find_spec("torch"):
            lacks_torch = True
        if lacks_torch and example.language == "python":
            continue  # the blocks after that import use its names too
        run_example(example, names)
        printed = capsys.readouterr().out
        must_agree = example.shown is not None or example.language == "python"
        if must_agree and not agrees(example.shown or "", printed):
            differences.append(f"{example.code}\nshows:\n{example.shown}\nbut prints:\n{printed}")
    if differences:
        pytest.fail("\n".join(differences), pytrace=False)
    if lacks_torch:
        pytest.skip("The examples that need PyTorch did not run. The others agree.")
    if page.name == "tutorial.md":
        assert set(re.findall(r"pictures/(\w+.png)", text)) == {
            p.name for p in Path().glob("*.png")
        }


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("[236. 174.]  rows", "[ 236.  174. ]\nrows\n", True),
        ("8 rows", "8 columns", False),
        ("8 rows", "8 rows in all", False),
        ("8 rows", "all 8 rows", False),
        ("", "anything", False),
        ("539 rows", "540 rows", False),
        ("lr=0.0001", "lr=0.0002", False),
        ("0.0473", "0.0474", True),
        ("0.0473", "0.0475", False),
        ("-1.07", "1.07", False),
        ("0.515", "nan", False),
        ("0.38 ± 0.14", "0.5 ± 0.2", True),
        ("0.38 ± 0.14", "0.53 ± 0.14", False),
        ("0.38 ± 0.14", "0.38 ± 0.3", False),
        ("11% ± 2%", "12.5% ± 1.6%", True),
        ("11% ± 2%", "14% ± 2%", False),
        ("took ... s", "took 1 s or 2 s", True),
        ("... best ... cost ...", "read best 1 cost 2", True),
        ("... cost ... best ...", "read best 1 cost 2", False),
    ],
)
def test_the_comparison_of_output(shown, printed, expected):
    assert agrees(shown, printed) == expected


@pytest.mark.parametrize(
    "page",
    [
        "```text\n1\n```",
        "```python\nprint(1)\n```\nIt prints:\n```text\n1\n```",
        "```python\nprint(1)\n```\n```text\n1\n```\n```text\n2\n```",
        "```python\nprint(1)\n```\n```text\n...\n```",
        "```py\nprint(1)\n```\n```text\n1\n```",
        "```py\n>>> 1\n1\n```",
        "```console\n$ widelimit info\nAVX2\n```",
        "```\n1\n```",
        "- In a list:\n  ```text\n  1\n  ```",
    ],
)
def test_output_that_would_go_unchecked_is_refused(page):
    with pytest.raises(AssertionError):
        read_examples(page)


def test_the_readme_links_to_pages_and_headings():
    """MkDocs checks the manual's own links."""
    links = re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", README.read_text())
    assert links
    for target, anchor in links:
        assert (ROOT / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", (ROOT / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: widelimit\.(\w+)", (ROOT / "docs/api.md").read_text())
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
