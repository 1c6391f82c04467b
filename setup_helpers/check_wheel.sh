#!/usr/bin/env bash
# Build the sdist, build the wheel from it, repair that to a manylinux tag, and run the main job
# from a clean environment outside the checkout. The results go to dist/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv tools
tools/bin/pip install -q build auditwheel patchelf
tools/bin/python -m build -q -Ccmake.define.WIDELIMIT_WERROR=ON --outdir built "$root"
rm -rf "$root/dist"
PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir "$root/dist" built/*.whl 2>&1 | tail -n 1
cp built/*.tar.gz "$root/dist"
wheel=$(echo "$root"/dist/*manylinux*.whl)

"${PYTHON:-python3}" -m venv user
user/bin/pip install -q --no-compile "$wheel"
PATH=$work/user/bin:$PATH
paper=(forecast --mixture 5200 5000 32 --activation sin --depth 3 --centered --steps 500 --lr 0.01)

explains() {
  local extra=$1 message
  shift
  if message=$("$@" 2>&1) || [[ $message != *"widelimit[$extra]"* ]]; then
    echo "Without the extra '$extra', '$*' printed: $message" >&2
    return 1
  fi
}

# With no extras, the library works and says what each missing one is for.
widelimit info
widelimit "${paper[@]}" | grep -F 0.0005318
python -c "import numpy as np; np.savetxt('table.csv', np.random.default_rng(0).random((50, 4)), delimiter=',')"
widelimit train table.csv --width 64 --steps 20 --forecast >/dev/null
python -c "import widelimit as wl; print(wl.sweep([wl.Network('tanh', 2)], [wl.GaussianMixture(200, 200, 1)]))"
widelimit forecast table.csv --epochs 2 --depth 2 --width 16384 --lr 1e-6 | grep -F "narrow copies"
widelimit tune table.csv --width 32 --depth 1 --epochs 2 2>/dev/null | grep -F "nn.Sequential"
explains torch python -c "import widelimit as wl; wl.MLP(width=[8]).to_torch(2, 2)"
explains torch python -c "import widelimit as wl; wl.pytorch.narrow(print, 8, 4)"
explains plot widelimit "${paper[@]}" --plot paper.png
explains dask widelimit "${paper[@]}" --scheduler 127.0.0.1:1
explains cuda13 widelimit "${paper[@]}" --backend gpu
explains sklearn python -c "import widelimit.estimators"
printf '1 1:0.5 2:1\n-1 1:2\n' >table.libsvm
explains files widelimit forecast table.libsvm

user/bin/pip install -q --no-compile "${wheel}[plot]"
widelimit "${paper[@]}" --plot paper.png >/dev/null
test -s paper.png
echo "$(basename "$wheel") works."
