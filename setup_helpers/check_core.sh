#!/usr/bin/env bash
# Run the compiled core's tests on another build of it: check_core.sh sanitizers | clang
# It uses the environment that ./run makes, and leaves the package installed there alone.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
target=$(mktemp -d)
trap 'rm -rf "$target"' EXIT

build() {
  "$python" -m pip install -q --no-deps --target "$target" -Ccmake.define.WIDELIMIT_WERROR=ON "$@" .
}

case ${1:-} in
  sanitizers)
    CXX=g++ build -Ccmake.define.WIDELIMIT_SANITIZE=ON
    # Python itself is not instrumented: it needs the runtime preloaded, and never frees some memory.
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
    export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
    ;;
  clang) CXX=clang++ build ;;
  *) echo "usage: $0 sanitizers | clang" >&2; exit 2 ;;
esac
export PYTHONPATH=$target
"$python" -c "import widelimit._core as core; assert core.__file__.startswith('$target')"
"$python" -m pytest --capture=sys tests/test_core.py tests/test_reference_values.py
