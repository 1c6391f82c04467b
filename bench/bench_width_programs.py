"""Forecasts of programs whose own operations depend on the width, against their real runs."""

import warnings

import numpy as np
import real_runs
from harness import Row, seconds, sized, timed
from recipe_cases import some

import widelimit as wl

TARGETS = {"tied-embedding": 15}  # in %, and 10 for the others


def _forecast(program, seed):
    """Its seconds, its test losses, and whether it warned."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        took, scores = timed(
            wl.pytorch.forecast, program.build, program.train, program.width, seed=seed
        )
    return took, scores["test_loss"], bool(warned)


def width_programs():
    real_runs.import_torch()
    from width_programs import PROGRAMS

    with_warnings = []
    for name, real in some(real_runs.saved("width_program"), 1):
        found = [_forecast(PROGRAMS[name], seed) for seed in range(sized(3, 1))]
        gaps = [100 * np.abs(losses / real["test_loss"] - 1).max() for _, losses, _ in found]
        detail = f"by seed {', '.join(f'{gap:.1f}' for gap in gaps)}; "
        detail += seconds(max(took for took, *_ in found))
        yield Row(
            f"{name}: worst test loss, in %", max(gaps), f"<= {TARGETS.get(name, 10)}", detail
        )
        with_warnings += [name] * any(warned for *_, warned in found)
    yield Row("Of the eight, those that warn", len(with_warnings), "<= 0", ", ".join(with_warnings))


BENCHMARKS = [width_programs]
