import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import run_python

import widelimit as wl
from widelimit._backends import CPU
from widelimit._runtime import blas, config
from widelimit._runtime.threads import map_in_threads

RELU = wl.Network("relu", 3)


def mixed_work(_=None):
    X = np.random.default_rng(0).standard_normal((600, 30))
    grid = wl.sweep([RELU] * 40, [wl.GaussianMixture(200, 300, 1)] * 2, 5)
    return wl.ntk(wl.Network(["relu", np.tanh]), X).sum() + grid.test_loss.sum()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_four_threads_and_a_forked_child():
    from threadpoolctl import threadpool_info

    expected, before = mixed_work(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mixed_work, range(8))) == pytest.approx([expected] * 8, rel=1e-13)
    assert threadpool_info() == before
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(mixed_work).get(60) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("work", "bar"),
    [
        ('wl.ntk(wl.Network("erf", 3000), X)', b"Kernels"),
        ("wl.train(wl.MLP(width=[999] * 2), data, recipe=recipe)", b"Training"),
        ("wl.forecast(wl.MLP(width=[999] * 2), data, recipe=recipe)", b"Forecast"),
    ],
)
def test_ctrl_c_stops_long_work(work, bar):
    code = f"""if True:
        import numpy as np, signal, widelimit as wl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((16_000, 5))
        data, recipe = wl.Dataset(X, X), wl.Recipe(lr=1e-5, epochs=10_000, batch_size=64)
        with wl.config(progress=True):
            {work}"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as child:
        try:
            assert bar in child.stderr.read(12)  # the progress bar
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]  # it would take minutes
        finally:
            child.kill()


@pytest.mark.parametrize(
    "work",
    [
        'wl.train(wl.Network("sin", 3, width=400), wl.GaussianMixture(200, 200, 1), 5, repeats=4)',
        'wl.forecast(wl.Network("tanh", 1), wl.GaussianMixture(1100, 200, 1), 5, method="kernel")',
    ],
)
def test_blas_gets_its_threads_back(work):
    # The count is set here, since a start from one thread would hide a failure to restore it.
    code = f"""if True:
        import threadpoolctl, widelimit as wl
        threadpoolctl.threadpool_limits(3)
        before = threadpoolctl.threadpool_info()
        with wl.config(threads=2):
            {work}
        counts = {{each["num_threads"] for each in before}}
        print(threadpoolctl.threadpool_info() == before, counts)"""
    assert run_python(code) == "True {3}\n"


@pytest.mark.parametrize(
    ("variable", "quota", "asked", "expected"),
    [
        ("", None, None, 8),
        ("2", None, None, 2),
        ("4,2", 6, None, 4),
        ("64", 3, None, 3),
        ("1", 3, 5, 5),
    ],
)
def test_quotas_and_joblib_limit_the_threads(variable, quota, asked, expected, monkeypatch):
    from threadpoolctl import threadpool_info

    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(config, "_quota", lambda: quota)
    monkeypatch.setattr(config, "_visible_cores", lambda: 8)
    with wl.config(threads=asked), CPU.running():
        assert CPU.workers() == expected
        assert expected == 8 or expected in {each["num_threads"] for each in threadpool_info()}


def test_each_thread_sets_its_own_limit_under_openmp(monkeypatch):
    import sklearn.cluster  # noqa: F401 (it loads an OpenMP runtime)
    from threadpoolctl import ThreadpoolController

    openmp = ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(blas, "_libraries", lambda found=blas._libraries(): (found[0], openmp))  # noqa: B008
    before = openmp.info()
    counts = map_in_threads(lambda _: {each["num_threads"] for each in openmp.info()}, range(4), 2)
    assert list(counts) == [{1}] * 4
    assert openmp.info() == before


def test_a_blas_that_takes_no_limit_is_named(monkeypatch):
    monkeypatch.setattr(config, "can_limit_blas", lambda: False)
    with pytest.warns(RuntimeWarning, match="VECLIB_MAXIMUM_THREADS"), wl.config(threads=1):
        assert CPU.workers() == 1
