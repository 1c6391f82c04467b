"""neural-tangents 0.6.5, which needs an environment of its own with an old JAX.

Run as a script by that environment's Python, it does one job for each line of its input. So it can
take turns with our side.
"""

import json
import os
import subprocess
import sys
import tempfile
import types
from contextlib import contextmanager
from pathlib import Path

import numpy as np

REQUIREMENTS = ["jax==0.4.30", "jaxlib==0.4.30", "numpy==1.26.4", "scipy==1.13.1", "frozendict"]


def interpreter():
    folder = Path(os.environ.get("PEER_ENVIRONMENT", Path(__file__).parent / ".peers"))
    python = folder / "bin/python"
    if not list(folder.glob("lib/*/site-packages/neural_tangents")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in REQUIREMENTS, ["--no-deps", "neural-tangents==0.6.5"]:
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    return python


class Peer:
    """A process that has compiled its job, and waits to be told to do it."""

    def __init__(self, process, path):
        self._process, self._path = process, path
        self._wait()

    def _wait(self):
        if not self._process.stdout.readline():
            raise RuntimeError("neural-tangents has stopped. Its error is above.")

    def _ask(self, request):
        print(request, file=self._process.stdin, flush=True)
        self._wait()

    def work(self):
        self._ask("work")

    def answers(self):
        """Those of the latest job."""
        self._ask("save")
        return dict(np.load(self._path))


@contextmanager
def neural_tangents(net, points=25, **arrays):
    """Yield a `Peer` whose job is both kernels of X, or with y, X_test and times the predictions.

    It integrates tanh with `points`.
    """
    settings = json.dumps([net.activation[0].name, net.depth, net.weight_std, net.bias_std, points])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "arrays.npz"
        np.savez(path, **arrays)
        command = [interpreter(), "-W", "ignore", __file__, settings, path]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            yield Peer(process, path)


def serve(name, depth, w, b, points, path):
    sys.modules["neural_tangents.experimental"] = types.ModuleType("experimental")  # no TensorFlow
    import jax

    jax.config.update("jax_enable_x64", True)
    import neural_tangents as nt
    from neural_tangents import stax

    activation = {"relu": stax.Relu, "erf": stax.Erf}.get(
        name, lambda: stax.ElementwiseNumerical(jax.numpy.tanh, points)
    )
    layers = [layer for _ in range(depth) for layer in (stax.Dense(1, w, b), activation())]
    kernel = jax.jit(stax.serial(*layers, stax.Dense(1, w, b))[2], static_argnums=2)
    given = {key: jax.numpy.asarray(value) for key, value in np.load(path).items()}
    X = given["X"]

    def kernels():
        return dict(zip(("ck", "ntk"), kernel(X, None, ("nngp", "ntk")), strict=True))

    def curves():
        learn = nt.predict.gradient_descent_mse(kernel(X, None, "ntk"), given["y"])
        train, test = learn(given["times"], 0.0, 0.0, kernel(given["X_test"], X, "ntk"))
        return {"train": train, "test": test}

    if "y" in given:
        jax.block_until_ready([kernel(X, None, "ntk"), kernel(given["X_test"], X, "ntk")])
        job, answers = curves, {}
    else:
        job, answers = kernels, jax.block_until_ready(kernels())
    print("ready", flush=True)
    for request in sys.stdin:
        if request.strip() == "save":
            np.savez(path, **answers)
        else:
            answers = jax.block_until_ready(job())
        print("done", flush=True)


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]), sys.argv[2])
