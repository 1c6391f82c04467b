"""Run the benchmarks, and print each figure beside its target: python bench/run.py [NAME ...]

It exits with an error if a target is missed, except in a quick run, which has no targets.
"""

import argparse
import importlib
import os
import sys
import time
from pathlib import Path

from harness import HERE, Skipped

QUICK = "--quick" in sys.argv

SLOWING = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # where set, they halve NumPy's speed


def main():
    modules = [importlib.import_module(path.stem) for path in sorted(HERE.glob("bench_*.py"))]
    benchmarks = {each.__name__: each for module in modules for each in module.BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(benchmarks)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, in about ten minutes")
    names = parser.parse_args().names or benchmarks
    if unknown := set(names) - set(benchmarks):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    if QUICK:
        print("These are small versions. The targets are for the full sizes.\n")
    print("| Measure | Figure | Target | | From |\n|---|---|---|---|---|")
    missed = 0
    for name in names:
        start = time.perf_counter()
        try:
            for row in benchmarks[name]():
                missed += row.verdict == "MISSED"
                figure = (
                    f"{row.value:,.0f}"
                    if row.value >= 1000
                    else f"{row.value:.{4 if '%' in row.what[-1] else 3}g}"
                )
                target = row.target.replace(">=", "≥").replace("<=", "≤")
                print(
                    f"| {row.what} | {figure} | {target} | {row.verdict} | {row.detail} |",
                    flush=True,
                )
        except Skipped as reason:
            print(f"| {name} | | | skipped | {reason} |", flush=True)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if missed and not QUICK:
        sys.exit(f"{missed} target(s) were missed.")


if __name__ == "__main__":
    if any([os.environ.pop(name, None) for name in SLOWING]):  # noqa: C419 (all must be popped)
        os.execv(sys.executable, [sys.executable, *sys.argv])
    for variable in "MNIST", "FASHION_MNIST", "TABLES", "UCI_FOLDS":
        if variable in os.environ:
            os.environ[variable] = str(Path(os.environ[variable]).resolve())
    os.environ["BENCH_QUICK"] = "1" if QUICK else ""
    main()
