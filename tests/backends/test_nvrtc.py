"""The CUDA source, compiled as CuPy would. setup_helpers/check_nvrtc.sh tries older compilers."""

import os
import re

import numpy as np
import pytest

from widelimit._backends import gpu


@pytest.mark.filterwarnings("ignore::UserWarning")  # CuPy's own, about the missing toolkit
@pytest.mark.parametrize("architecture", ["80", "90"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cuda_kernels_compile(architecture, dtype, monkeypatch):
    cuda, source = pytest.importorskip("cupy.cuda"), gpu.cuda_source(np.dtype(dtype))
    version = "{}.{}".format(*cuda.nvrtc.getVersion())
    assert version == os.environ.get("EXPECTED_NVRTC", version)
    target = f"-arch=sm_{architecture}", "cubin"  # which CuPy would ask a device for
    monkeypatch.setattr(cuda.compiler, "_get_arch_for_options_for_nvrtc", lambda _: target)
    # RawModule adds -ftz and then comes here, but it needs a device to load the result on.
    options = *gpu.OPTIONS, "-ftz=true"
    binary, _ = cuda.compiler.compile_using_nvrtc(source, options, architecture)
    names = re.findall(r"__global__ void (\w+)", source)
    assert len(names) >= 7
    assert all(f".text.{name}".encode() in binary for name in names)
