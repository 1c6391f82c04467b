"""What an object holds, as plain data. It runs on every release, so it uses only public names."""

import contextlib
import copy
import inspect

import numpy as np
import pandas as pd

import widelimit as wl

POINTS = np.array([0.1, 1.0, 2.5])


def rows(features):
    return np.sin(np.arange(3.0 * features)).reshape(3, features)


def _new_rows(data):
    """For a data set that was read from a table, a frame with the columns of any that is stored."""
    if not data.notes:
        return rows(data.p)
    flats = {"area": [45.5, 75], "town": ["Ely", "Ayr"], "floor": [2, 1], "rent": [700, 810.5]}
    return pd.DataFrame(flats | {"a": [-1, 1], "b": [1, 2], "c": [0, 0.5], "colour": "red"})


def _after_two_steps(model):
    """A narrow copy's outputs, which are right only if it has kept its units and its hooks."""
    import torch

    model = copy.deepcopy(model).eval()
    is_text = isinstance(model[0], torch.nn.Embedding)
    inputs = torch.arange(5) if is_text else torch.linspace(-1, 1, 12).view(4, 1, 3)
    optimizer = torch.optim.SGD(model.parameters(), 1e-5 if is_text else 1e-2)
    for _ in range(2):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
    return model(inputs).detach().numpy()


def _predictions(model):
    X = rows(model.n_features_in_)
    if hasattr(model, "classes_"):
        return model.predict(X), model.decision_function(X)
    return model.predict(X, return_std=True)


# For the classes whose names start so, answers that follow from what is stored and are not random.
USES = [
    ("Activation", "values", lambda f: (f(POINTS), f.moments())),
    ("Network", "kernels", lambda net: wl.kernels(net, rows(2))),
    ("Dataset", "encoded", lambda data: data.encode(_new_rows(data))),
    ("Dataset", "decoded", lambda data: data.decode(data.y)),
    ("CurveGrid", "curves", list),
    ("Spectrum", "density", lambda found: found.pdf(np.linspace(*found.support, 5)[1:-1])),
    ("DataSpectrum", "shares", lambda found: found.cdf(POINTS)),
    ("Posterior", "covariance", lambda found: found.cov(*[0] * (np.size(found.noise) > 1))),
    ("NTK", "predictions", _predictions),
    ("NTK", "probabilities", lambda model: model.predict_proba(rows(model.n_features_in_))),
]


def held(value):
    """Its public attributes at any depth, and those of its `USES` that it offers."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {str(key): held(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [held(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if kind == "Sequential":
        return _after_two_steps(value).tolist()
    if kind in ("BuiltIn", "ufunc"):
        return value(POINTS).tolist()
    found = {"class": kind}
    for name in dir(value):
        if name[0] != "_" and not inspect.isroutine(part := getattr(value, name, held)):
            found[name] = part
    for start, name, use in USES:
        if kind.startswith(start):
            with contextlib.suppress(AttributeError, wl.InputError):
                found[name] = use(value)
    return held(found)
