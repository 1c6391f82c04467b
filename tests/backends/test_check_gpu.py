"""`widelimit check-gpu`: on the stand-in always, and with `-m gpu` on a real device."""

import contextlib
import functools
import inspect
import os
import pickle
import re
import signal
import sys
import time
import warnings
from pathlib import Path

import fake_cupy
import numpy as np
import pytest
from test_gpu import standing_in

import widelimit as wl
from widelimit import estimators
from widelimit._backends import backend_name, gpu
from widelimit._cli import check_gpu
from widelimit._cli.gpu_check import checks, report, torch_program, trial, worker
from widelimit._cli.gpu_check.checks import CHECKS, Check
from widelimit._cli.gpu_check.problems import SMALL
from widelimit._cli.main import main
from widelimit._errors import MissingExtraError, NoDeviceError

REPORT = Path("widelimit-gpu-report.md")
NAMED = {check.name: check for check in CHECKS}
KERNELS, TRAINING = NAMED["kernels, closed form"], NAMED["Adam, decay, two classes"]
TORCH = NAMED["pytorch.forecast"]


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(gpu.GpuBackend, "tile_side", 64)  # fewer than SMALL.many
    monkeypatch.setattr(worker, "START_METHOD", "fork")  # so that the worker has the stand-in
    with standing_in() as backend:
        yield backend


@pytest.fixture
def command(run, stand_in, monkeypatch):
    """Runs some checks at the small size, and returns what was printed."""
    whole = check_gpu.run

    def call(*some, status=0, options=""):
        monkeypatch.setattr(check_gpu, "run", functools.partial(whole, checks=some, size=SMALL))
        return run(f"check-gpu {options}", status)

    return call


def results(text):
    return re.findall(r"(?m)^\|[^|]+\| (passed\*?|FAILED|skipped|not run) ", text)


def around_launches(monkeypatch, after):
    launch = gpu.GpuBackend._launch

    def wrapped(self, name, like, *arguments, **options):
        launch(self, name, like, *arguments, **options)
        after(name, like)

    monkeypatch.setattr(gpu.GpuBackend, "_launch", wrapped)


def misbehave(action, size):
    if backend_name(None) == "gpu":
        action()
    return {"answer": 1.0}


def odd(action):
    return Check("odd", 1e-9, functools.partial(misbehave, action))


def test_without_a_device_it_says_so(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    printed = run("check-gpu", 2)
    assert re.search("no working CUDA device.*nvidia-smi|needs cupy.*pip install", printed.err)
    assert not printed.out
    assert not REPORT.exists()


def test_the_stand_in_passes_and_runs_every_kernel_and_function(command, monkeypatch):
    launched, public, called, idle = set(), set(), set(), []
    around_launches(monkeypatch, lambda name, like: launched.add(name))

    def in_this_process(self, function, *arguments):
        before = fake_cupy.state.uploads
        result = function(*pickle.loads(pickle.dumps(arguments)))
        if arguments and fake_cupy.state.uploads == before:
            idle.append(arguments[0].name)
        return pickle.loads(pickle.dumps(result))

    def watch(owner, attribute, name):
        function = getattr(owner, attribute)

        @functools.wraps(function)
        def watched(*args, **kwargs):
            called.add(name)
            return function(*args, **kwargs)

        public.add(name)
        monkeypatch.setattr(owner, attribute, watched)

    monkeypatch.setattr(worker.Worker, "call", in_this_process)
    for module in wl, wl.two_layer:
        for name, each in inspect.getmembers(module, inspect.isfunction):
            if name != "config" and "backend" in inspect.signature(each).parameters:
                watch(module, name, name)
    for name in estimators.__all__:
        watch(getattr(estimators, name), "fit", name)

    ours = [check for check in CHECKS if check is not TORCH]
    printed, text = command(*ours).out, REPORT.read_text()
    assert [each.rstrip("*") for each in results(text)] == ["passed"] * len(ours)
    assert results(printed) == results(text)
    assert re.search(r"(?s)numpy \d.*GPU: stand-in.*capability 9\.0.*driver: for CUDA 13\.0", text)
    assert launched == set(re.findall(r"__global__ void (\w+)", gpu.cuda_source(np.dtype("d"))))
    assert called == public > {"ntk", "simulate", "NTKRegressor"}
    assert not idle


def test_the_full_size_has_a_tile_off_the_diagonal():
    assert check_gpu.FULL.many > gpu.GpuBackend.tile_side


@pytest.mark.parametrize("factor", [1 + 1e-8, np.nan])
def test_a_wrong_number_fails_and_the_rest_run(command, factor, monkeypatch):
    def spoil(name, like):
        if name == "advance_tile":
            like.data[0, 0] *= factor

    around_launches(monkeypatch, spoil)
    command(KERNELS, TRAINING, status=1)
    assert results(REPORT.read_text()) == ["FAILED", "passed"]
    assert "GPU first: ck differs by" in REPORT.read_text()


def test_tf32_in_a_kernel_fails(stand_in, monkeypatch):
    monkeypatch.setattr(gpu.GpuBackend, "_products", lambda self, tf32: contextlib.nullcontext())
    outcome = trial.run_check(NAMED["kernels, closed form, float32"], SMALL)
    assert (outcome.status, outcome.difference < 1e-2) == (trial.FAILED, True)


def test_a_sticky_error_is_reported_and_spoils_no_later_check(command, monkeypatch):
    spoilt = []

    def fail(name, like):
        if name == "advance_tile" or spoilt:
            spoilt.append(name)
            raise fake_cupy.CUDARuntimeError("cudaErrorIllegalAddress")

    around_launches(monkeypatch, fail)
    command(KERNELS, TRAINING, status=1)
    text = REPORT.read_text()
    assert results(text) == ["FAILED", "passed"]
    assert re.search(r"(?s)GPU first.*widelimit/_backends/gpu.py.*cudaErrorIllegalAddress", text)
    assert str(Path(wl.__file__).parents[1]) not in text


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    time.sleep(60)


@pytest.mark.parametrize(("action", "said"), [(crash, "code=-9"), (hang, "after 1 s.*in hang")])
def test_a_lost_process_is_reported_and_the_rest_run(command, action, said, monkeypatch):
    monkeypatch.setattr(worker, "LONGEST_CALL", 1)
    command(odd(action), odd(int), status=1)
    assert results(REPORT.read_text()) == ["FAILED", "passed"]
    assert re.search(said, REPORT.read_text(), re.S)


def press_ctrl_c():
    for process in os.getpid(), os.getppid():
        os.kill(process, signal.SIGINT)
    hang()


def test_ctrl_c_keeps_the_rows_so_far(command):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        printed = command(KERNELS, odd(press_ctrl_c), TRAINING, status=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert results(printed.out) == ["passed"]
    assert results(REPORT.read_text()) == ["passed", "not run", "not run"]


def complain():
    warnings.warn("The card is hot", RuntimeWarning, stacklevel=1)


def test_a_warning_is_recorded_once(command, monkeypatch):
    monkeypatch.setattr(gpu, "_check_device", lambda _: warnings.warn("Two CuPys", stacklevel=1))
    gpu.open_gpu.cache_clear()
    command(odd(complain))
    text = REPORT.read_text()
    assert results(text) == ["passed*"]
    assert text.count("RuntimeWarning: The card is hot") == 1
    assert "in complain" in text
    assert "warnings at the start: Two CuPys" in text


def test_missing_packages_are_skipped_with_the_reason(command, monkeypatch):
    for name in "sklearn", "torch":
        monkeypatch.setitem(sys.modules, name, None)
    printed = command(NAMED["estimator, given ridge"], TORCH, KERNELS).out
    for text in printed, REPORT.read_text():
        assert results(text) == ["skipped", "skipped", "passed"]
        assert re.search("(?s)needs sklearn.*needs torch", text)


def test_a_device_that_cannot_start_gets_a_report(command, monkeypatch):
    def refuse(*_):
        raise fake_cupy.CompileException("line 7 is wrong")

    monkeypatch.setattr(fake_cupy.RawModule, "get_function", refuse)
    gpu.open_gpu.cache_clear()
    assert "CUDA compiler refused" in command(KERNELS, status=2).err
    assert re.search(r"(?s)1 not run.*numpy \d.*line 7 is wrong", REPORT.read_text())


def test_only_a_file_that_was_named_is_replaced(command):
    REPORT.write_text("earlier")
    assert "widelimit-gpu-report-2.md" in command(KERNELS).out
    assert results(Path("widelimit-gpu-report-2.md").read_text()) == ["passed"]
    assert REPORT.read_text() == "earlier"
    command(KERNELS, options=f"--out {REPORT}")
    assert results(REPORT.read_text()) == ["passed"]
    printed = command(KERNELS, status=2, options="--out nowhere/report.md")
    assert (printed.out, "cannot be written" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"/home/Ann Lee/env/site-packages/cupy/linalg/a.py"', '".../cupy/linalg/a.py"'),
        ("/scratch/lab/widelimit/src/widelimit/_api/a.py", ".../widelimit/_api/a.py"),
        ("/home/Ann Lee/.cupy/a.cubin: denied", ".../a.cubin: denied"),
        (r"C:\Users\bob\a.cu(3)", ".../a.cu(3)"),
        ("ann cannot open cache_ann", "USER cannot open cache_USER"),
        ("‖x‖²/p, a/b/c, https://cupy.dev/a/b", "‖x‖²/p, a/b/c, https://cupy.dev/a/b"),
    ],
)
def test_the_report_names_no_user(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    monkeypatch.setenv("LOGNAME", "ann")
    assert report.anonymous(text) == expected


def test_the_pytorch_check(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    skipped = trial.run_check(TORCH, SMALL)
    assert (skipped.status, "cannot use CUDA" in skipped.notes[0]) == (trial.SKIPPED, True)
    # Another type stands in for CUDA: the model and the data must move, and rounding differs.
    monkeypatch.setitem(torch_program.DEVICES, "gpu", torch.float64)
    outcome = trial.run_check(TORCH._replace(obstacle=None), SMALL)
    assert outcome.status == trial.PASSED, outcome.notes
    assert 0 < outcome.difference < checks.SINGLE


@pytest.mark.gpu
def test_on_a_real_device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        gpu.open_gpu()
    except (MissingExtraError, NoDeviceError) as error:  # any other fault fails the test
        pytest.skip(str(error))
    status = main(["check-gpu"])
    assert status == 0, REPORT.read_text()
    assert len(results(REPORT.read_text())) == len(CHECKS)
