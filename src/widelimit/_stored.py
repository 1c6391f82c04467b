"""Pickles that open in every later release. No other module knows of earlier formats.

A pickle holds the number of its format, the name of a class in `CLASSES`, and the object's fields.
Formats 1 to 3 hold no number, and name a class by its path at the time.
"""

from __future__ import annotations

import importlib.util
import math
import sys
from collections.abc import Callable
from functools import cached_property, partial
from types import ModuleType
from typing import Any, NoReturn

FORMAT = 4
FORMAT_KEY = "_format"

Fields = dict[str, Any]

# The classes that pickles may name, by the module that has them today. The names never change.
CLASSES = {
    "widelimit": """AccuracyWarning Activation Assessment BackendError Candidate Coefficients Cost
        Curve CurveGrid DataSpectrum Dataset DivergenceError GaussianMixture InputError Kernels
        LayerScales LearningCurve MLP MarchenkoPastur MemoryBudgetError Moments Network Posterior
        Ranking Recipe RegimeWarning SignalMeasure Spectrum WidelimitError WidthCurve
        GaussianClasses GaussianRegression Sphere""",
    "widelimit.estimators": "NTKClassifier NTKClassifierCV NTKRegressor NTKRegressorCV",
    "widelimit.pytorch": "GridCandidate GridRanking Plan Scores",
    "widelimit.two_layer": "Risk",
    # The parts of those.
    "widelimit._api.posterior": "Question",
    "widelimit._descriptions.functions": "BuiltIn",
    "widelimit._descriptions.rate_table": "RateTable",
    "widelimit._errors": "MissingExtraError NoDeviceError NotCoveredError",
    "widelimit._pytorch.narrow.calls": "CannotFollowError",
    "widelimit._pytorch.narrow.layers": "FirstShares InputOrder PairedDropout TiedReadout",
    "widelimit._pytorch.narrow.model": "NoReplicas",
    "widelimit._pytorch.trace.corrector": "CorrectedForward Corrector",
    "widelimit._pytorch.trace.first_call": "FirstCall PlainBuilds",
    "widelimit._pytorch.trace.rules": "Case Growth Rule Term",
    "widelimit._pytorch.narrow.units": "ParameterUnits Units",
    "widelimit._results.adjustment": "Adjustment",
    "widelimit._solvers.regression.model": "KernelRegression",
    "widelimit._stored": "Unrecorded",
    "widelimit._tables.encoding": "Encoding Layout",
    "widelimit._tables.scaling": "Scaling",
    "widelimit._wording": "Text",
}
_HOMES = {name: module for module, names in CLASSES.items() for name in names.split()}


def _find(name: str) -> Any:
    """Return one of `CLASSES`, or else a public function."""
    return getattr(importlib.import_module(_HOMES.get(name, "widelimit")), name)


def _is_listed(kind: type) -> bool:
    return kind.__name__ in _HOMES and kind.__module__.partition(".")[0] == "widelimit"


def unpickle(number: int, kind: str | type, *arguments: Any) -> Any:
    """Make an object without its fields. Every pickle calls this before it names any other class.

    So a later format is refused here, whatever it holds, and this signature must never change.
    """
    if number > FORMAT:
        raise _find("InputError")(
            f"This pickle has format {number}, and this widelimit reads formats up to {FORMAT}. "
            "Upgrade widelimit to open it."
        )
    found = _find(kind) if isinstance(kind, str) else kind
    return found.__new__(found, *arguments)


def reduced(value: object, *arguments: Any) -> tuple[Any, ...]:
    """Return a `__reduce__` for an object that `__new__` makes whole, such as a named tuple."""
    kind = type(value)  # a user's own subclass goes by its path
    return unpickle, (FORMAT, kind.__name__ if _is_listed(kind) else kind, *arguments)


class Stored:
    """An object whose pickles carry the format's number and hold no caches."""

    def __getnewargs__(self) -> tuple[Any, ...]:
        return ()

    def __getstate__(self) -> Fields:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return *reduced(self, *self.__getnewargs__()), self.__getstate__() | {FORMAT_KEY: FORMAT}

    def __setstate__(self, state: Fields | None) -> None:
        fields = dict(state or {})
        # Formats 1 to 3 cannot be told apart, so their upgrades change only what is out of date.
        for upgrade in UPGRADES[fields.pop(FORMAT_KEY, 1) - 1 :]:
            upgrade({kind.__name__ for kind in type(self).__mro__ if _is_listed(kind)}, fields)
        self._restore(fields)

    def _restore(self, fields: Fields) -> None:
        """Take on these fields, which are those of today's format."""
        vars(self).update(fields)


def pickle_under_public_names(namespace: dict[str, Any], *names: str) -> None:
    """Have pickles refer to these functions and classes by a public module's names for them."""
    for name in names:
        if callable(namespace.get(name)):  # a module may not be loaded yet
            namespace[name].__module__ = namespace["__name__"]
            namespace[name].__qualname__ = name


# Earlier formats

# The paths by which they name what is no longer there. A module that remains loads at start-up.
OLD_NAMES = {
    "widelimit": "_BuiltIn _Encoding _Layout _MissingExtraError _NotCoveredError _Question _Text",
    "widelimit._descriptions.curve": "Curve CurveGrid",
    "widelimit._solvers.regression": "KernelRegression",
    "widelimit._theory.measures": "MarchenkoPastur SignalMeasure",
    "widelimit._theory.spectrum": "Spectrum spectrum",
}


def serve_old_names() -> None:
    """Let `pickle` find `OLD_NAMES`. They resolve on first use, and `dir` does not list them."""

    def look_up(module: str, otherwise: Callable[[str], Any] | None, name: str) -> Any:
        if name in OLD_NAMES[module].split():
            return _find(name.lstrip("_"))
        if otherwise:
            return otherwise(name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    for module in OLD_NAMES:
        if module not in sys.modules and not importlib.util.find_spec(module):
            sys.modules[module] = ModuleType(module)
        namespace = vars(importlib.import_module(module))
        namespace["__getattr__"] = partial(look_up, module, namespace.get("__getattr__"))


class Unrecorded(Stored):
    """Stands for an array that an earlier release did not store, and raises if read."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise _find("InputError")(self.message)


def _add(fields: Fields, **values: Any) -> None:
    fields.update(values | fields)


def _upgrade_format_1(kinds: set[str], fields: Fields) -> None:
    if kinds & {"Activation", "Network"}:
        for cache in "_closed_form", "_rough_points", "_slope", "_states":
            fields.pop(cache, None)
    if kinds & {"Curve", "CurveGrid"}:
        _add(fields, error_bar={}, train_error=None, epochs=None, loss=None)
        _add(fields, ensemble_loss=None, test_spread=None)
    if "Dataset" in kinds and fields.get("_encoding") is None:
        fill = Unrecorded(
            "This data set was saved by a version that did not keep its scaling. Build it again."
        )
        fields["_encoding"] = _find("Encoding")(fill=fill)  # which only `encode` reads
    if kinds & {"NTKClassifier", "NTKRegressor"}:
        _add(fields, solver="auto")
        if "_model" in fields:
            _add(fields, solver_="dense")
            _upgrade_fit(fields["_model"].__dict__, float(fields["time"]), "NTKClassifier" in kinds)


def _upgrade_fit(fields: Fields, time: float, classes: bool) -> None:
    """Format 1 holds a fit's eigenvectors, in place of the settings that give them."""
    if fields.pop("_vectors", None) is not None:
        weights = 0 * fields.pop("_gains") + 1
        _add(fields, _row_weights=weights, _time=time, _solver="auto", solver="dense")
        if classes:
            fields["slopes"] = Unrecorded(
                "This classifier was fitted by a version without probabilities. Fit it again."
            )


def _upgrade_format_2(kinds: set[str], fields: Fields) -> None:
    if kinds & {"Curve", "CurveGrid"}:
        _add(fields, cost=None, network=None, _targets=None)
    if "Dataset" in kinds:
        _add(fields, _gaps=None, _like_classes=False)
    if "Ranking" in kinds:
        _add(fields, cost=None)


def _upgrade_format_3(kinds: set[str], fields: Fields) -> None:
    if "TiedReadout" in kinds:
        _add(fields, _tokens=None)  # with no hook to note them, so no token is treated apart
    if "Spectrum" in kinds:
        fields["_coefficients"] = _find("coefficients")(fields["net"])
        _add(fields, kernel="ntk", _cells=((), ()))
    if kinds & {"LearningCurve", "WidthCurve"}:
        _add(fields, method="kernel", error_bar={})
    if "CurveGrid" in kinds:
        _add(fields, _blind=None)
    if kinds & {"NTKClassifier", "NTKClassifierCV", "NTKRegressor", "NTKRegressorCV"}:
        _add(fields, standardize=False)
        if "_model" in fields:
            _add(fields, feature_offsets_=None, feature_factors_=None)
    if "NTKRegressor" in kinds:
        _add(fields, fit_intercept=False)
    if "Posterior" in kinds:
        _add(fields, scale=1.0, prior_mean=0.0)
    if "Dataset" in kinds:
        _add(fields, _test_gaps=None, _groups=None, _test_groups=None, _held=0)
    if "Encoding" in kinds:
        _upgrade_scalings(fields)
        fields.pop("sentinels", None)
        if layout := fields["layout"]:  # whose categories were told apart by case and width
            fields["layout"] = layout._replace(verbatim=layout.as_written)
    if kinds & {"Candidate", "GridCandidate"}:
        _add(fields, error=None)
    if "Candidate" in kinds and (curve := fields["curve"]):
        best, errors = curve.best_epoch, curve.test_error
        fields["test_loss"] = float(curve.test_loss[best])
        fields["test_error"] = None if errors is None else float(errors[best])
        fields["error_bar"] = float(curve.error_bar["test_loss"][best])
    if kinds & {"Curve", "CurveGrid"}:
        halves = Unrecorded(
            "This curve was saved by a version that did not score the halves of the test rows "
            "apart, so its best score would flatter it. Compute it again."
        )
        from_rows = fields["test_spread"] is not None or fields["method"] in ("kernel", "train")
        fields["_halves"] = dict.fromkeys(["test_loss", "test_error"] * from_rows, halves)


def _upgrade_scalings(fields: Fields) -> None:
    """Format 3 holds each scaling as three arrays, and the fill as it is after them all."""
    scalings = []
    for shift, span, spread in fields["scalings"]:
        common = len(span) > 1 and len({*zip(span, spread, strict=True)}) == 1
        scalings.append(_find("Scaling")(shift, span, spread, math.inf, common))
    for scaling in reversed(scalings) if fields["fill"] is not None else ():
        fields["fill"] = scaling.undo(fields["fill"])
    fields["scalings"] = tuple(scalings)
    fields["standard_targets"] = type(fields["target_scale"]) is not float


# Each takes the names of an object's classes, and changes its fields to those of the next format.
UPGRADES = _upgrade_format_1, _upgrade_format_2, _upgrade_format_3
