"""The compiled core. The headers in cpp/ give each function's formula and layout."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
# A Python callable, or (index in ACTIVATIONS, parameter, whether the derivative is meant).
_Function: TypeAlias = Callable[[_Array], _Array] | tuple[int, float, bool]

ACTIVATIONS: tuple[str, ...]
LAYERS: tuple[str, ...]
LOSSES: tuple[str, ...]
RULES: tuple[str, ...]
WHOLE_DEPTH: int

class ThreadPool:
    def __init__(self, helpers: int, /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *details: object) -> None: ...

def instruction_set() -> str: ...
def instruction_sets() -> list[str]: ...
def force_instruction_set(name: str, /) -> None: ...
def filter(
    eigenvalues: _Array, steps: _Array, lr: float, ridge: float, discrete: bool, /
) -> tuple[_Array, _Array]: ...
def asymptotic(
    problems: _Array, steps: _Array, discrete: bool, rtol: float, threads: int, /
) -> tuple[_Array, float]: ...
def error_chances(
    outputs: _Array, targets: _Array, variances: _Array, rough: bool, threads: int, /
) -> _Array: ...
def hermite(
    function: _Function, kinks: Sequence[float], placements: _Array, order: int, threads: int, /
) -> _Array: ...
def hinge_expectations(hinges: _Array, pairs: _Array, threads: int) -> _Array: ...
def pair_expectations(
    function: _Function,
    derivative: _Function,
    kinks: Sequence[float],
    pairs: _Array,
    threads: int,
    /,
) -> _Array: ...
def integrate(
    function: Callable[[_Array], _Array], mesh: Sequence[float], components: int, rtol: float, /
) -> tuple[_Array, float]: ...
def integrate_measure(
    function: Callable[[_Array], _Array],
    ratio: float,
    snr: float,
    signal: bool,
    angles: Sequence[float],
    components: int,
    rtol: float,
    /,
) -> tuple[_Array, float]: ...
def activate(
    formula: int, parameter: float, values: _Array, slopes: _Array, threads: int, /
) -> None: ...
def multiply(
    left: _Array, right: _Array, bias: _Array | None, out: _Array, threads: int, /
) -> None: ...
def update(
    rule: int,
    settings: Sequence[float],
    values: _Array,
    first: _Array,
    second: _Array,
    left: _Array,
    right: _Array | None,
    threads: int,
    /,
) -> None: ...
def score(kind: int, outputs: _Array, targets: _Array, scale: float, scores: _Array, /) -> None: ...
def drop_out(values: _Array, keys: _Array, mask: int, rate: float, /) -> None: ...
def advance(
    layers: _Array,
    table: _Array,
    first_row: int,
    first_column: int,
    rho: _Array,
    ntk: _Array,
    gap: _Array | None,
    lost: _Array | None,
    rate: _Array | None,
    last: bool,
    threads: int,
    /,
) -> None: ...
def mirror(source: _Array, target: _Array, /) -> None: ...
def closed_form_rows(kind: int, parameter: float, scales: _Array, /) -> _Array: ...
def release_memory() -> None: ...
def multiply_tiles(
    tiles: Sequence[tuple[_Array, int, int, bool, bool]],
    vectors: _Array,
    result: _Array,
    threads: int,
    /,
) -> None: ...
def mehler_series(
    rho: _Array,
    row_terms: _Array,
    row_reach: _Array,
    column_terms: _Array,
    column_reach: _Array,
    levels: Sequence[int],
    lost: _Array,
    rate: _Array,
    threads: int,
    /,
) -> int: ...
