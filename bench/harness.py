"""Timing, checking and reporting, for all the benchmarks."""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent


def sized(full, quick):
    """A setting, or its smaller stand-in under `run.py --quick`."""
    return quick if os.environ.get("BENCH_QUICK") else full


class Skipped(Exception):
    """Something that a benchmark needs is missing."""


class Row(NamedTuple):
    what: str
    value: float
    target: str = ""  # such as ">= 8" or "<= 1.4"
    detail: str = ""

    @property
    def verdict(self):
        if not self.target:
            return ""
        sign, bound = self.target.split()
        met = self.value >= float(bound) if sign == ">=" else self.value <= float(bound)
        return "met" if met else "MISSED"


def timed(work, *arguments, **keywords):
    start = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - start, result


def race(*works, rounds=5, pause=0.0):
    """For each piece of work, its time in each round. They take turns, so noise hits all alike.

    A pause lets the previous one's BLAS threads stop spinning.
    """
    times = np.empty((len(works), sized(rounds, min(rounds, 2))))
    for turn in times.T:
        for place, work in enumerate(works):
            time.sleep(pause)
            turn[place] = timed(work)[0]
    return times


def seconds(value):
    return f"{value:.3g} s" if value >= 0.1 else f"{1000 * value:.3g} ms"


def ratio(what, top, bottom, target=""):
    """A row with the median ratio of two times over their turns, and that ratio's range."""
    ratios = np.divide(top, bottom).ravel()
    detail = f"{seconds(np.median(top))} / {seconds(np.median(bottom))}"
    if len(ratios) > 1:
        low, high = (f"{x:,.0f}" if x >= 1000 else f"{x:.3g}" for x in (min(ratios), max(ratios)))
        detail += f"; from {low} to {high} in {len(ratios)} turns"
    return Row(what, float(np.median(ratios)), target, detail)


def touch_memory(size):
    """Have the system back this many bytes once. On some machines a first touch is very slow."""
    np.ones(int(size), np.uint8)


def check(actual, expected, tolerance):
    """Stop unless the answers agree to a share of the largest."""
    error = np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise AssertionError(f"the answers differ by {error:.2g}, above {tolerance:g}")


def peak_bytes():
    """This process's largest resident size. getrusage would include its parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def in_fresh_process(function, *arguments):
    """Call a module-level function in a new interpreter, so that its peak memory is its own."""
    name = function.__name__
    code = f"import json; from {function.__module__} import {name}; "
    code += f"print(json.dumps({name}(*{arguments!r})))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=HERE, check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout.splitlines()[-1])


def data_file(variable, default, name):
    path = Path(os.environ.get(variable, default)) / name
    if not path.exists():
        raise Skipped(f"set {variable} to the folder that holds {name}")
    return path


def images(variable, default, prefix):
    def read(name, header):
        return np.frombuffer(
            gzip.decompress(data_file(variable, default, name).read_bytes()),
            np.uint8,
            offset=header,
        )

    return read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 784), read(
        f"{prefix}-labels-idx1-ubyte.gz", 8
    )


def fashion_mnist(n, m):
    parts = [
        images("FASHION_MNIST", "/usr/share/datasets/fashion-mnist", prefix)
        for prefix in ("train", "t10k")
    ]
    return [array[:count] for part, count in zip(parts, (n, m), strict=True) for array in part]


def mnist_5k():
    table = np.loadtxt(data_file("MNIST", ".", "mnist_5k.csv.gz"), delimiter=",")
    return table[:, :-1], table[:, -1].astype(int)
