"""Ways to run and watch the library, which several test files share."""

import contextlib
import io
import subprocess
import sys
import tracemalloc

import numpy as np

from widelimit import _core
from widelimit._backends import CPU
from widelimit._descriptions.descent import Clock
from widelimit._descriptions.network import lower
from widelimit._training.descent_runs import DescentTraining

AWKWARD_NAMES = np.array(["=1+1", "$a_$", "plain"])


def run_python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    ).stdout


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def traced_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def descent(net, data, lr=1.0, ridge=0.0, subtract_init=False):
    clock = Clock(np.arange(2), lr, np.inf, True, lr, ridge)
    return DescentTraining(lower(net), data, clock, subtract_init, np.dtype(float), "cpu")


def drawn(net, data, seed=0):
    return descent(net, data).draw(seed, CPU)


@contextlib.contextmanager
def forced(name):
    before = _core.instruction_set()
    _core.force_instruction_set(name)
    try:
        yield
    finally:
        _core.force_instruction_set(before)
