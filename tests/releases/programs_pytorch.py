"""PyTorch modules and optimisers. Weights come from NumPy, since PyTorch's stream may change."""

import numpy as np
from programs import ITERATIVE, SINGLE, WITHIN_BARS, add_objects, program, table
from programs_estimates import ranked, with_many_test_rows
from programs_recipes import describe_mlp, describe_recipe, short_recipe

import widelimit as wl


def _with_fixed_weights(module, normal=False):
    """Drawn as nn.Linear draws its own, or else from a normal law."""
    import torch

    rng = np.random.RandomState(3)
    for layer in module.modules():
        for values in layer.parameters() if isinstance(layer, torch.nn.Linear) else ():
            size = values.shape
            drawn = 2 * rng.standard_normal(size) if normal else rng.uniform(-1, 1, size)
            values.data.copy_(torch.from_numpy(drawn / np.sqrt(layer.in_features)))
    return module


def _plain_module(width=16, outputs=3, normal=False):
    from torch import nn

    module = nn.Sequential(nn.Linear(6, width), nn.Tanh(), nn.Linear(width, outputs))
    return _with_fixed_weights(module, normal)


def _normed_module():
    from torch import nn

    first = nn.Flatten(), nn.Linear(6, 12), nn.LayerNorm(12, eps=0.01), nn.GELU(), nn.Dropout(0.2)
    second = nn.Linear(12, 8, bias=False), nn.LeakyReLU(0.1), nn.BatchNorm1d(8, momentum=0.2)
    return _with_fixed_weights(nn.Sequential(*first, *second, nn.Linear(8, 3)))


def _own_module():
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, self.readout = torch.nn.Linear(6, 10), torch.nn.Linear(10, 3)

        def forward(self, x):
            return self.readout(torch.relu(self.hidden(x)))

    return _with_fixed_weights(Model())


def _modules():
    return _plain_module(), _plain_module(64, normal=True), _normed_module(), _own_module()


@program(ITERATIVE, needs_torch=True)  # scales are measured on weights in float32
def mlp_from_torch():
    data, recipe = table(classes=3), short_recipe()
    return [
        [describe_mlp(wl.MLP.from_torch(m)), wl.train(m, data, recipe=recipe, dtype="float64")]
        for m in _modules()
    ]


@program(needs_torch=True)
def mlp_to_torch():
    import torch

    nets = (
        wl.MLP("relu", 2, width=8),
        wl.MLP(["gelu", "tanh"], width=[8, 5], norm=["layer", "batch"], dropout=0.1, bias=False),
    )
    found = []
    for net in nets:
        module = _with_fixed_weights(net.to_torch(6, 3).double()).eval()
        shapes = {name: list(values.shape) for name, values in module.named_parameters()}
        outputs = module(torch.tensor(table(4).X)).detach().numpy()
        found.append([[type(part).__name__ for part in module], shapes, outputs])
    return found


def _read_recipe(name="AdamW", others=None, **settings):
    import torch

    optimizer = getattr(torch.optim, name)(_plain_module().parameters(), **settings)
    return wl.Recipe.from_torch(optimizer, epochs=3, batch_size=16, **others or {})


@program(needs_torch=True)
def recipe_from_torch():
    found = (
        _read_recipe(),
        _read_recipe("Adam", lr=0.02, betas=(0.8, 0.9), eps=1e-6, weight_decay=0.1),
        _read_recipe("SGD", lr=0.1, momentum=0.9, nesterov=True),
        _read_recipe("SGD", {"schedule": "linear", "warmup": 3, "loss": "mse", "lr": 0.3}, lr=0.1),
    )
    return [[repr(recipe), describe_recipe(recipe)] for recipe in found]


@program(needs_torch=True, double={"dtype": "double"})
def kernel_of_a_module(dtype):
    X, Y = table(4, 3).X, table(4, 3).X_test
    modules = [getattr(module, dtype)().eval() for module in _modules()]
    modules[0][0].bias.requires_grad_(False)
    found = [wl.empirical_ntk(module, X, Y) for module in modules]
    return found, wl.empirical_ntk(modules[2], X, outputs="full"), str(found[0].dtype)


program(SINGLE, needs_torch=True, single={"dtype": "float"})(kernel_of_a_module)


@program(ITERATIVE, needs_torch=True)
def limit_of_a_module():
    module, data = _plain_module(64, 1, normal=True), table(12, 3)
    module[2].bias.data.zero_()  # a lone bias is read as one that was set, which kernels refuse
    return [
        wl.kernels(module, data.X_test),
        wl.posterior(module, data, noise=0.1).mean,
        wl.spectrum(module, data).eigenvalues,
    ]


@program(WITHIN_BARS, needs_torch=True)
def forecast_a_module():
    module, data = _plain_module(512), with_many_test_rows(classes=3)
    recipes = [_read_recipe(lr=lr) for lr in (1e-5, 1e-3)]
    return [
        wl.forecast(module, data, recipe=recipes[1]),
        ranked([each.to_dict() for each in wl.tune(module, data, recipes)]),
    ]


add_objects(
    {
        "mlp from a module": (lambda: wl.MLP.from_torch(_normed_module()), describe_mlp),
        "recipe from an optimiser": (_read_recipe, describe_recipe),
    },
    needs_torch=True,
)
