"""Against a real cluster of two worker processes on loopback."""

import gc
import logging
import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster
from oracles import assert_near, random_data

import widelimit as wl
from widelimit._cli.main import main
from widelimit._kernels.tiles import TileStore
from widelimit._solvers.krylov import Krylov
from widelimit._training.recipe_runs import Runs

NET = wl.Network(["relu", lambda x: np.tanh(x)], bias_std=0.1)  # noqa: PLW0108 (a lambda must travel)
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # the killed worker's sockets


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(2, threads_per_worker=1, memory_limit="2GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def bytes_of_tiles(dask_worker):
    return sum(value.nbytes for value in dask_worker.data.values() if isinstance(value, TileStore))


@pytest.mark.parametrize("kill", [False, True])
def test_same_curve_as_one_machine(client, kill, monkeypatch, rng):
    client.wait_for_workers(2)
    data = random_data(rng, n=500, m=60, p=20, classes=3)
    expected = wl.forecast(NET, data, solver="lanczos")
    extend, held = Krylov.extend, []

    def watched(self):
        if self.iterations == 3:
            held.append(client.run(bytes_of_tiles, on_error="ignore"))
            if kill and len(held) == 2:  # midway through the tangent kernel's products
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        extend(self)

    monkeypatch.setattr(Krylov, "extend", watched)
    with wl.config(client=client):
        found = wl.forecast(NET, data)
    assert len(held) == 2
    assert min(held[0].values()) > 8 * 500**2 / 8  # both workers keep their share
    for name in "train_loss", "test_loss", "test_error":
        assert_near(getattr(found, name), getattr(expected, name), 1e-7)
    gc.collect()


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


def test_copies_train_on_the_workers(client, monkeypatch, rng):
    problem = wl.MLP(depth=2, width=1000), random_data(rng, classes=3)
    recipe = wl.Recipe(lr=1e-4, epochs=2, batch_size=8, schedule=lambda share: 1 - share**2)
    expected = wl.forecast(*problem, recipe=recipe, rtol=0.5)
    monkeypatch.delattr(Runs, "curves")  # here, but not in the workers' processes
    with wl.config(client=client):
        found = wl.forecast(*problem, recipe=recipe, rtol=0.5)
    assert_near(found.test_loss, expected.test_loss, 1e-6)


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
