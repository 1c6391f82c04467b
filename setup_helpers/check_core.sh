#!/usr/bin/env bash
# Run the compiled core's tests on another build of it: check_core.sh sanitizers | WHEEL
# It uses the environment that ./run makes, and leaves the package installed there alone.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
target=$(mktemp -d)
trap 'rm -rf "$target"' EXIT

install() { "$python" -m pip install -q --no-deps --target "$target" "$@"; }

case ${1:-} in
  sanitizers)
    CXX=g++ install -Ccmake.define.WIDELIMIT_WERROR=ON -Ccmake.define.WIDELIMIT_SANITIZE=ON .
    # Python itself is not instrumented: it needs the runtime preloaded, and never frees some memory.
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
    export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
    ;;
  *.whl) install "$1" ;;
  *) echo "usage: $0 sanitizers | WHEEL" >&2; exit 2 ;;
esac
export PYTHONPATH=$target
"$python" -c "import widelimit._core as core; assert core.__file__.startswith('$target')"
"$python" -m pytest --capture=sys tests/core
