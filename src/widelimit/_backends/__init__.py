"""Where array work runs. Algorithms are written once, against a `Backend`."""

from __future__ import annotations

import os

from widelimit import _checks
from widelimit._backends.cpu import Backend
from widelimit._errors import BackendError, MissingExtraError, NoDeviceError, warn
from widelimit._runtime.config import BACKENDS, settings

__all__ = ["CPU", "Backend", "backend_name", "choose_backend"]

CPU = Backend()
GPU_WORTHWHILE_FLOPS = 1e10  # below this, starting the device takes longer than the work


def backend_name(requested: str | None) -> str:
    """Return the back end's name: as requested, or from `config` or WIDELIMIT_BACKEND, or "cpu"."""
    if requested is not None:
        return _checks.choice(requested, "backend", BACKENDS)
    fallback = os.environ.get("WIDELIMIT_BACKEND") or "cpu"
    return settings().backend or _checks.choice(fallback, "WIDELIMIT_BACKEND", BACKENDS)


def choose_backend(requested: str | None, flops: float = 0) -> Backend:
    """Return the back end for matrix work of about `flops` floating-point operations.

    "auto" takes the GPU if the work is large, there is no Dask client, and the GPU starts.
    """
    name = backend_name(requested)
    small = flops < GPU_WORTHWHILE_FLOPS
    if name == "cpu" or (name == "auto" and (small or settings().client is not None)):
        return CPU
    from widelimit._backends.gpu import open_gpu

    try:
        return open_gpu()
    except BackendError as error:
        if name == "gpu":
            raise
        if not isinstance(error, MissingExtraError | NoDeviceError):
            warn(RuntimeWarning, "The CPU is standing in. " + error.args[0], "backend")
        return CPU
