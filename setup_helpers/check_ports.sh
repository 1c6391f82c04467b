#!/usr/bin/env bash
# Build the core as on other platforms, with warnings as errors, and run its tests and the main job.
#
#   check_ports.sh libc++        with clang and the C++ library that macOS uses
#   check_ports.sh arm           for 64-bit Arm, run under emulation with Debian's Python for it
#   check_ports.sh arm-compile   only the build for Arm, against this machine's Python headers
#
# It needs Debian or Ubuntu on x86-64, with the environment that ./run makes, and these packages:
#   clang libc++-dev libc++abi-dev g++-aarch64-linux-gnu qemu-user
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
host_python=$root/.venv/bin/python
test_packages=(numpy scipy numba pandas psutil threadpoolctl tqdm pytest hypothesis mpmath scikit-learn)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Builds the package into site/, for the Python $1. Further arguments go to CMake.
build() {
  "$host_python" -m pip install -q --target tools cmake ninja pybind11
  local -x PATH=$work/tools/cmake/data/bin:$work/tools/bin:$PATH
  cmake -S "$root" -B build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DWIDELIMIT_WERROR=ON -Dpybind11_DIR="$work/tools/pybind11/share/cmake/pybind11" \
    -DPython_EXECUTABLE="$1" "${@:2}"
  cmake --build build -- --quiet
  mkdir -p site
  tar -C "$root/src" --exclude '*.so' --exclude formulas -c widelimit | tar -C site -x
  cmake --install build --prefix site >/dev/null
}

# Unpacks Debian's Python for Arm into arm/, and writes arm-python to run it. apt works on lists of
# its own here, so this machine's packages stay as they are.
fetch_arm_python() {
  mkdir -p apt/lists/partial apt/archives/partial arm
  touch apt/status
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$work/apt" -o Dir::Cache="$work/apt"
    -o Dir::State::status="$work/apt/status")
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in apt/archives/*.deb; do dpkg-deb -x "$package" arm; done
  # qemu's default processor has the matrix extension SME, with which NumPy itself warns of a
  # division by zero in float32 products.
  printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L "%s" "%s" "$@"\n' \
    "$work/arm" "$work/arm/usr/bin/python3" >arm-python
  chmod +x arm-python
  version=$(./arm-python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
}

run_tests() {
  export PYTHONPATH=$work/site PYTHONDONTWRITEBYTECODE=1
  "$1" -c "import platform, widelimit._core as core; assert core.__file__.startswith('$work'); print(platform.machine())"
  "$1" -m pytest -p no:cacheprovider "$root/tests/core"
  local paper=(--mixture 5200 5000 32 --activation sin --depth 3 --centered --steps 500 --lr 0.01)
  "$1" -m widelimit forecast "${paper[@]}" | grep -F 0.0005318
  "$1" -m widelimit forecast --mixture 60 8 2 --epochs 2 --width 64 | grep -F "stop at epoch"
}

case ${1:-} in
  libc++)
    build "$host_python" -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS=-stdlib=libc++
    ldd site/widelimit/_core*.so | grep -F libc++.so
    # An environment of its own, since an editable install in .venv would hide this build.
    "$host_python" -m venv bare
    bare/bin/pip install -q --no-compile "${test_packages[@]}"
    run_tests "$work/bare/bin/python"
    ;;
  arm)
    fetch_arm_python
    build "$work/arm-python" -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
      -DPython_INCLUDE_DIR="$work/arm/usr/include/python$version" \
      -DCMAKE_CXX_FLAGS="-idirafter $work/arm/usr/include"
    "$host_python" -m pip install -q --no-compile --target site --only-binary :all: \
      --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
      "${test_packages[@]}"
    run_tests "$work/arm-python"
    ;;
  arm-compile) build "$host_python" -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ ;;
  *) echo "usage: $0 libc++ | arm | arm-compile" >&2; exit 2 ;;
esac
echo "The check '$1' passed."
