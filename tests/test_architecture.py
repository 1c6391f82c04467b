import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "src/widelimit"
LAYERS = """_types _core _errors _checks _runtime _descriptions activations _backends _theory
_kernels _solvers _training two_layer _api estimators _plots _files _reproduce
_cli""".split()  # noqa: SIM905


def imported_layers(node):
    """Imports of our own modules, except for annotations and inside `plot` methods."""
    if isinstance(node, ast.ImportFrom) and node.module.startswith("widelimit"):
        yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
    annotations_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    if not annotations_only and getattr(node, "name", "") != "plot":
        for child in ast.iter_child_nodes(node):
            yield from imported_layers(child)


@pytest.mark.parametrize("layer", [name for name in LAYERS if name != "_core"])
def test_imports_run_one_way(layer):
    paths = list((ROOT / layer).glob("*.py")) or [ROOT / f"{layer}.py"]
    for path in paths:
        assert set(imported_layers(ast.parse(path.read_text()))) <= set(
            LAYERS[: LAYERS.index(layer) + 1]
        ), path
