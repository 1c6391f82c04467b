"""Inputs that have broken comparable libraries. Others are beside the features that they test."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import mpmath as mp
import numpy as np
import psutil
import pytest
from oracles import FUNCTIONS, assert_near, random_data

import widelimit as wl
from widelimit._runtime.memory import container_headroom

RELU = wl.Network("relu", 3)
SOLVERS = ["dense", "lanczos"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_duplicate_rows_give_the_minimum_norm_limit(name, solver, rng):
    net, X, y = wl.Network(name, 3), rng.standard_normal((120, 30)), rng.standard_normal(120)
    X[1], X[3], y[1], y[2], y[3] = X[0], X[2], y[0], 1, -2
    data = wl.Dataset(X, y, rng.standard_normal((9, 30)), np.zeros(9))
    curve = wl.forecast(net, data, [1e9, 1e20, np.inf], solver=solver)
    np.testing.assert_allclose(curve.train_loss, 2 * 1.5**2 / 240, rtol=1e-6)
    np.testing.assert_allclose(curve.test_loss, curve.test_loss[0], rtol=1e-6)
    merged = wl.Dataset(X[[0, 2, *range(4, 120)]], np.r_[y[0], -0.5, y[4:]])
    assert_near(
        wl.predict(net, data, data.X_test, solver=solver),
        wl.predict(net, merged, data.X_test),
        1e-5,
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_zero_row(name, rng):
    X, y = rng.standard_normal((6, 4)), rng.standard_normal(6)
    X[2] = 0
    curve = wl.forecast(wl.Network(name, 3), wl.Dataset(X, y, X, y), [0, 10, np.inf])
    assert np.isfinite([curve.train_loss, curve.test_loss]).all()
    if FUNCTIONS[name][0](np.zeros(1)) == 0 and name != "linear":  # it alone cannot be fitted
        assert curve.train_loss[-1] == pytest.approx(y[2] ** 2 / 12)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("p", [1, 7, 300])
def test_points_on_a_line_have_a_kernel_of_rank_two(p, solver, rng):
    t, y = np.linspace(-1, 1, 100), rng.standard_normal(100)
    X = np.outer(t, 1 + rng.random(p))
    data = wl.Dataset(X, y, X, y)
    expected = np.linalg.lstsq(np.c_[t, abs(t)], y, rcond=None)[1][0] / 200
    curve = wl.forecast(RELU, data, [np.inf], solver=solver)
    assert [curve.train_loss[0], curve.test_loss[0]] == pytest.approx([expected] * 2, rel=1e-8)
    with pytest.warns(wl.AccuracyWarning, match="float64"):
        single = wl.forecast(RELU, data, [np.inf], solver=solver, dtype="float32")
    assert single.test_loss[0] == pytest.approx(expected, rel=1e-3)
    assert single.terms["init"][0] >= 0


def test_linear_layers_have_exactly_no_nonlinear_part():
    for activation in "linear", lambda x: 2 * x:
        found = wl.coefficients(wl.Network(activation, 3, bias_std=0.3))
        assert (found.alpha0, found.beta0) == (0, 0)


@pytest.mark.parametrize(
    ("name", "depth", "w", "b"),
    [("relu", 60, 1, 0.1), ("relu", 15, 15, 0), ("relu", 1000, 1, 0), ("cos", 5, 1, 0)],
)
def test_extreme_kernels_match_high_precision(name, depth, w, b, rng):
    X = rng.standard_normal((2, 6))
    X *= np.sqrt(6) / np.linalg.norm(X, axis=1, keepdims=True)
    with mp.workdps(80):
        w2, b2 = mp.mpf(w) ** 2, mp.mpf(b) ** 2
        q, k = w2 + b2, w2 * (X[0] @ X[1] / 6) + b2
        ntk = k
        for _ in range(depth):
            angle = mp.acos(k / q)
            if name == "relu":
                q, k, slopes = (
                    q / 2,
                    (q * mp.sin(angle) + (mp.pi - angle) * k) / (2 * mp.pi),
                    0.5 - angle / (2 * mp.pi),
                )
            else:
                q, k, slopes = (
                    mp.exp(-q) * v for v in (mp.cosh(q) - 1, mp.cosh(k) - 1, mp.sinh(k))
                )
            q, k = w2 * q + b2, w2 * k + b2
            ntk = k + w2 * slopes * ntk
    found = wl.kernels(wl.Network(name, depth, weight_std=w, bias_std=b, centered=name == "cos"), X)
    np.testing.assert_allclose(found.ck[0], [float(q), float(k)], rtol=0, atol=1e-11 * float(q))
    assert abs(found.ntk[0, 1] - float(ntk)) <= 1e-11 * found.ntk[0, 0]


def test_deep_sigmoid_kernel_is_its_coefficients():
    net = wl.Network("sigmoid", 15)
    found, expected = wl.kernels(net, 2 * np.eye(4)), wl.coefficients(net)
    assert found.ntk[0, :2] == pytest.approx([expected.kappa2, expected.ntk_constant], rel=1e-10)


@pytest.mark.parametrize(("depth", "w", "fault"), [(200, 15, "overflow"), (1100, 1, "underflow")])
def test_out_of_range_is_named(depth, w, fault):
    net, mixture = wl.Network("relu", depth, weight_std=w), wl.GaussianMixture(200, 200, 1)
    for call in (
        lambda: wl.coefficients(net),
        lambda: wl.kernels(net, np.eye(3)),
        lambda: wl.sweep([net], [mixture], 1),
        lambda: wl.kernels(
            wl.Network("relu", depth // 5, weight_std=w), np.eye(3), dtype="float32"
        ),
    ):
        with pytest.raises(wl.InputError, match=fault):
            call()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("w", [1e-25, 1e25])
def test_curves_do_not_depend_on_the_kernels_scale(w, solver, rng):
    data = random_data(rng, classes=2)
    usual, scaled = (
        wl.forecast(wl.Network("relu", 3, weight_std=s), data, solver=solver, subtract_init=True)
        for s in (1, w)
    )
    assert_near(scaled.test_loss[:20], usual.test_loss[:20], 1e-8)
    assert np.isfinite(
        wl.forecast(wl.Network("relu", 3, weight_std=w), data, solver=solver).test_loss
    ).all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_smallest_problems_and_breakdown(solver):
    linear = wl.Network("linear", 1)
    one = wl.forecast(
        linear, wl.Dataset([[1.0]], [2.0], [[3.0]], [6.0]), [0, np.inf], solver=solver
    )
    np.testing.assert_allclose([one.train_loss, one.test_loss], [[2.5, 0], [22.5, 0]], atol=1e-9)
    for y in np.zeros(200), np.arange(200.0):  # with a kernel of twice the identity
        curve = wl.forecast(
            linear, wl.Dataset(np.sqrt(200) * np.eye(200), y), 3, lr=0.1, solver=solver
        )
        np.testing.assert_allclose(
            curve.train_loss, (np.mean(y**2) + 1) / 2 * np.exp(-0.4 * curve.steps), rtol=1e-9
        )
    with pytest.warns(wl.RegimeWarning, match="mean square of 0"):
        blank = wl.forecast(RELU, wl.Dataset(np.zeros((3, 2)), np.full(3, 2.0)), solver=solver)
    np.testing.assert_allclose(blank.train_loss, 2)


def test_flow_depends_on_time_alone_and_warns_past_stability():
    net, mixture = wl.Network("sin", 3, centered=True), wl.GaussianMixture(5200, 5000, 32)
    with pytest.warns(wl.RegimeWarning, match="would diverge") as caught:
        coarse = wl.forecast(net, mixture, 10, lr=0.1)
    assert caught[0].filename == __file__
    assert coarse.train_loss[-1] == pytest.approx(
        wl.forecast(net, mixture, 100, lr=0.01).train_loss[-1], rel=1e-12
    )
    with pytest.raises(wl.DivergenceError, match=r"max_lr=0\.07824"):
        wl.forecast(net, mixture, 10, lr=0.1, discrete=True)


def test_any_array_layout_gives_the_same_result(rng):
    whole = rng.integers(-3, 4, (40, 10))
    frozen = whole.astype(float)
    frozen.setflags(write=False)
    misaligned = np.frombuffer(b"\0" + frozen.tobytes(), offset=1).reshape(40, 10)
    expected = wl.ntk(RELU, frozen)
    for X in (
        whole,
        whole.astype("f4"),
        whole.astype(">f8"),
        np.asfortranarray(frozen),
        np.repeat(frozen, 2, 1)[:, ::2],
        misaligned,
        whole.tolist(),
    ):
        assert np.array_equal(wl.ntk(RELU, X), expected)
        assert np.array_equal(X, whole)


def test_moments_of_remote_kinks_and_extreme_scales():
    found = wl.Activation(lambda x: np.maximum(x - 6, 0)).moments()
    with mp.workdps(40):
        tail, density = mp.ncdf(-6), mp.npdf(6)
        mean = density - 6 * tail
        expected = [mean, 37 * tail - 6 * density - mean**2, tail, tail * (1 - tail), density]
    actual = [
        found.mean,
        found.variance,
        found.slope_mean,
        found.slope_variance,
        found.curvature_mean,
    ]
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-10)
    for scale in 5e-4, 1e3:
        found = wl.Activation("erf").moments(scale)
        with mp.workdps(40):
            z = 2 * mp.mpf(scale) ** 2 / (1 + 2 * mp.mpf(scale) ** 2)
            expected = [2 / mp.pi * z, 2 / mp.pi * (mp.asin(z) - z)]
        np.testing.assert_allclose(
            [found.linear_variance, found.nonlinear_variance], np.array(expected, float), rtol=1e-9
        )


def test_marchenko_pastur_at_its_atom_and_its_hard_edge():
    wide, square = wl.MarchenkoPastur(2), wl.MarchenkoPastur(1)
    assert (wide.cdf(0), wide.ppf(0.25), wide.pdf(0)) == (0.5, 0, 0)
    np.testing.assert_allclose(
        square.stieltjes([5, 1e12, -1e-9]), [-0.276393, -1e-12, 31622.28], rtol=1e-6
    )
    assert np.array_equal(square.rvs(5, random_state=3), square.rvs(5, random_state=3))


def run_python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    ).stdout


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


def test_ctrl_c_stops_long_work():
    code = """if True:
        import numpy as np, signal, widelimit as wl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with wl.config(progress=True):
            wl.ntk(wl.Network("erf", 3000), np.random.default_rng(0).random((16_000, 5)))"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as child:
        try:
            assert b"Kernels" in child.stderr.read(12)  # the progress bar
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]  # it would take minutes
        finally:
            child.kill()


def test_too_large_is_refused_under_a_cap_on_memory_and_time():
    code = """if True:
        import resource, numpy as np, psutil, widelimit as wl
        cap = psutil.Process().memory_info().vms + 2 * 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        net, tall = wl.Network("relu", 2, width=10**6), np.ones((10**6, 1))
        huge = wl.GaussianMixture(10**7, 10**7, 1)
        for call in (
            lambda: wl.kernels(net, tall[:20_000]),
            lambda: wl.forecast(net, wl.Dataset(tall, tall), solver="dense"),
            lambda: wl.forecast(net, wl.Dataset(tall, tall)),
            lambda: huge.sample(),
            lambda: wl.train(net, wl.GaussianMixture(9, 9, 1), 1),
            lambda: wl.sweep([net] * 100, [huge] * 100, 10**6),
            lambda: wl.two_layer.risk("second_layer", "relu", tall, tall.T),
            lambda: wl.two_layer.simulate("second_layer", "relu", 10**6, 10, 10),
        ):
            try:
                call()
            except wl.MemoryBudgetError as error:
                print(error)"""
    lines = run_python(code).splitlines()
    assert len(lines) == 8
    assert "needs 6.4 GB" in lines[0]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {
                "a/memory.max": 1000,
                "a/memory.current": 400,
                "a/memory.stat": "inactive_file 50",
                "a/b/memory.max": "max",
            },
        ),
        (
            "4:memory:/docker/x",
            {
                "memory/memory.limit_in_bytes": 1000,
                "memory/memory.usage_in_bytes": 350,
                "memory/memory.stat": "",
            },
        ),
    ],
)
def test_container_limits_are_read(membership, files, tmp_path):
    for name, content in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert list(container_headroom(tmp_path)) == [650]


def test_a_thousand_calls_leak_nothing(rng):
    data, process = random_data(rng, n=12, m=4), psutil.Process()

    def after(count):
        for i in range(count):
            net = wl.Network(["relu", "tanh"], width=200, weight_std=1 + i / 1e4)
            wl.forecast(net, wl.GaussianMixture(20, 200, 1), 500)
            wl.forecast(net, data, 3, solver=SOLVERS[i % 2])
            wl.Activation(np.tanh, lambda x: np.cosh(x) ** -2, kinks=[0]).hermite(5)
        gc.collect()
        return np.array([process.memory_info().rss, len(gc.get_objects()), process.num_threads()])

    before = after(50)
    assert np.all(after(1000) - before < [2e6, 200, 1])


def test_blas_gets_its_threads_back():
    code = """if True:
        import threadpoolctl, widelimit as wl
        before = threadpoolctl.threadpool_info()
        with wl.config(threads=2):
            wl.train(wl.Network("sin", 3, width=400), wl.GaussianMixture(200, 200, 1), 5, repeats=4)
        print(threadpoolctl.threadpool_info() == before)"""
    assert run_python(code) == "True\n"
