"""Forecast how a wide neural network will train and generalise, without training it.

>>> net = wl.Network("sin", depth=3, centered=True)
>>> wl.forecast(net, wl.GaussianMixture(n=5200, p=5000, snr=32), steps=500, lr=0.01).best_step
500
"""

import importlib as _importlib
import typing as _typing

try:
    from widelimit import _core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "widelimit's compiled core is missing. Build it with `pip install .` in the clone, and "
        "import the installed package, not the one in src/."
    ) from error

from widelimit import _stored, activations, two_layer
from widelimit._api.assess import assess
from widelimit._api.empirical import empirical_ntk
from widelimit._api.forecast import forecast, predict, sweep
from widelimit._api.kernels import ck, equivalent_kernels, kernels, ntk
from widelimit._api.posterior import posterior
from widelimit._api.sizes import learning_curve, width_curve
from widelimit._api.spectrum import spectrum
from widelimit._api.train import train
from widelimit._api.tune import tune
from widelimit._descriptions.activation import Activation
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.gaussian import GaussianClasses, GaussianRegression
from widelimit._descriptions.measures import MarchenkoPastur, SignalMeasure
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.mlp import MLP
from widelimit._descriptions.network import Network
from widelimit._descriptions.recipe import Recipe
from widelimit._descriptions.sphere import Sphere
from widelimit._errors import (
    AccuracyWarning,
    BackendError,
    DivergenceError,
    InputError,
    MemoryBudgetError,
    RegimeWarning,
    WidelimitError,
)
from widelimit._results.curve import Curve, CurveGrid
from widelimit._runtime.config import config
from widelimit._theory.coefficients import coefficients
from widelimit._theory.criticality import critical_weight_std

# isort: split
# The classes of results, which `import *` leaves out since users do not build them.
from widelimit._api.kernels import Kernels  # noqa: F401
from widelimit._api.posterior import Posterior  # noqa: F401
from widelimit._descriptions.activation import Moments  # noqa: F401
from widelimit._descriptions.network import LayerScales  # noqa: F401
from widelimit._results.assessment import Assessment  # noqa: F401
from widelimit._results.coefficients import Coefficients  # noqa: F401
from widelimit._results.cost import Cost  # noqa: F401
from widelimit._results.data_spectrum import DataSpectrum  # noqa: F401
from widelimit._results.ranking import Candidate, Ranking  # noqa: F401
from widelimit._results.sizes import LearningCurve, WidthCurve  # noqa: F401
from widelimit._results.spectrum import Spectrum  # noqa: F401
from widelimit._stored import unpickle as _unpickle  # noqa: F401

__version__ = "0.1.0"
__all__ = [
    "MLP",
    "AccuracyWarning",
    "Activation",
    "BackendError",
    "Curve",
    "CurveGrid",
    "Dataset",
    "DivergenceError",
    "GaussianClasses",
    "GaussianMixture",
    "GaussianRegression",
    "InputError",
    "MarchenkoPastur",
    "MemoryBudgetError",
    "Network",
    "Recipe",
    "RegimeWarning",
    "SignalMeasure",
    "Sphere",
    "WidelimitError",
    "activations",
    "assess",
    "ck",
    "coefficients",
    "config",
    "critical_weight_std",
    "empirical_ntk",
    "equivalent_kernels",
    "forecast",
    "kernels",
    "learning_curve",
    "ntk",
    "posterior",
    "predict",
    "pytorch",
    "spectrum",
    "sweep",
    "train",
    "tune",
    "two_layer",
    "width_curve",
]
_stored.pickle_under_public_names(
    globals(), *__all__, *_stored.CLASSES[__name__].split(), "_unpickle"
)

if _typing.TYPE_CHECKING:
    from widelimit import pytorch
else:
    # `pytorch` loads on first use, which keeps it out of everyone else's start-up.
    def __getattr__(name: str) -> _typing.Any:
        if name == "pytorch":
            return _importlib.import_module("widelimit.pytorch")
        raise AttributeError(f"module 'widelimit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), "pytorch"})


_stored.serve_old_names()
