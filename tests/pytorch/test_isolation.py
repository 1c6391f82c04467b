"""A run changes no file and no setting of the process, and still sees what it wrote itself."""

import csv
import gzip
import io
import logging
import logging.handlers
import multiprocessing
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from os import remove
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widelimit as wl

torch = pytest.importorskip("torch")
from widelimit._pytorch.isolation.protection import protected  # noqa: E402


def snapshot(folder):
    """Return everything below a folder: each link's target, and each file's content."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        )
        for path in Path(folder).rglob("*")
    }


def fill(folder):
    (folder / "out/old").mkdir(parents=True)
    for name in "best.pt", "log.txt", "out/a.txt", "out/old/b.txt":
        (folder / name).write_text(f"real {name}\n")
    (folder / "latest").symlink_to("out/old")


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A working folder. The test fails if it or the temporary folder is left changed."""
    fill(tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    before = snapshot(tmp_path / "work")
    # A loader's workers put a socket there, whose path would be too long below tmp_path.
    temporary = tempfile.mkdtemp()
    monkeypatch.setattr(tempfile, "tempdir", temporary)
    yield tmp_path / "work"
    assert snapshot(tmp_path / "work") == before
    left = os.listdir(temporary)
    assert not [name for name in left if not name.startswith(("pymp", "torchind"))]
    if not left:  # or else a library has kept the name
        os.rmdir(temporary)


def append():
    with open("log.txt", "a") as file:
        file.write("more")


def through_named_temporary_file():
    with tempfile.NamedTemporaryFile(dir=".") as file:
        file.write(b"new")
        file.flush()
        shutil.copy2(file.name, "best.pt")


def through_temporary_folder():
    folder = tempfile.mkdtemp()
    Path(folder, "c.txt").write_text("new")
    shutil.move(f"{folder}/c.txt", "out/a.txt")


def archive():
    with tarfile.open("out/a.txt", "w") as tar:
        tar.addfile(tarfile.TarInfo("empty"))


def in_new_folder():
    os.makedirs("new/deep")
    os.chdir("new/deep")
    Path("../../log.txt").write_text("new")
    os.chdir("../..")


CHANGES = {
    "append": append,
    "pathlib": lambda: Path("out/a.txt").write_text("new"),
    "bytes": lambda: os.close(os.open(b"log.txt", os.O_WRONLY | os.O_TRUNC)),
    "numpy": lambda: (np.save("out/x", np.ones(2)), np.ones(2).tofile("best.pt")),
    "savetxt": lambda: np.savetxt("log.txt", np.ones(2)),
    "pandas": lambda: pd.DataFrame({"a": [1]}).to_csv("log.txt"),
    "alias": lambda: remove("best.pt"),
    "replace": lambda: os.replace("log.txt", "best.pt"),
    "rename folder": lambda: os.rename("out", "moved"),
    "rmtree": lambda: shutil.rmtree("out"),
    "made again": lambda: (shutil.rmtree("out"), os.makedirs("out/old")),
    "copytree": lambda: shutil.copytree("out", "copy"),
    "through link": lambda: Path("latest/b.txt").write_text("new"),
    "relink": lambda: (
        os.remove("latest"),
        os.symlink("log.txt", "latest"),
        Path("latest").touch(),
    ),
    "hard link": lambda: (os.link("log.txt", "twin"), Path("twin").write_text("new")),
    "truncate": lambda: os.truncate("log.txt", 2),
    "named temporary": through_named_temporary_file,
    "temporary folder": through_temporary_folder,
    "tar": archive,
    "chdir": in_new_folder,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_run_sees_what_it_would_have_without_protection(name, work, tmp_path):
    fill(plain := tmp_path / "plain")
    before = snapshot(work)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        patch.chdir(plain)
        CHANGES[name]()
    with protected(0):
        torch.ones(1, requires_grad=True).backward()
        CHANGES[name]()
        seen = snapshot(work)
    assert seen == snapshot(plain) != before


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda: os.mkdir("out"), FileExistsError),
        (lambda: os.rmdir("out"), OSError),
        (lambda: os.remove("missing"), FileNotFoundError),
        (lambda: Path("missing/a").write_text(""), FileNotFoundError),
        (lambda: Path("out").write_text(""), IsADirectoryError),
        (lambda: (os.remove("log.txt"), os.stat("log.txt")), FileNotFoundError),
    ],
)
def test_a_run_gets_the_usual_errors(change, error, work):
    with pytest.raises(error), protected(0):
        change()


def test_native_writers_read_back_their_own_and_no_other_runs(work):
    for number in 1.0, 2.0:
        with protected(0):
            assert not os.path.exists("own.pt")
            for name in "own.pt", "best.pt":
                torch.save(torch.tensor([number]), name)
                assert torch.load(name).item() == torch.load(name, mmap=True).item() == number
            with gzip.open("log.txt", "wb") as file:
                pickle.dump(number, file)
            with closing(sqlite3.connect("runs.db")) as database:
                database.execute("create table runs (loss)")
            pd.DataFrame({"a": [number]}).to_parquet("out/a.txt")
            assert pd.read_parquet("out/a.txt")["a"][0] == number


def test_safetensors(work):
    with protected(0):
        library = pytest.importorskip("safetensors.torch")
        library.save_file({"a": torch.ones(1)}, "best.pt")
        assert library.load_file("best.pt")["a"].item() == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda: io.FileIO("best.pt", "w"),
        lambda: sys.modules["posix"].remove("best.pt"),
        lambda: subprocess.run(["rm", "best.pt"], check=True),
        lambda: os.system("uname > best.pt"),
    ],
)
def test_what_cannot_be_redirected_is_stopped(change, work):
    with pytest.raises(wl.InputError, match="stopped first"), protected(0):
        change()


def test_a_command_that_only_reads_may_run(work):
    with protected(0):
        assert subprocess.check_output(["uname"], text=True).strip() == os.uname().sysname


def test_caches_are_really_written(work, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    with protected(0):
        os.makedirs(tmp_path / "cache/hub")
        (tmp_path / "cache/hub/weights").write_text("downloaded")
    assert (tmp_path / "cache/hub/weights").read_text() == "downloaded"


def test_the_runs_threads_are_redirected_and_the_users_are_not(work, tmp_path):
    inside, users = threading.Event(), tmp_path / "users.txt"
    other = threading.Thread(target=lambda: inside.wait() and users.write_text("kept"))
    other.start()
    with ThreadPoolExecutor(1) as pool:
        with protected(0):
            inside.set()
            other.join()
            pool.submit(Path("best.pt").write_text, "new").result()
            assert Path("best.pt").read_text() == "new"
            threading.Timer(0.05, Path("log.txt").write_text, ["late"]).start()
        assert users.read_text() == "kept"
        pool.submit(users.write_text, "later").result()
    assert users.read_text() == "later"


class Caching(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        Path("log.txt").write_text("from a worker")
        return torch.ones(2)


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_a_loaders_workers_are_redirected_even_in_a_daemon(work, monkeypatch):
    monkeypatch.setitem(vars(multiprocessing.current_process())["_config"], "daemon", True)
    spawn = multiprocessing.get_context("spawn")
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", spawn)

    class Local(Caching):
        """Like a class of the user's script on a Dask worker, it cannot be pickled."""

    with protected(0):
        [batch] = torch.utils.data.DataLoader(Local(), num_workers=1, timeout=120)
        assert (batch.sum(), Path("log.txt").read_text()) == (2, "from a worker")
    assert multiprocessing.current_process().daemon


def test_logs_that_were_open_before_get_only_the_users_lines(tmp_path):
    logger = logging.getLogger("a test of isolation")
    handler = logging.handlers.RotatingFileHandler(tmp_path / "log", maxBytes=20, backupCount=1)
    logger.addHandler(handler)
    with open(tmp_path / "table", "w") as file, closing(handler):
        writer = csv.writer(file)
        file.write("before ")
        with protected(0):
            logger.addHandler(logging.FileHandler(tmp_path / "own"))
            logger.error("a copy's line, which is long enough to rotate the log")
            print("a copy", file=file, flush=True)
            writer.writerow(["a copy"])
            file.close()
        file.write("after")
        logger.error("after")
    assert logger.handlers == [handler]
    assert snapshot(tmp_path) == {"table": b"before after", "log": b"after\n"}


def test_resuming_from_the_real_runs_state_is_refused(work):
    with pytest.raises(wl.InputError, match=r"reads .*log\.txt.*start afresh"), protected(0):
        Path("log.txt").write_text(Path("log.txt").read_text() + "one more epoch")


def test_the_processs_state_comes_back(work):
    def state():
        return (
            (os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), open, os.stat),
            (torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_default_device()),
            (torch.is_anomaly_enabled(), torch.get_rng_state().tolist()),
            torch.nn.Identity()(1),
        )

    with torch.no_grad():
        before = state()
        with pytest.raises(KeyError), protected(0):  # noqa: PT012
            assert torch.is_grad_enabled()
            os.chdir("out")
            os.environ["SET_BY_A_COPY"] = "1"
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            torch.set_default_dtype(torch.float64)
            torch.set_default_device("meta")
            torch.set_anomaly_enabled(True)
            torch.nn.modules.module.register_module_forward_hook(lambda *_: 2)
            raise KeyError
        assert state() == before


@pytest.mark.parametrize("device", [torch.cuda, torch.xpu], ids=["cuda", "xpu"])
def test_an_idle_device_is_not_started_and_keeps_the_users_seed(device, monkeypatch):
    monkeypatch.setattr(device, "is_initialized", lambda: False)
    monkeypatch.setattr(device, "device_count", lambda: 2)
    monkeypatch.setattr(device, "_lazy_init", lambda: pytest.fail("It was started."))
    torch.manual_seed(7)
    waiting = list(device._lazy_seed_tracker.get_calls())
    with protected(0):
        assert device._lazy_seed_tracker.get_calls() != waiting
    assert device._lazy_seed_tracker.get_calls() == waiting


def test_apples_generator_comes_back(monkeypatch):
    states = ["the user's"]
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda: states[-1])
    for name in "manual_seed", "set_rng_state":
        monkeypatch.setattr(torch.mps, name, states.append)
    with protected(3):
        pass
    assert states == ["the user's", 3, "the user's"]
