"""`train` under a recipe, against PyTorch from the same weights and batches."""

import copy
import functools
import math

import numpy as np
import pytest
from oracles import assert_near, random_data

import widelimit as wl
from widelimit._backends import CPU
from widelimit._copies.narrowing import narrowed
from widelimit._training.recipe_runs import ORDER, RecipeTraining
from widelimit._training.task import checked_task

torch = pytest.importorskip("torch")
functional = torch.nn.functional
FACTORS = {
    "constant": lambda share: 1,
    "cosine": lambda share: (1 + math.cos(math.pi * share)) / 2,
    "linear": lambda share: 1 - share,
}
ADAM = {"lr": 0.01, "epochs": 4, "batch_size": 16}


def torch_loss(model, recipe, data, X, y):
    outputs, y = model(torch.tensor(X)), torch.tensor(y).reshape(len(y), -1)
    labels = y.argmax(1) if y.shape[1] > 1 else (y[:, 0] > 0).long()
    guesses = outputs.argmax(1) if outputs.shape[1] > 1 else (outputs[:, 0] > 0).long()
    if recipe.loss == "mse" or data.classes is None:
        loss = functional.mse_loss(outputs, y)
    elif outputs.shape[1] == 1:
        loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.double())
    else:
        loss = functional.cross_entropy(outputs, labels)
    return loss, (guesses != labels).double().mean()


def torch_curves(model, data, recipe, order, groups=None):
    own = ("momentum", "nesterov") if recipe.optimizer == "sgd" else ("betas", "eps")
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
    optimiser = kind[recipe.optimizer](
        groups or model.parameters(),
        **{name: getattr(recipe, name) for name in ("lr", "weight_decay", *own)},
    )
    size = recipe.batch_size or data.n
    total, factor = (
        recipe.epochs * math.ceil(data.n / size),
        FACTORS.get(recipe.schedule, recipe.schedule),
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda t: factor(t / total) * min(1, (t + 1) / max(recipe.warmup, 1))
    )
    scores = []
    for epoch in range(recipe.epochs + 1):
        for rows in np.split(order.permutation(data.n), range(size, data.n, size)) if epoch else ():
            optimiser.zero_grad()
            torch_loss(model.train(), recipe, data, data.X[rows], data.y[rows])[0].backward()
            optimiser.step()
            scheduler.step()
        parts = (data.X, data.y), (data.X_test, data.y_test)
        scores.append(
            [x.item() for part in parts for x in torch_loss(model.eval(), recipe, data, *part)]
        )
        rows = zip(data.X_test[:, None], data.y_test[:, None], strict=True)
        by_row = [torch_loss(model, recipe, data, *row)[0].item() for row in rows]
        scores[-1].append(np.std(by_row) / np.mean(by_row))
    names = "train_loss", "train_error", "test_loss", "test_error", "test_spread"
    return dict(zip(names, np.transpose(scores), strict=True))


def twin(runs, net):
    """A module for `net` with the first run's initial values."""
    task = runs.task
    model = net.to_torch(task.data.p, task.outputs).double()
    ours = runs.model([0], task.data, CPU).parameters
    for theirs, own in zip(model.parameters(), ours, strict=True):
        theirs.data = torch.tensor(own.values[0].T.copy()).reshape(theirs.shape)
    return model


def first_runs(net, data, recipe):
    return RecipeTraining(checked_task(net, data, recipe), 0, np.dtype(float), "cpu")


def assert_same_curves(net, data, recipe):
    curve, runs = wl.train(net, data, recipe=recipe, dtype="float64"), first_runs(net, data, recipe)
    expected = torch_curves(twin(runs, net), data, recipe, runs.generator(0, ORDER))
    for name, values in expected.items():
        if "error" not in name or data.classes is not None:
            np.testing.assert_allclose(getattr(curve, name), values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.1, "schedule": "cosine"},
        {"optimizer": "sgd", "momentum": 0.8, "nesterov": True, "warmup": 5},
        {},
        {"betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.05, "schedule": "linear"},
        {"optimizer": "adamw"},
        {
            "optimizer": "adamw",
            "weight_decay": 2,
            "schedule": functools.partial(pow, 0.3),
            "warmup": 3,
        },
        {"batch_size": None},
        {"batch_size": 1, "epochs": 1},
        {"loss": "mse"},
    ],
    ids=str,
)
def test_every_recipe(options, rng):
    net = wl.MLP("tanh", width=[70, 9])
    assert_same_curves(net, random_data(rng, n=50, classes=3), wl.Recipe(**ADAM | options))


@pytest.mark.parametrize(
    "options",
    [
        *({"activation": name} for name in wl.activations.__all__),
        {"activation": [wl.activations.leaky_relu(0.3), wl.activations.softplus(2)]},
        {"norm": "layer"},
        {"norm": "layer", "norm_after": True, "norm_eps": 0.1, "init": "he"},
        {"norm": "batch", "bias": [False, False, True]},
        {"norm": ["batch", None], "norm_after": True, "norm_momentum": 0.3, "init": "glorot"},
        {"bias": False, "init": "lecun"},
        {"init": (0.5, 0.1, 0.2)},
    ],
    ids=str,
)
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_every_network(options, optimizer, rng):
    net = wl.MLP(width=[21, 12], **options)
    assert_same_curves(net, random_data(rng, n=50, classes=4), wl.Recipe(optimizer, **ADAM))


@pytest.mark.parametrize(
    ("data", "outputs", "loss"),
    [
        ({"outputs": 1}, None, "auto"),
        ({"outputs": 3}, None, "auto"),
        ({"classes": 2}, None, "auto"),
        ({"classes": 2}, 1, "auto"),
        ({"classes": 2}, None, "mse"),
        ({"classes": 20, "n": 700, "m": 600, "p": 530}, None, "auto"),
    ],
    ids=str,
)
@pytest.mark.parametrize("batch_size", [16, 600])
def test_every_task(data, outputs, loss, batch_size, rng):
    recipe = wl.Recipe("sgd", lr=0.05, epochs=2, batch_size=batch_size, momentum=0.5, loss=loss)
    assert_same_curves(
        wl.MLP("gelu", 2, width=30, outputs=outputs), random_data(rng, **data), recipe
    )


def test_dropout_agrees_in_the_mean(rng):
    data, net = random_data(rng, n=48, classes=3), wl.MLP(width=[32, 32], dropout=[0.5, 0.2])
    recipe, runs = wl.Recipe(**ADAM), []
    for seed in range(100):
        torch.manual_seed(seed)
        runs.append(torch_curves(net.to_torch(data.p, 3).double(), data, recipe, rng)["train_loss"])
    mean, error = np.mean(runs, axis=0), np.std(runs, axis=0) / 10
    curve = wl.train(net, data, recipe=recipe, repeats=400)
    assert np.all(np.abs(curve.train_loss - mean) < 4 * np.hypot(error, curve.stderr["train_loss"]))
    without = wl.train(wl.MLP(width=[32, 32]), data, recipe=recipe, repeats=100)
    assert abs(without.train_loss[-1] - mean[-1]) > 12 * error[-1]  # so the test tells them apart


class Shifted(torch.nn.Module):
    """g(x) + (√r − 1)·g₀(x), with g₀ the initial output less the readout's bias."""

    def __init__(self, model, r):
        super().__init__()
        start = copy.deepcopy(model).requires_grad_(False)
        self.model, self.offset = model, lambda x: (r**0.5 - 1) * (start(x) - start[-1].bias)

    def forward(self, x):
        return self.model(x) + self.offset(x)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_a_narrow_copy_follows_the_table_of_factors(optimizer, rng):
    data, recipe = (
        random_data(rng, n=50, classes=3),
        wl.Recipe(optimizer, **ADAM, eps=1e-8, weight_decay=0.1),
    )
    runs = first_runs(wl.MLP(width=[400, 200], norm="layer"), data, recipe)
    runs = runs._replace(task=runs.task._replace(layers=narrowed(runs.task.layers, 100)))
    model, ratios = twin(runs, wl.MLP(width=[100, 80], norm="layer")), [1, 1 / 4, 2 / 5, 1]
    real = [(3 * fan_in) ** -0.5 for fan_in in (data.p, 400, 200)]
    found = [model[place].weight.std().item() for place in (0, 3, 6)]
    np.testing.assert_allclose(found, np.multiply(real, [1, 2, 5 / 2]), rtol=0.1)
    groups = []
    for name, parameter in model.named_parameters():
        layer = int(name.split(".")[0]) // 3
        r_in, r_out = ratios[layer] if parameter.ndim == 2 else 1, ratios[layer + 1]
        lr = recipe.lr / r_in * (r_out if optimizer == "sgd" else 1)
        decay = 0.1 * r_in / (1 if optimizer == "adamw" else r_out)
        groups.append({"params": [parameter], "lr": lr, "weight_decay": decay, "eps": 1e-8 / r_out})
    expected = torch_curves(Shifted(model, 2 / 5), data, recipe, runs.generator(0, ORDER), groups)
    found = runs.curves([0])
    for name, values in expected.items():
        assert_near(found[name][0], values, 1e-9)


@pytest.mark.parametrize("schedule", [lambda epoch: 0.9**epoch, lambda e: 1 if e < 3 else 0.1])
def test_a_schedule_of_the_epoch_is_refused(schedule):
    with pytest.raises(wl.InputError, match="share of steps"):
        wl.Recipe(lr=0.01, epochs=6, schedule=schedule)
    assert wl.Recipe(lr=0.01, epochs=6, schedule=lambda share: 0.9**share).epochs == 6
