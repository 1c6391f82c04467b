"""How to make one of every public object, for a release to store. Only public names are used."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import widelimit as wl
from widelimit import estimators, two_layer

NET = wl.Network("relu", 2, weight_std=1.4, bias_std=0.2)
SINE = wl.Network("sin", 3, centered=True)
SMALL = wl.MLP("tanh", 1, width=8)
MIXTURE = wl.GaussianMixture(120, 150, 2)
SPHERE = wl.Sphere(200, 30, [0, 0.5, 0.5], 0.1)
GRID = {"depths": (1, 3), "weight_stds": (1.0, 1.5), "bias_stds": (0.2,), "kernels": ("ck",)}


def table(n=20, m=8, classes=0, outputs=None):
    rng = np.random.RandomState(7)
    X = rng.standard_normal((n + m, 6))
    y = np.tanh(X @ rng.standard_normal((6, classes or outputs or 1)) / 2)
    y += 0.2 * rng.standard_normal(y.shape)
    y = y.argmax(axis=1) if classes else y if outputs else y[:, 0]
    return wl.Dataset(X[:n], y[:n], X[n:], y[n:])


def recipe(optimizer="adam", **options):
    return wl.Recipe(optimizer, **{"lr": 0.01, "epochs": 3, "batch_size": 16} | options)


def flats():
    return pd.DataFrame(
        {
            "area": [40, 55, None, 80, 95, 62, 48, 70],
            "town": ["Ayr", "Ely", "Ely", "Ayr", "Ely", "Ayr", "Ely", "Ayr"],
            "floor": [1, 3, 2, 1, 2, 3, 1, 2],
            "rent": [500.5, 900, 950, 880, 1400, 720, 810, 790],
        }
    )


def flats_from_a_file():
    with tempfile.TemporaryDirectory() as folder:
        flats().to_csv(Path(folder, "flats.csv"), sep=";", decimal=",", index=False)
        return wl.Dataset.from_file(Path(folder, "flats.csv"), "town", missing="drop")


def fitted(kind, sample_weight=None, **options):
    data = table()
    y = np.array(list("abc"))[np.digitize(data.y, [-0.3, 0.3])] if "Class" in kind else data.y
    return getattr(estimators, kind)(**options).fit(data.X, y, sample_weight=sample_weight)


def raised(call):
    try:
        call()
    except wl.WidelimitError as error:
        return error
    raise AssertionError("Nothing was raised.")


def cramped():
    with wl.config(memory=1000):
        wl.kernels(NET, table().X)


def without_torch():
    before = sys.modules.get("torch")
    sys.modules["torch"] = None  # which makes importing it fail
    try:
        SMALL.to_torch(6, 1)
    finally:
        del sys.modules["torch"]
        if before:
            sys.modules["torch"] = before


def issued_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wl.train(wl.Network("tanh", 1, width=1024), table(), 100, lr=1e-7, dtype="float32")
    return caught[0].message


def ranking():
    nets = [wl.MLP("tanh", 1, width=width) for width in (8, 16)]
    return wl.tune(nets, table(), [recipe("sgd", lr=lr) for lr in (0.01, 1e3)], rtol=0.3)


OBJECTS = {
    "built-in activation": lambda: wl.activations.elu(0.5),
    "function of a built-in": lambda: wl.Activation("gelu").derivative,
    "custom activation": lambda: wl.Activation(np.arctan),
    "kinked activation": lambda: wl.Activation(np.abs, np.sign, kinks=[0]),
    "network": lambda: wl.Network(["relu", np.tanh], width=[6, 4], bias_std=0.2, centered=True),
    "network by layer": lambda: wl.Network("tanh", 1, weight_std=[1.5, 1], bias_std=[0.3, 0]),
    "mlp": lambda: wl.MLP([np.tanh, "silu"], width=7, norm="layer", init="he", dropout=[0.2, 0]),
    "recipe": lambda: recipe("sgd", momentum=0.8, nesterov=True, schedule=np.cos, warmup=2),
    "mixture": lambda: MIXTURE,
    "classes": lambda: wl.GaussianClasses(90, np.eye(3, 4), [2, [1, 2, 3, 4], np.eye(4) + 1]),
    "regression": lambda: wl.GaussianRegression(30, np.eye(3) + 1, [1, 0, 2], 0.1),
    "sphere": lambda: SPHERE,
    "data set": lambda: table(classes=3),
    "data set with named columns": lambda: wl.Dataset(flats()[["floor", "rent"]], list("ab") * 4),
    "data set with gaps": lambda: wl.Dataset.from_frame(flats(), missing="mean").standardized(),
    "data set from a file": lambda: flats_from_a_file().split(0.3).standardized(),
    "rescaled data set": lambda: table(outputs=2).standardized(common=True, targets=True),
    "curve": lambda: wl.forecast(NET, table(classes=3), 3),
    "trained curve": lambda: wl.train(wl.Network("erf", 1, width=5), table(), 3, lr=0.01),
    "curve by epoch": lambda: wl.forecast(SMALL, table(classes=2), recipe=recipe(), rtol=0.2),
    "grid of mixtures": lambda: wl.sweep([NET, SINE], MIXTURE, 2),
    "grid of data sets": lambda: wl.sweep([NET, SINE], table(), 2),
    "ranking": ranking,
    "cost": lambda: wl.Cost(1.5, {64: 3, np.inf: 1}, 45.0),
    "assessment": lambda: wl.assess(wl.forecast(NET, table(), 3), table(), trees=False),
    "learning curve": lambda: wl.learning_curve(NET, table(80, classes=2), [20, 40, 80, 160]),
    "width curve": lambda: wl.width_curve(NET, table(80), [4, 16, 64]),
    "posterior": lambda: wl.posterior(NET, table()),
    "posterior of an mlp": lambda: wl.posterior(SMALL, table(outputs=2), noise=[0.1, 0.2]),
    "spectrum": lambda: wl.spectrum(SINE, MIXTURE),
    "spectrum on the sphere": lambda: wl.spectrum(NET, SPHERE),
    "learning curve on the sphere": lambda: wl.learning_curve(NET, SPHERE, [50, 5000]),
    "spectrum on data": lambda: wl.spectrum(NET, table()),
    "coefficients": lambda: wl.coefficients(SINE),
    "kernels": lambda: wl.kernels(NET, table(3).X),
    "moments": lambda: wl.Activation("tanh").moments(),
    "scales": lambda: wl.Network("relu", 1, width=4).standard_scales(3, 0.1),
    "law": lambda: wl.MarchenkoPastur(2),
    "signal measure": lambda: wl.SignalMeasure(0.5, 3),
    "risk": lambda: two_layer.risk("second_layer", "relu", 0.5, [2, 3]),
    "simulated risk": lambda: two_layer.simulate("second_layer", "relu", 9, 3, 4),
    "unfitted estimator": lambda: estimators.NTKClassifier("erf", 2),
    "regressor": lambda: fitted("NTKRegressor", np.linspace(0.5, 2, 20), activation=np.arctan),
    "classifier": lambda: fitted("NTKClassifier", kernel="ck", time=2),
    "lanczos classifier": lambda: fitted("NTKClassifier", solver="lanczos"),
    "chosen regressor": lambda: fitted("NTKRegressorCV", **GRID),
    "chosen classifier": lambda: fitted("NTKClassifierCV", **GRID),
    "bad setting": lambda: raised(lambda: wl.Recipe("sgd", lr=-1, epochs=3)),
    "divergence": lambda: raised(lambda: wl.train(SMALL, table(), recipe=recipe("sgd", lr=1e3))),
    "memory error": lambda: raised(cramped),
    "missing package": lambda: raised(without_torch),
    "uncovered model": lambda: raised(lambda: two_layer.risk("vanishing", "relu", 0.5)),
    "issued warning": issued_warning,
}


def language_model(width):
    """A copy of it has a tied readout and a paired dropout."""
    from torch import nn

    model = nn.Sequential(
        nn.Embedding(5, width), nn.Dropout(0.1), nn.Linear(width, width), nn.Linear(width, 5)
    )
    model[3].weight = model[0].weight
    return model


def image_model(width):
    """A copy of it reorders the inputs after the flatten."""
    from torch import nn

    return nn.Sequential(nn.Conv1d(1, width, 2), nn.Tanh(), nn.Flatten(), nn.Linear(2 * width, 2))


def train(model, lr=1e-3):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr)
    for _ in range(3):
        optimizer.zero_grad()
        loss = (model(torch.linspace(-1, 1, 12).view(4, 1, 3)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        yield {"test_loss": loss}


def scheduled_recipe():
    import torch

    optimiser = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimiser, 1)
    return wl.Recipe.from_torch(
        optimiser, epochs=3, batch_size=16, scheduler=scheduler, scheduler_steps_per_epoch=1
    )


COPIES = {"width": 256, "copies": [8, 16], "rtol": 0.5}
# The names of those that need PyTorch start with this.
TORCH = "torch"
OBJECTS |= {
    "torch scores": lambda: wl.pytorch.forecast(image_model, train, **COPIES, check=2),
    "torch ranking": lambda: wl.pytorch.tune(
        image_model, train, grid={"lr": [1e-3, 1e20]}, **COPIES
    ),
    "torch plan": lambda: wl.pytorch.Plan(
        256, {8: 1, 16: 1}, 0.2, {8: 1.0, 16: 1.0, 256: 10.0}, ()
    ),
    "torch recipe with a scheduler": scheduled_recipe,
    "torch copy of a language model": lambda: wl.pytorch.narrow(language_model, 64, 8),
    "torch copy of an image model": lambda: wl.pytorch.narrow(image_model, 64, 8),
}


def public_names():
    """Every function and class, which a pickle refers to by its path."""
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (wl, wl.activations, wl.pytorch, two_layer, estimators)
        for name in module.__all__
        if callable(getattr(module, name))
    }
