"""What tells the stored runs of one program from those of another."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from contextlib import suppress

from torch import Tensor

from widelimit._copies.digest import digest, name_of
from widelimit._copies.store import Origin
from widelimit._pytorch.isolation.losses import SeenEnough
from widelimit._pytorch.isolation.protection import protected
from widelimit._pytorch.programs.program import Program
from widelimit._pytorch.programs.reports import checked_reports
from widelimit._pytorch.programs.runner import ProgramRunner


def _first_losses(program: Program, width: int) -> list[float]:
    """Train a plain model of this width for a few steps, and return their losses."""
    first: list[Tensor] = []
    # A program that fails here fails in its first run too, where the error is dealt with.
    with suppress(SeenEnough, Exception), protected(0) as losses:
        first, losses.only_first = losses.first, True
        for _ in checked_reports(program.train(program.build(width))):
            pass
    return list(filter(math.isfinite, map(float, first)))


def origin_of(runner: ProgramRunner, code: str, params: Mapping[str, object]) -> Origin:
    """Describe a candidate's program. `code` is the `digest` of the user's two functions."""
    program = runner.untraced
    layers = digest(" ".join(program.real.shapes))
    return Origin(
        f"{name_of(program.build)} and {name_of(program.train)}, with layers {layers}",
        digest(code, params),
        program.entropy,
        runner.real_width,
        functools.partial(_first_losses, program, runner.widths[0]),
    )
