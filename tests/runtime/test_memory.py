import gc
import sys

import numpy as np
import psutil
import pytest
from helpers import run_python
from oracles import random_data

import widelimit as wl
from widelimit._runtime.container import container_cores, container_headroom
from widelimit._runtime.memory import accounting, ledger

SOLVERS = ["dense", "lanczos"]

MIXTURE = wl.GaussianMixture(300, 200, 4)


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
                "a/cpu.max": "250000 100000",
                "a/b/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n2:cpuset:/",
            {
                "memory/memory.limit_in_bytes": 1000,
                "memory/memory.usage_in_bytes": 350,
                "memory/memory.stat": "",
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 1000,
                "cpu,cpuacct/docker/cpu.cfs_quota_us": 3000,
                "cpu,cpuacct/docker/cpu.cfs_period_us": 1000,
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
    assert list(container_cores(tmp_path)) == [3]


def growth_in_a_thousand_calls():
    data, process = random_data(np.random.default_rng(0), n=12, m=4), psutil.Process()

    def after(count):
        for i in range(count):
            net = wl.Network(["relu", "tanh"], width=200, weight_std=1 + i / 1e4)
            wl.forecast(net, wl.GaussianMixture(40, 200, 1), 500)
            wl.forecast(net, data, 3, solver=SOLVERS[i % 2])
            wl.Activation(np.tanh, lambda x: np.cosh(x) ** -2, kinks=[0]).hermite(5)
        gc.collect()
        return np.array([process.memory_info().rss, len(gc.get_objects()), process.num_threads()])

    before = after(50)
    return after(1000) - before


def test_a_thousand_calls_leak_nothing():
    """In a new process, since pages that other tests gave back would count when used again."""
    code = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as tests; "
    growth = run_python(code + "print(*tests.growth_in_a_thousand_calls())").split()
    assert np.all(np.array(growth, int) < [2e6, 200, 1])


def test_a_long_list_of_steps_counts_against_the_budget():
    with wl.config(memory="2MB"), pytest.raises(wl.MemoryBudgetError, match="fewer steps"):
        wl.forecast(wl.Network("erf", 1), MIXTURE, 300_000)


def test_the_ledger_counts_what_a_call_holds_at_once():
    with wl.config(memory=1000), accounting():
        ledger().hold(600, "The first", "Use less")
        with accounting():
            ledger().hold(300, "The second", "Use less")
            with pytest.raises(wl.MemoryBudgetError, match="200 bytes beside the 900 bytes in use"):
                ledger().require(200, "The third", "Use less")
        assert ledger().free == 400
        assert list(ledger().batches(5, 100)) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert ledger().held == 0
