import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1] / "src/widelimit"
LAYERS = """_types _core _stored _wording _errors _checks _runtime _tables _descriptions
_results activations _backends _theory _kernels _solvers _training _copies _pytorch _methods
_assessment two_layer _api pytorch estimators _plots _output _reproduce _cli""".split()  # noqa: SIM905
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text())
    )
    for path in ROOT.rglob("*.py")
}
REACHING_UP = "plot", "from_torch", "to_torch"  # methods that import a higher layer when called
OF_THE_LANGUAGE = {"_make", "_replace", "_fields", "_asdict", "_field_defaults", "_getframe"}
OF_TORCH = {"_foreach_mul_", "_modules", "_version"}  # widely used, for all their underscores
OF_CUPY = {"_core", "_routines_linalg"}  # its only switch for TF32


def imported_modules(node):
    """Our own modules, even late or for annotations, except in the methods of REACHING_UP."""
    if isinstance(node, ast.ImportFrom) and node.module.startswith("widelimit"):
        for alias in node.names:
            whole = f"{node.module}.{alias.name}"
            yield whole if whole in TREES or node.module == "widelimit" else node.module
    if getattr(node, "name", "") not in REACHING_UP:
        for child in ast.iter_child_nodes(node):
            yield from imported_modules(child)


def layer(module):
    return LAYERS.index(module.split(".")[1])


@pytest.mark.parametrize("module", sorted(set(TREES) - {"widelimit", "widelimit.__main__"}))
def test_imports_run_one_way(module):
    assert max(map(layer, imported_modules(TREES[module])), default=0) <= layer(module)


def test_no_circle_of_imports():
    graph = {module: set(imported_modules(tree)) for module, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(TREES)


@pytest.mark.parametrize("module", sorted(TREES))
def test_private_members_stay_in_their_own_file(module):
    nodes = list(ast.walk(TREES[module]))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "super()")}
    private = {node.attr for node in attributes if node.attr[0] == "_" and node.attr[1] != "_"}
    assert private <= own | OF_THE_LANGUAGE | OF_CUPY | OF_TORCH
