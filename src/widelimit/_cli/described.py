"""The options that describe data, in place of a file."""

from __future__ import annotations

import argparse
import io
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._cli.spelling import flag
from widelimit._descriptions.described import Described
from widelimit._descriptions.gaussian import GaussianClasses, GaussianRegression
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.sphere import Sphere
from widelimit._errors import InputError
from widelimit._runtime.memory import ledger
from widelimit._tables.files.containers import read_bytes
from widelimit._types import Array

KINDS = "mixture", "classes", "power_law", "sphere"
ARRAYS = "n", "means", "covariances", "priors"  # in a file of classes; the first two are needed
HOW_TO_SAVE = "Save it by np.savez(FILE, n=…, means=…), with covariances and priors if you like."


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("described data, in place of a file").add_argument
    add("--mixture", nargs=3, type=float, metavar=("N", "P", "SNR"), help="two Gaussian classes")
    add(
        "--classes",
        metavar="FILE.npz",
        help="any Gaussian classes: the arrays n and means, and perhaps covariances and priors",
    )
    add(
        "--power-law",
        nargs=3,
        type=float,
        metavar=("N", "P", "ALPHA"),
        help="a linear regression, in which the variance of feature k falls as k^−ALPHA",
    )
    add(
        "--sphere",
        nargs="+",
        type=float,
        metavar=("N P POWER", "POWER"),
        help="rows on a sphere, and the target's mean square in each degree from 0",
    )
    add("--noise-var", type=float, help="in the targets of --power-law or --sphere (default: 0)")


def _array(path: str, saved: Mapping[str, Array], name: str) -> Array:
    try:
        return np.asarray(saved[name])
    except ValueError as error:  # it holds Python objects, which are not safe to load
        raise InputError(
            f"{path}: {name!r} is no array of numbers. Leave out what is None, and give all the "
            "covariances one shape: all numbers, all vectors or all matrices."
        ) from error


def _classes(path: str) -> tuple[Described, str]:
    content = io.BytesIO(read_bytes(path))
    if not zipfile.is_zipfile(content):
        raise InputError(f"{path} is not an .npz file. {HOW_TO_SAVE}")
    content.seek(0)
    try:
        saved = np.load(content, allow_pickle=False)
        arrays = {name: _array(path, saved, name) for name in saved}
    except InputError:
        raise
    except Exception as error:  # a damaged archive may raise anything
        raise InputError(f"Cannot read {path}: {error}. {HOW_TO_SAVE}") from error
    names = {name.strip().lower(): name for name in arrays}
    faults = [f"an unknown array {names[name]!r}" for name in names if name not in ARRAYS]
    faults += [f"no array {name!r}" for name in ARRAYS[:2] if name not in names]
    faults += ["two spellings of one name"] * (len(names) < len(arrays))
    if faults:
        raise InputError(f"{path} has {' and '.join(faults)}. {HOW_TO_SAVE}")
    given = {name: arrays[key] for name, key in names.items()}
    n: Any = given.pop("n")
    data = GaussianClasses(n.item() if n.size == 1 else n, **given)
    keywords = ", ".join(f"{name}=saved[{names[name]!r}]" for name in given)
    code = f"with np.load({os.path.abspath(path)!r}) as saved:\n    "
    return data, code + f"described = wl.GaussianClasses({data.n}, {keywords})"


def _power_law(n: int, p: int, alpha: float, noise_var: float) -> tuple[Described, str]:
    """The features' mean variance is 1, and so is that of the targets without their noise."""
    count, alpha = (
        _checks.integer(p, "--power-law's P"),
        _checks.number(alpha, "--power-law's ALPHA"),
    )
    ledger().require(100 * count, f"A power law with {count:,} features", "Use fewer")
    variances = np.arange(1.0, count + 1) ** -alpha
    teacher = np.full(count, count**-0.5)
    data = GaussianRegression(n, variances / variances.mean(), teacher, noise_var)
    return data, (
        f"variances, teacher = np.arange(1.0, {count + 1}) ** {-alpha}, np.full({count}, "
        f"{count}**-0.5)\ndescribed = wl.GaussianRegression({data.n}, variances / "
        f"variances.mean(), teacher, {noise_var})"
    )


def chosen_kind(args: argparse.Namespace) -> str | None:
    """Return the option that describes the data, or None for a file."""
    kinds = [kind for kind in KINDS if getattr(args, kind) is not None]
    if len(kinds) + (args.file is not None) != 1:
        raise InputError(
            "Give either a data file, named first, or one of --mixture N P SNR, --classes "
            "FILE.npz, --power-law N P ALPHA and --sphere N P POWER …"
        )
    if args.noise_var is not None and kinds not in (["power_law"], ["sphere"]):
        other = flag(kinds[0]) if kinds else "a file"
        raise InputError(
            f"--noise-var is for --power-law or --sphere, so leave it out with {other}."
        )
    return kinds[0] if kinds else None


def described(args: argparse.Namespace) -> tuple[Described, str]:
    """Return the data, and Python statements that set `described` to it."""
    if args.classes is not None:
        return _classes(args.classes)
    if args.power_law is not None:
        n, p, alpha = args.power_law
        return _power_law(n, p, alpha, args.noise_var or 0.0)
    if args.mixture is not None:
        data: Described = GaussianMixture(*args.mixture)
    elif len(args.sphere) < 3:
        raise InputError("--sphere takes N, P and at least one power, as in 1000 30 0 0.5 0.5.")
    else:
        data = Sphere(args.sphere[0], args.sphere[1], args.sphere[2:], args.noise_var or 0.0)
    return data, f"described = wl.{data!r}"
