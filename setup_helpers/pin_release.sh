#!/usr/bin/env bash
# Record a release's answers and stored files as test data: pin_release.sh COMMIT
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
commit=$(git -C "$root" rev-parse --short=7 "${1:?usage: $0 COMMIT}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git -C "$root" archive --prefix=source/ "$commit" | tar -x -C "$work"
"${PYTHON:-python3}" -m venv "$work/venv"
# Some programs take PyTorch modules. This is the version that .ci/run tests with.
"$work/venv/bin/pip" install -q "$work/source[all]" torch==2.13.0
"$work/venv/bin/python" "$root/tests/releases/record.py" "$root/tests/data/releases/$commit"
