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
    assert not {
        "numba",
        "scipy",
        "matplotlib",
        "pandas",
        "sklearn",
        "distributed",
        "cupy",
        "torch",
    } & set(run_python(code).split())


def test_recipes_need_no_pytorch():
    code = """if True:
        import sys, widelimit as wl
        recipe, net = wl.Recipe(lr=1e-3, epochs=1), wl.MLP(width=[8])
        wl.tune(net, wl.GaussianMixture(20, 5, 1), recipe, rtol=0.5)
        print("torch" in sys.modules)"""
    assert run_python(code) == "False\n"
