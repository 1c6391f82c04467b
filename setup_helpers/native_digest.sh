#!/usr/bin/env bash
# Print a digest of all that the sanitizers, the Arm build and the CUDA compilation depend on.
set -euo pipefail
cd "$(dirname "$0")/.."
inputs=(.ci CMakeLists.txt cpp setup_helpers src/widelimit/_backends tests/core tests/backends/test_nvrtc.py)
{
  find "${inputs[@]}" -type f -not -name '*.pyc' -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
  grep -E 'pybind11|scikit-build|cupy|nvrtc' pyproject.toml
  g++ --version
} | sha256sum | cut -d ' ' -f 1
