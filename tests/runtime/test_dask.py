"""Against a real cluster of two worker processes on loopback."""

import gc
import logging
import os
import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client, LocalCluster, Status
from oracles import assert_near, random_data

import widelimit as wl
from widelimit._cli.main import main
from widelimit._runtime import cluster
from widelimit._solvers.krylov import Krylov
from widelimit._training.recipe_runs import RecipeTraining

NET = wl.Network(["relu", lambda x: np.tanh(x)], bias_std=0.1)  # noqa: PLW0108 (a lambda must travel)
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # the killed worker's sockets


@contextmanager
def two_workers(memory_limit):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(2, threads_per_worker=1, memory_limit=memory_limit, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with two_workers("2GB") as client:
        yield client


def set_status(name, dask_worker):
    """As the worker's own monitor does, when its memory fills."""
    dask_worker.memory_manager.memory_pause_fraction = False
    dask_worker.status = Status[name]


@contextmanager
def stalling(client, how):
    """Yields a function that brings this fate on some of the workers."""
    client.wait_for_workers(2)
    pids, stopped = client.run(os.getpid), []

    def stall(count=1):
        for address in sorted(pids)[:count]:
            if how == "pause":
                client.run(set_status, "paused", workers=[address])
            elif how:
                os.kill(pids[address], {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[how])
            stopped.append(address)

    try:
        yield stall
    finally:
        for address in stopped if how == "freeze" else ():
            os.kill(pids[address], signal.SIGCONT)
        if how == "pause":
            client.run(set_status, "running")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(cluster, "SILENCE", 4)


def bytes_of_tiles(dask_worker):
    """As the worker weighs them for the scheduler."""
    stores = [key for key in dask_worker.data if key.startswith("widelimit_build")]
    return sum(dask_worker.state.tasks[key].nbytes for key in stores)


@pytest.mark.parametrize("fate", [None, "kill", "pause", "freeze"])
def test_same_curve_as_one_machine(client, fate, monkeypatch, rng):
    data = random_data(rng, n=500, m=60, p=20, classes=3)
    expected = wl.forecast(NET, data, solver="lanczos")
    extend, held = Krylov.extend, []

    def watched(self):
        if self.iterations == 3:
            held.append(client.run(bytes_of_tiles, on_error="ignore"))
            if len(held) == 2:  # midway through the tangent kernel's products
                stall()
        extend(self)

    monkeypatch.setattr(Krylov, "extend", watched)
    with stalling(client, fate) as stall, wl.config(client=client):
        found = wl.forecast(NET, data)
    assert len(held) == 2
    assert min(held[0].values()) > 8 * 500**2 / 8  # both workers keep their share
    for name in "train_loss", "test_loss", "test_error":
        assert_near(getattr(found, name), getattr(expected, name), 1e-7)
    gc.collect()


def test_a_small_survivor_recomputes_what_it_cannot_hold(monkeypatch, rng):
    data = random_data(rng, n=9000, m=10, p=50, outputs=1)  # 324 MB of tiles
    problem, options = (wl.Network("relu", 2), data, [0, 3]), {"subtract_init": True}
    expected, extend, pids = wl.forecast(*problem, **options), Krylov.extend, []

    def watched(self):
        if self.iterations == 2:
            pids.extend(client.run(os.getpid).values())
            assert min(client.run(bytes_of_tiles).values()) > 3e7
            os.kill(pids[0], signal.SIGKILL)
        extend(self)

    monkeypatch.setattr(Krylov, "extend", watched)
    with two_workers("500MB") as client, wl.config(client=client):
        found = wl.forecast(*problem, **options)
        assert pids[1] in client.run(os.getpid).values()
    assert_near(found.test_loss, expected.test_loss, 1e-7)


@pytest.mark.parametrize("fate", ["pause", "freeze"])
def test_repeats_leave_a_stalled_worker(client, fate):
    with stalling(client, fate) as stall:
        results = cluster.map_on_cluster(client, lambda i: time.sleep(0.1) or i, range(12))
        first = next(results)
        stall()
        assert [first, *results] == list(range(12))


def test_a_cluster_that_is_all_paused_is_an_error(client, monkeypatch, rng):
    monkeypatch.setattr(cluster, "WORKER_WAIT", 1)
    with stalling(client, "pause") as stall, wl.config(client=client):
        stall(2)
        for work in wl.forecast, wl.train:
            with pytest.raises(wl.BackendError, match="Every Dask worker is paused"):
                work(wl.Network("relu", 1, width=4000), random_data(rng), 3, lr=0.01)


def test_repeats_run_on_the_workers(client, rng):
    net, data = wl.Network("relu", 2, width=32), random_data(rng)

    def both():
        return wl.train(net, data, 10, repeats=3).test_loss, wl.two_layer.simulate(
            "lazy_iid", "tanh", 30, 20, 40, repeats=3, time=1
        ).total

    def tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    client.wait_for_workers(2)
    expected, before = both(), tasks()
    with wl.config(client=client):
        found = both()
    assert tasks() - before >= 6
    assert_near(found[0], expected[0], 1e-5)
    assert found[1] == pytest.approx(expected[1], rel=1e-9)


@pytest.mark.usefixtures("only_copies")
def test_copies_train_on_the_workers(client, monkeypatch, rng):
    problem = wl.MLP(depth=2, width=1000), random_data(rng, classes=3)
    recipe = wl.Recipe(lr=1e-4, epochs=2, batch_size=8, schedule=lambda share: 1 - share**2)
    expected = wl.forecast(*problem, recipe=recipe, rtol=0.5)
    monkeypatch.delattr(RecipeTraining, "curves")  # here, but not in the workers' processes
    with wl.config(client=client):
        found = wl.forecast(*problem, recipe=recipe, rtol=0.5)
    assert_near(found.test_loss, expected.test_loss, 1e-6)


def test_workers_stop_training_on_ctrl_c(client, monkeypatch, rng):
    def busy():
        return sum(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    def interrupt_once_both_train():
        if busy() == 2:
            time.sleep(1)  # and so are past the task that only shares the data
            if busy() == 2:
                raise KeyboardInterrupt

    client.wait_for_workers(2)
    monkeypatch.setattr(cluster, "stop_if_cancelled", interrupt_once_both_train)
    endless = wl.Recipe(lr=1e-5, epochs=1_000_000, batch_size=8)
    with wl.config(client=client), pytest.raises(KeyboardInterrupt):
        wl.train(wl.MLP(width=[64]), random_data(rng), recipe=endless, repeats=2)
    deadline = time.monotonic() + 60
    while busy() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not busy()


def test_scheduler_option(client, capsys):
    command = [
        "forecast",
        "--mixture",
        "200",
        "100",
        "2",
        "--method",
        "kernel",
        "--solver",
        "lanczos",
        "--steps",
        "5",
    ]
    assert main(command) == 0
    local = capsys.readouterr().out
    assert main([*command, "--scheduler", client.scheduler.address]) == 0
    assert capsys.readouterr().out == local
