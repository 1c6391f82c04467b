import os

import pytest
from helpers import run_python


def test_nowhere_to_write_a_cache():
    # Permissions do not bind root, so every attempt to make a file is refused instead.
    code = """if True:
        import tempfile, widelimit as wl
        def refuse(*args, **kwargs): raise PermissionError
        tempfile.TemporaryFile = refuse
        grid = wl.sweep([wl.Network("relu", 2)], [wl.GaussianMixture(200, 200, 1)], 1)
        print(grid.train_loss[0, 0, 0])"""
    assert float(run_python(code, env=os.environ | {"HOME": os.devnull})) == pytest.approx(0.625)


def test_import_is_light():
    code = """if True:
        import sys, widelimit as wl
        wl.forecast(wl.Network("relu", 2), wl.GaussianMixture(200, 200, 1))
        print(*sys.modules)"""
    assert not {"numba", "scipy", "matplotlib", "pandas", "sklearn", "distributed", "cupy"} & set(
        run_python(code).split()
    )
