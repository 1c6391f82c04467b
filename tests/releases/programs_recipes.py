"""Ordinary networks, recipes, and real training under them, which a seed settles exactly."""

import numpy as np
from programs import SINGLE, add_objects, axes, program, table

import widelimit as wl

MLP_FIELDS = "depth width init norm dropout bias norm_after norm_eps norm_momentum inputs outputs"
RECIPE_FIELDS = (
    "optimizer lr epochs batch_size momentum nesterov betas eps weight_decay warmup loss"
)


def describe_mlp(net):
    found = {name: getattr(net, name) for name in MLP_FIELDS.split()}
    return found | {"activation": [each.name for each in net.activation]}


def describe_recipe(recipe):
    found = {name: getattr(recipe, name) for name in RECIPE_FIELDS.split()}
    schedule = recipe.schedule
    return found | {"schedule": schedule(0.25) if callable(schedule) else schedule}


def short_recipe(optimizer="adam", **options):
    return wl.Recipe(optimizer, **{"lr": 0.01, "epochs": 3, "batch_size": 16} | options)


NETWORKS = {
    "default": {"depth": 2, "width": 8},
    "he": {"width": [10, 6], "init": "he", "dropout": [0.2, 0]},
    "by_layer": {
        "activation": ["tanh", "silu"],
        "width": 7,
        "init": ["lecun", "glorot", (0.5, 0.1, [0.3, 0, -0.3])],
        "bias": [False, True, True],
    },
    "layer_norm": {"activation": "elu", "width": [8], "norm": "layer", "norm_eps": 0.01},
    "batch_norm": {"width": [8, 8], "norm": ["batch", None], "norm_momentum": 0.3},
    "norm_after": {"activation": "gelu", "width": [8], "norm": "layer", "norm_after": True},
    "sized": {"activation": np.arctan, "width": [5], "init": (1.2, 0.3), "inputs": 6, "outputs": 3},
}


@program(**NETWORKS)
def train_mlp(**options):
    net = wl.MLP(**options)
    curve = wl.train(net, table(classes=3), recipe=short_recipe(), dtype="float64", seed=2)
    return repr(net), describe_mlp(net), curve


SETTINGS = {
    "full_batch": {"batch_size": None},
    "adam": {"betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.05, "schedule": "linear"},
    "adamw": {"optimizer": "adamw", "weight_decay": 0.5, "warmup": 4, "loss": "mse"},
    "sgd": {"optimizer": "sgd", "lr": 0.2, "weight_decay": 0.01, "loss": "cross_entropy"},
    "nesterov": {"optimizer": "sgd", "momentum": 0.8, "nesterov": True, "schedule": "cosine"},
    "own_schedule": {"schedule": lambda share: 0.1**share, "batch_size": 7},
}


@program(**SETTINGS)
def train_with_settings(**options):
    net, recipe = wl.MLP("tanh", 2, width=8), short_recipe(**options)
    return describe_recipe(recipe), wl.train(net, table(classes=3), recipe=recipe, dtype="float64")


@program(double={"dtype": "float64"})
def train_on_each_task(**options):
    net, recipe = wl.MLP("tanh", 1, width=8), short_recipe("sgd", lr=0.1)
    unlabelled = wl.Dataset(table().X, table().y)
    pairs = [
        *((net, data) for data in (table(), table(outputs=2), table(classes=2), unlabelled)),
        (net, wl.GaussianMixture(20, 6, 2)),
        (wl.MLP("tanh", 1, width=8, outputs=1), table(classes=2)),  # one logit for two classes
        (wl.Network("erf", 2, width=8, bias_std=0.3), table(classes=3)),
    ]
    return [wl.train(*pair, recipe=recipe, **options) for pair in pairs]


program(SINGLE, single={})(train_on_each_task)


def _trained_curve():
    net, data = wl.MLP("tanh", 1, width=8), table(classes=3)
    return wl.train(net, data, recipe=short_recipe(), repeats=3, dtype="float64", backend="cpu")


def curve_and_views(curve):
    names = "epochs", "best_epoch", "loss", "train_error", "error_bar", "test_spread"
    return [
        [repr(curve), curve, {name: getattr(curve, name) for name in names}, curve.to_frame()],
        [curve.plot(axes()), curve.plot(axes(), metric="error")],
    ]


@program()
def views_by_epoch():
    return curve_and_views(_trained_curve())


def _use_mlp(net):
    trained = wl.train(net, table(classes=3), recipe=short_recipe(), dtype="float64")
    return repr(net), describe_mlp(net), trained


def _use_recipe(recipe):
    trained = wl.train(wl.MLP(width=[5]), table(), recipe=recipe, dtype="float64")
    return describe_recipe(recipe), trained


add_objects(
    {
        "mlp by layer": (lambda: wl.MLP(**NETWORKS["by_layer"], norm="batch"), _use_mlp),
        "recipe with momentum": (lambda: short_recipe(**SETTINGS["nesterov"]), _use_recipe),
        "recipe with a function": (lambda: short_recipe(schedule=np.cos, warmup=2), _use_recipe),
        "curve by epoch": (_trained_curve, curve_and_views),
    }
)
