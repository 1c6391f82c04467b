"""The facts about the software and the card that a bug report needs."""

from __future__ import annotations

import os
import platform
import re
import time
import warnings
from importlib import metadata
from typing import Any

import widelimit
from widelimit import _core
from widelimit._backends import CPU, choose_backend
from widelimit._cli.gpu_check.report import anonymous
from widelimit._cli.gpu_check.trial import end_of_traceback
from widelimit._errors import BackendError
from widelimit._runtime.notices import without_notices

PACKAGES = r"numpy|scipy|numba|scikit-learn|torch|cupy.*|nvidia-(cublas|cusolver|cuda-nvrtc).*"
VARIABLES = "CUPY_TF32", "NVIDIA_TF32_OVERRIDE", "CUPY_GPU_MEMORY_LIMIT", "CUPY_ACCELERATORS"


def host_facts() -> dict[str, str]:
    packages = {
        f"{each.name} {each.version}"
        for each in metadata.distributions()
        if re.fullmatch(PACKAGES, str(each.name).replace("_", "-"), re.I)
    }
    variables = [f"{name}={os.environ[name]}" for name in VARIABLES if name in os.environ]
    return {
        "widelimit": widelimit.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "packages": ", ".join(sorted(packages)),
        "variables": ", ".join(variables) or "none",
        "CPU": f"{CPU.describe()}, {_core.instruction_set()}",
    }


def _cuda(version: int) -> str:
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


def device_facts() -> dict[str, str] | BackendError:
    """Start the device and describe it, or return why it cannot start."""
    try:
        start = time.perf_counter()
        with warnings.catch_warnings(record=True, action="always") as caught, without_notices():
            backend: Any = choose_backend("gpu")
        said = " ".join(anonymous(str(each.message)) for each in caught)
        seconds, runtime = time.perf_counter() - start, backend.xp.cuda.runtime
        card = runtime.getDeviceProperties(runtime.getDevice())
        return {
            "GPU": f"{backend.describe()}, compute capability {card['major']}.{card['minor']}",
            "driver": f"for {_cuda(runtime.driverGetVersion())}",
            "runtime": _cuda(runtime.runtimeGetVersion()),
            "start": f"{seconds:.1f} s, with the compilation of the float64 kernels",
            "warnings at the start": " ".join(said.split()) or "none",
        }
    except BackendError as error:
        return error
    except Exception as error:
        return BackendError(f"The GPU cannot start. Please report this.\n{end_of_traceback(error)}")
