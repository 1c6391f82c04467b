"""Show the version, the instruction set and the back ends."""

from __future__ import annotations

import argparse
from importlib import metadata

import widelimit
from widelimit import _core
from widelimit._backends import CPU, backend_name, choose_backend
from widelimit._errors import BackendError

EXTRAS = {
    "plot": ("matplotlib",),
    "files": ("openpyxl", "python-calamine", "pyarrow", "scikit-learn"),
    "sklearn": ("scikit-learn",),
    "dask": ("distributed",),
    "torch": ("torch",),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def _versions(packages: tuple[str, ...]) -> str:
    return ", ".join(f"{package} {metadata.version(package)}" for package in packages)


def run(args: argparse.Namespace) -> None:
    try:
        gpu = choose_backend("gpu").describe()
    except BackendError as error:
        gpu = f"not available. {error}"
    lines = {
        "widelimit": widelimit.__version__,
        "instruction set": f"{_core.instruction_set()} (of {', '.join(_core.instruction_sets())})",
        "default backend": backend_name(None),
        "cpu backend": CPU.describe(),
        "gpu backend": gpu,
        "libraries": _versions(("numpy", "scipy", "numba", "pandas")),
    }
    for extra, packages in EXTRAS.items():
        try:
            lines[f"extra: {extra}"] = _versions(packages)
        except metadata.PackageNotFoundError:
            lines[f"extra: {extra}"] = f'not installed; pip install ".[{extra}]" in a clone adds it'
    for heading, text in lines.items():
        print(f"{heading:<17}{text}")
