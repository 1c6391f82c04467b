import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import widelimit as wl

# HYPOTHESIS_EXAMPLES=6000 pytest tests/test_properties.py is the long run.
settings.register_profile(
    "widelimit",
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "40")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("widelimit")
os.environ["MPLBACKEND"] = "Agg"
os.environ.pop("WIDELIMIT_BACKEND", None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    from sklearn.datasets import load_digits

    return wl.Dataset(*load_digits(return_X_y=True)).split(0.2, seed=0).standardized()
