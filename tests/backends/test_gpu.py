"""The GPU back end against the CPU: on a stand-in always, and with `-m gpu` on a real device."""

import functools
import inspect
import re
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import fake_cupy
import numpy as np
import pytest
from oracles import FUNCTIONS, assert_near, random_data
from scipy import sparse

import widelimit as wl
from widelimit._backends import choose_backend, gpu
from widelimit._backends.cpu import Placed
from widelimit._descriptions.network import lower
from widelimit._errors import MissingExtraError, NoDeviceError
from widelimit._kernels.exact import exact_kernels
from widelimit._runtime import memory
from widelimit._solvers.krylov import Krylov
from widelimit._training.loop import Loop
from widelimit._training.losses import SummedSquares
from widelimit._training.model import Perceptron
from widelimit.estimators import NTKClassifierCV, NTKRegressor

NET = wl.Network("relu", 2, weight_std=1.4, bias_std=0.1)


@contextmanager
def standing_in():
    with pytest.MonkeyPatch.context() as patch:
        for name, module in fake_cupy.modules().items():
            patch.setitem(sys.modules, name, module)
        gpu.open_gpu.cache_clear()
        try:
            yield gpu.open_gpu()
        finally:
            gpu.open_gpu.cache_clear()


@pytest.fixture
def stand_in():
    with standing_in() as backend:
        yield backend


@pytest.fixture(params=["stand_in", pytest.param("real", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(gpu.GpuBackend, "tile_side", 16)  # so that small problems have many tiles
    if request.param == "stand_in":
        return request.getfixturevalue("stand_in")
    try:
        return gpu.open_gpu()
    except (MissingExtraError, NoDeviceError) as error:  # any other fault fails the tests
        pytest.skip(str(error))


def on_both(function, *args, **kwargs):
    return [function(*args, **kwargs, backend=backend) for backend in ("gpu", "cpu")]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
@pytest.mark.parametrize("activation", [*FUNCTIONS, np.arctan])
def test_kernels(device, activation, dtype, tolerance, rng):
    net, X = wl.Network(activation, 3, bias_std=0.2, centered=True), rng.standard_normal((37, 9))
    X[5], X[6] = X[30], 0
    for rows in (X,), (X[:20], X):
        for function in wl.kernels, wl.equivalent_kernels:
            found, expected = on_both(function, net, *rows, dtype=dtype)
            assert_near(found.ck, expected.ck, tolerance)
            assert_near(found.ntk, expected.ntk, tolerance)


def test_deep_networks_and_device_arrays(device, rng):
    net, X = wl.Network("erf", 60), rng.standard_normal((20, 4))
    found = wl.ntk(net, device.asarray(X))
    assert hasattr(found, "__cuda_array_interface__")
    assert_near(found.get(), wl.ntk(net, X), 1e-12)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
@pytest.mark.parametrize("method", ["kernel", "equivalent"])
def test_forecasts(device, method, solver, rng):
    data = random_data(rng, n=90, m=20, p=120, classes=3)
    found, expected = on_both(wl.forecast, NET, data, method=method, solver=solver)
    for name in "train_loss", "test_loss", "test_error", "ensemble_error":
        assert_near(getattr(found, name), getattr(expected, name), 1e-6)
    assert_near(*on_both(wl.predict, NET, data, data.X_test, method=method, solver=solver), 1e-6)
    untested = on_both(
        wl.forecast, NET, wl.Dataset(data.X, data.y), 3, method=method, solver=solver
    )
    assert_near(untested[0].train_loss, untested[1].train_loss, 1e-6)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_groups_of_test_rows_and_float32(device, solver, monkeypatch, rng):
    monkeypatch.setattr("widelimit._solvers.problem.GROUP_ROWS", 1)
    data = random_data(rng, n=40, m=90, p=30, classes=3)
    found, expected = on_both(wl.forecast, NET, data, 9, solver=solver, dtype="float32")
    assert_near(found.test_loss, expected.test_loss, 1e-4)
    assert_near(found.test_error, expected.test_error, 1e-4)


@pytest.mark.parametrize("solver", ["dense", "lanczos"])
def test_kernel_tools(device, solver, rng):
    data = random_data(rng, n=70, classes=3)
    found, expected = on_both(wl.posterior, NET, data, solver=solver)
    for name in "mean", "std", "log_marginal_likelihood":
        assert_near(getattr(found, name), getattr(expected, name), 1e-6)
    assert_near(found.cov(1, backend="gpu"), expected.cov(1), 1e-6)
    found, expected = on_both(wl.spectrum, NET, data, solver=solver)
    assert_near(found.eigenvalues, expected.eigenvalues, 1e-9)
    assert_near(found.alignment, expected.alignment, 1e-9)
    labels, weights = data.y.argmax(axis=1), rng.random(70)
    for X in data.X, sparse.csr_array(5 * data.X * (rng.random(data.X.shape) < 0.09)):
        models = on_both(NTKClassifierCV, "tanh", [1, 2], bias_stds=0.5, solver=solver)
        assert_near(*(m.fit(X, labels, weights).predict_proba(data.X_test) for m in models), 1e-5)
    models = on_both(NTKRegressor, solver=solver, ridge=0.1, bias_std=1)
    assert_near(*(m.fit(data.X, data.y).predict(data.X_test, True) for m in models), 1e-5)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_sizes(device, classes, rng):
    data = random_data(rng, n=60, classes=classes)
    for function in wl.width_curve, wl.learning_curve:
        found, expected = (each.to_frame() for each in on_both(function, NET, data, ridge=0.01))
        assert_near(found.to_numpy(float), expected.to_numpy(float), 1e-7)
    with pytest.raises(wl.InputError, match="singular"):
        wl.learning_curve(wl.Network("linear", 1, bias_std=1), data, ridge=0, backend="gpu")


@pytest.mark.parametrize("outputs", ["mean", "full"])
def test_empirical_kernels(device, outputs, rng):
    net, X = wl.MLP("gelu", width=[9, 7], norm=["layer", "batch"]), rng.standard_normal((11, 5))
    for rows in (X,), (X, X[:4]):
        assert_near(*on_both(wl.empirical_ntk, net, *rows, outputs=outputs, k=3), 1e-10)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_training(device, activation, rng):
    net = wl.Network(activation, 2, width=[13, 17], bias_std=0.3, centered=True)
    options = {"ridge": 0.1, "subtract_init": True, "repeats": 2, "dtype": "float64"}
    found, expected = on_both(wl.train, net, random_data(rng, classes=3), 20, **options)
    assert_near(found.train_loss, expected.train_loss, 1e-9)
    assert_near(found.test_loss, expected.test_loss, 1e-9)


@pytest.mark.parametrize(
    ("network", "recipe", "task"),
    [
        ({"norm": "batch", "dropout": 0.2}, {"optimizer": "adamw"}, {"classes": 3}),
        ({"norm": "layer"}, {"optimizer": "sgd", "momentum": 0.9, "nesterov": True}, {}),
        ({"outputs": 1}, {"batch_size": None, "weight_decay": 0.1}, {"classes": 2}),
    ],
)
def test_recipes(device, network, recipe, task, rng):
    recipe = wl.Recipe(**{"lr": 0.01, "epochs": 3, "batch_size": 8} | recipe)
    problem = wl.MLP("gelu", width=[13, 17], **network), random_data(rng, **task)
    found, expected = on_both(wl.train, *problem, recipe=recipe, repeats=3, dtype="float64")
    assert_near(found.train_loss, expected.train_loss, 1e-9)
    assert_near(found.test_loss, expected.test_loss, 1e-9)


@pytest.mark.filterwarnings("ignore:This is the infinite-width curve")
@pytest.mark.parametrize("method", ["scale_model", "kernel"])
def test_forecasts_of_recipes(device, method, rng):
    problem = wl.MLP("tanh", 1, width=2000), random_data(rng, classes=3)
    recipe = wl.Recipe("sgd", lr=0.01, epochs=2, batch_size=16)
    found, expected = on_both(wl.forecast, *problem, recipe=recipe, method=method, rtol=0.5)
    assert_near(found.test_loss, expected.test_loss, 1e-4)


def test_a_recipe_waits_for_the_device_once_in_ten_steps(stand_in, rng):
    net, data = wl.MLP(width=[8], norm="batch", dropout=0.1), random_data(rng, n=100, classes=3)
    before = fake_cupy.state.waits
    wl.train(net, data, recipe=wl.Recipe(lr=0.01, epochs=2, batch_size=2), backend="gpu")
    # It also waits for each epoch's scores, and at the end to see whether updates were lost.
    assert fake_cupy.state.waits - before == 11 + 3 + 1


def test_scale_model_and_estimator(device, rng):
    net = wl.Network("relu", 1, width=130)
    found, expected = on_both(
        wl.forecast, net, wl.GaussianMixture(130, 130, 1), 5, method="scale_model", rtol=0.5
    )
    assert_near(found.train_loss, expected.train_loss, 1e-4)
    data = random_data(rng)
    found, expected = (
        NTKRegressor(backend=b).fit(data.X, data.y).predict(data.X_test, return_std=True)
        for b in ("gpu", "cpu")
    )
    assert_near(found, expected, 1e-8)


@pytest.mark.parametrize(
    ("model", "activation"),
    [
        ("second_layer", "relu"),
        ("second_layer", "linear"),
        ("second_layer", np.sign),
        ("lazy_iid", "tanh"),
        ("mirrored", "relu"),
    ],
)
def test_two_layer_simulation(device, model, activation):
    found, expected = on_both(
        wl.two_layer.simulate,
        model,
        activation,
        40,
        8,
        [20, 80],
        repeats=2,
        n_test=50,
        **({} if model == "second_layer" else {"time": 5}),
    )
    assert_near(found.total, expected.total, 1e-7)


def test_training_a_python_function_is_refused(device, rng):
    with pytest.raises(wl.BackendError, match="backend='cpu'"):
        wl.train(wl.Network(np.tanh, 1, width=4), random_data(rng), 2, backend="gpu")


def test_a_step_never_waits_for_the_device(stand_in, monkeypatch, rng):
    waits = []
    for kind, name in (Perceptron, "forward"), (SummedSquares, "__call__"), (Loop, "update"):

        def counted(*arguments, method=getattr(kind, name)):  # noqa: B008
            before = fake_cupy.state.waits
            result = method(*arguments)
            waits.append(fake_cupy.state.waits - before)
            return result

        monkeypatch.setattr(kind, name, counted)
    wl.train(
        wl.Network("sin", 2, width=8, bias_std=1), random_data(rng), 20, ridge=0.1, backend="gpu"
    )
    assert waits == [0] * (21 + 21 + 20)


@pytest.mark.parametrize(
    ("failure", "error"),
    [(np.linalg.LinAlgError, wl.BackendError), (fake_cupy.OutOfMemoryError, wl.MemoryBudgetError)],
)
def test_lanczos_takes_over_from_a_failed_eigensolver(stand_in, failure, error, rng):
    data, eigh = random_data(rng, n=300, p=200, outputs=1), stand_in.xp.linalg.eigh

    def limited(matrix):
        if len(matrix) == data.n:
            raise failure("too large")
        return eigh(matrix)

    stand_in.xp.linalg.eigh = limited
    found, expected = on_both(wl.forecast, NET, data, 20, subtract_init=True)
    assert_near(found.test_loss, expected.test_loss, 1e-5)
    with pytest.raises(error, match="solver='lanczos'"):
        wl.forecast(NET, data, 20, solver="dense", backend="gpu")
    assert NTKRegressor(backend="gpu").fit(data.X, data.y).solver_ == "lanczos"


def test_device_memory_is_respected(stand_in, monkeypatch, rng):
    monkeypatch.setattr(fake_cupy.state, "free_bytes", 10**5)
    with pytest.raises(wl.MemoryBudgetError, match="needs 160 kB"):
        wl.kernels(NET, rng.standard_normal((100, 3)), backend="gpu")


def test_choice_of_back_end(stand_in, monkeypatch):
    assert choose_backend(None, 1e15).name == "cpu"
    monkeypatch.setenv("WIDELIMIT_BACKEND", "auto")
    assert [choose_backend(None, flops).name for flops in (1, 1e15)] == ["cpu", "gpu"]
    with wl.config(backend="gpu"):
        assert [choose_backend(name).name for name in (None, "cpu")] == ["gpu", "cpu"]
    assert "stand-in" in stand_in.describe()


def test_no_silent_fallback(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    gpu.open_gpu.cache_clear()
    assert choose_backend("auto", 1e15).name == "cpu"
    with pytest.raises(wl.BackendError, match="pip install"):
        wl.forecast(NET, wl.GaussianMixture(100, 100, 1), backend="gpu")


def test_a_result_must_also_fit_the_host(stand_in, monkeypatch, rng):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**7)
    with pytest.raises(wl.MemoryBudgetError, match="copied to the host"):
        wl.ntk(NET, rng.standard_normal((1200, 3)), backend="gpu")


def test_only_training_that_asks_for_it_multiplies_in_tf32(stand_in, rng):
    net, data = wl.Network("tanh", 2, width=64), random_data(rng)

    def misses(function, *args, **options):
        found, expected = on_both(function, net, *args, **options, dtype="float32")
        found, expected = (getattr(each, "train_loss", each) for each in (found, expected))
        return np.abs(found - expected).max() / np.abs(expected).max()

    assert misses(wl.train, data, 3) < 1e-5
    with wl.config(tf32=True):
        assert 1e-5 < misses(wl.train, data, 3) < 1e-2
        assert misses(wl.ntk, data.X) < 1e-5
    assert fake_cupy.state.products == "tf32"  # the user's own setting is back


@pytest.mark.parametrize(
    ("owner", "name", "failure", "message"),
    [
        ("cuda.runtime", "getDeviceCount", fake_cupy.CUDARuntimeError, "no working CUDA device"),
        ("RawModule", "get_function", fake_cupy.CompileException, "CUDA compiler refused"),
        ("RawModule", "get_function", ImportError, "CuPy cannot start"),
    ],
)
def test_a_failure_to_start_is_named(stand_in, owner, name, failure, message, monkeypatch):
    def fail(*_):
        raise failure("the cause")

    monkeypatch.setattr(functools.reduce(getattr, owner.split("."), stand_in.xp), name, fail)
    gpu.open_gpu.cache_clear()
    with pytest.raises(wl.BackendError, match=f"(?s){message}.*the cause") as caught:
        choose_backend("gpu")
    absent = failure is fake_cupy.CUDARuntimeError
    assert isinstance(caught.value, NoDeviceError) == absent
    with nullcontext() if absent else pytest.warns(RuntimeWarning, match=message):
        assert choose_backend("auto", 1e15).name == "cpu"


def test_tf32_reaches_copies_that_train_side_by_side(stand_in, rng):
    problem = wl.MLP("tanh", 2, width=32), random_data(rng)
    options = {"recipe": wl.Recipe("sgd", lr=0.05, epochs=2, batch_size=8), "repeats": 4}
    with wl.config(tf32=True):
        found, expected = on_both(wl.train, *problem, **options)
    assert 1e-5 < np.abs(found.train_loss / expected.train_loss - 1).max() < 1e-2


def test_cupy_makes_no_large_copies_outside_the_budget(device, monkeypatch, rng):
    monkeypatch.setattr(gpu, "UPLOADED_AT_ONCE", 300_000)
    vars(fake_cupy.state).update(largest_copy=0, largest_pinned=0)
    problem = wl.MLP(width=[700, 700]), random_data(rng, n=300, p=600)
    recipe = wl.Recipe("sgd", lr=0.01, epochs=1)
    found, expected = on_both(wl.train, *problem, recipe=recipe, repeats=2)
    assert_near(found.train_loss, expected.train_loss, 1e-4)
    assert max(fake_cupy.state.largest_copy, fake_cupy.state.largest_pinned) < 2**20


@pytest.mark.filterwarnings("ignore::widelimit.RegimeWarning")
def test_what_a_gpu_run_keeps_on_the_host_must_fit_there(stand_in, monkeypatch, rng):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**7)
    data, recipe = random_data(rng, n=1200, p=3), wl.Recipe("sgd", lr=0.01, epochs=1)
    for work in (
        lambda: wl.forecast(wl.MLP(width=[64]), data, recipe=recipe, method="kernel"),
        lambda: NTKRegressor(solver="dense").fit(data.X, data.y),
        lambda: wl.train(wl.MLP(width=[1000, 1000]), data, recipe=recipe),
    ):
        with wl.config(backend="gpu"), pytest.raises(wl.MemoryBudgetError, match="to the host"):
            work()


def test_a_pytorch_tensor_on_a_gpu_is_not_taken_for_cupys(stand_in, rng):
    torch = pytest.importorskip("torch")

    class OnDevice(torch.Tensor):
        __cuda_array_interface__ = property(lambda self: {})

        def numpy(self):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    X, y = rng.standard_normal((6, 3)), np.arange(6) % 3
    rows, labels = (torch.tensor(each).as_subclass(OnDevice) for each in (X, y))
    assert np.array_equal(wl.ntk(NET, rows), wl.ntk(NET, X))
    assert np.array_equal(wl.Dataset(rows, labels).y, wl.Dataset(X, y).y)


@pytest.mark.parametrize(
    ("driver", "card", "message"),
    [(12_040, 9, "driver is for CUDA 12.*cuda12"), (13_000, 7, "compile for the V100.*cuda12")],
)
def test_a_driver_or_a_card_that_is_too_old_is_named(stand_in, driver, card, message):
    def count():
        if driver < 13_000:
            raise fake_cupy.CUDARuntimeError("cudaErrorInsufficientDriver")
        return 1

    runtime = stand_in.xp.cuda.runtime
    runtime.getDeviceCount, runtime.driverGetVersion = count, lambda: driver
    runtime.getDeviceProperties = lambda _: {"name": b"V100", "major": card, "minor": 0}
    gpu.open_gpu.cache_clear()
    with pytest.raises(wl.BackendError, match=message):
        choose_backend("gpu")
    with pytest.warns(RuntimeWarning, match=message):
        assert choose_backend("auto", 1e15).name == "cpu"


def accepts(function, count, keywords):
    """Compiled methods and ufuncs state their signature only in their docstring."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return all(keyword in function.__doc__ for keyword in keywords)
    signature.bind(*range(count), **dict.fromkeys(keywords))
    return True


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_call_fits_the_installed_cupy(rng):
    cupy, cupyx = pytest.importorskip("cupy"), pytest.importorskip("cupyx")
    with standing_in() as backend:
        test_kernels(backend, "elu", "float64", 1e-10, rng)
        test_forecasts(backend, "kernel", "lanczos", rng)
        test_forecasts(backend, "equivalent", "dense", rng)
        test_training(backend, "relu", rng)
        test_kernel_tools(backend, "lanczos", rng)
        test_sizes(backend, 2, rng)
        test_empirical_kernels(backend, "full", rng)
        test_recipes(backend, {"norm": "batch"}, {}, {}, rng)
        test_scale_model_and_estimator(backend, rng)
        test_two_layer_simulation(backend, "second_layer", "linear")
    offered = {*fake_cupy.FUNCTIONS, *(f"ndarray.{name}" for name in fake_cupy.METHODS)}
    assert offered <= {name for name, _, _ in fake_cupy.calls}
    others = [
        ("RawModule", 0, ("code", "options")),
        ("RawModule.get_function", 2, ()),
        ("ndarray.get", 1, ()),
        ("ndarray.set", 2, ()),
        ("cuda.runtime.driverGetVersion", 0, ()),
        ("cuda.runtime.runtimeGetVersion", 0, ()),
        ("cuda.runtime.memGetInfo", 0, ()),
        ("cuda.runtime.getDevice", 0, ()),
        ("cuda.runtime.getDeviceCount", 0, ()),
        ("cuda.runtime.getDeviceProperties", 1, ()),
        ("get_default_memory_pool", 0, ()),
        *((f"cuda.MemoryPool.{name}", 1, ()) for name in ("free_bytes", "used_bytes", "get_limit")),
    ]
    for name, count, keywords in [*fake_cupy.calls, *others]:
        if name == "solve_triangular":  # whose module cannot be imported without cuBLAS
            source = Path(cupyx.__file__).parent / "scipy/linalg/_solve_triangular.py"
            declared = re.search(r"def solve_triangular\((.*?)\)", source.read_text(), re.S)[1]
            assert all(f"{keyword}=" in declared for keyword in keywords)
            continue
        function = functools.reduce(getattr, name.split("."), cupy)
        if isinstance(function, cupy.ufunc):
            assert count == function.nin
            assert set(keywords) <= {"out"}
        else:
            assert accepts(function, count, keywords), name
    assert accepts(cupyx.errstate, 0, ("linalg",))
    assert issubclass(cupy.cuda.compiler.CompileException, Exception)
    with gpu.GpuBackend(cupy, cupyx)._products(tf32=False):
        linalg = cupy._core._routines_linalg
        assert (
            linalg.get_compute_type("f") == linalg.COMPUTE_TYPE_DEFAULT != linalg.COMPUTE_TYPE_TF32
        )
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)


def traffic(work):
    """How often it waits for the device, and how often it copies to it."""
    before = fake_cupy.state.waits, fake_cupy.state.uploads
    work()
    return fake_cupy.state.waits - before[0], fake_cupy.state.uploads - before[1]


def test_a_lanczos_block_waits_twice_and_copies_twice(stand_in, rng):
    X = rng.standard_normal((200, 30))
    with stand_in.running():
        kernel = exact_kernels(lower(NET), X, X.dtype, stand_in).ntk
        with kernel.prepared(10**9):
            krylov = Krylov(kernel, X[:, :3])
            assert [traffic(krylov.extend) for _ in range(12)] == [(2, 2)] * 12
            assert traffic(krylov.ritz_pairs) == (1, 1)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"solver": "dense", "subtract_init": True}, (2, 11)),
        ({"solver": "dense"}, (32, 50)),
        ({"solver": "lanczos", "subtract_init": True}, (24, 39)),
        ({"solver": "lanczos"}, (45, 69)),
    ],
)
def test_the_traffic_of_a_forecast_does_not_grow_with_its_steps(stand_in, options, counts, rng):
    data = random_data(rng, n=400, m=400, p=100, classes=3)
    for steps in np.linspace(0, 50, 51), np.linspace(0, 50, 1001):
        work = functools.partial(wl.forecast, NET, data, steps, lr=0.003, backend="gpu", **options)
        assert traffic(work) == counts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_reading_of_a_tile_gives_both_products(device, dtype, rng):
    tile = rng.integers(-9, 10, (300, 261)).astype(dtype)  # whole, so that any order is exact
    for count in 1, gpu.FEW_VECTORS, gpu.FEW_VECTORS + 1:
        vectors, out = rng.integers(-9, 10, (count, 570)).astype(dtype), np.zeros((count, 570))
        found = device.asarray(out)
        with device.running():
            placed = Placed(device.asarray(tile), 265, 2, True, True)
            device.multiply_tiles([placed], device.asarray(vectors), found)
        out[:, 265:565], out[:, 2:263] = vectors[:, 2:263] @ tile.T, vectors[:, 265:565] @ tile
        assert np.array_equal(device.host(found), out)
