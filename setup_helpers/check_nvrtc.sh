#!/usr/bin/env bash
# Compile a wheel's CUDA kernels under CUDA 12: check_nvrtc.sh WHEEL
# 12.1 is the oldest compiler that CuPy takes, and 12.8 the last to refuse an option given twice.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$(mktemp -d) # CuPy would find the CUDA 13 in any shared one
trap 'rm -rf "$venv"' EXIT
python3 -m venv "$venv"
install() { "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "$@"; }

install "cupy-cuda12x>=14,<15" pytest
install --no-deps "$1"
for version in 12.1 12.8; do
  install "nvidia-cuda-nvrtc-cu12==$version.*"
  EXPECTED_NVRTC=$version "$venv/bin/pytest" --noconftest -c /dev/null -p no:cacheprovider -q \
    tests/backends/test_nvrtc.py | tee "$venv/log"
  grep -q "^4 passed" "$venv/log" # and none skipped
done
