#!/usr/bin/env bash
# Have a release store every public object, as test data: record_pickles.sh COMMIT FORMAT
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
commit=$(git -C "$root" rev-parse --short=7 "${1:?usage: $0 COMMIT FORMAT}")
folder=$root/tests/data/stored/format-${2:?usage: $0 COMMIT FORMAT}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git -C "$root" archive --prefix=source/ "$commit" | tar -x -C "$work"
"${PYTHON:-python3}" -m venv "$work/venv"
# Some objects need PyTorch. This is the version that .ci/run tests with.
"$work/venv/bin/pip" install -q "$work/source[all]" torch==2.13.0
"$work/venv/bin/python" "$root/tests/stored/record.py" "$folder"
