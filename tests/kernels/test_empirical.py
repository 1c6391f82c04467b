"""A finite network's own kernel, against PyTorch's Jacobians and against the infinite width."""

import copy

import numpy as np
import pytest
from oracles import assert_near

import widelimit as wl

torch = pytest.importorskip("torch")
nn = torch.nn


def by_jacobians(module, X, Y):
    trained = [each for each in module.parameters() if each.requires_grad]

    def jacobian(rows):
        outputs = module(torch.tensor(rows)).reshape(len(rows), -1)
        grads = (torch.autograd.grad(f, trained, retain_graph=True) for f in outputs.ravel())
        flat = torch.stack([torch.cat([part.ravel() for part in each]) for each in grads])
        return flat.reshape(*outputs.shape, -1).numpy()

    return np.einsum("icp,jdp->icjd", jacobian(X), jacobian(Y))


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 9), nn.Linear(9, 1)

    def forward(self, x):
        hidden = torch.relu(self.first(x.view(x.size(0), -1)))
        return self.last(nn.functional.dropout(hidden, 0.5, self.training)).squeeze(-1)


def frozen_start():
    module = wl.MLP("tanh", width=[7, 5], norm="layer").to_torch(6, 2)
    module[0].requires_grad_(False)
    module[1].bias.requires_grad_(False)
    module[3].weight.requires_grad_(False)
    return module


MODULES = {
    "plain": lambda: wl.MLP(["relu", "gelu", "silu"], width=[9, 8, 7]).to_torch(6, 3),
    "no biases": lambda: wl.MLP("elu", 2, width=9, bias=[False, True, False]).to_torch(6, 2),
    "layer norms": lambda: wl.MLP(width=[9, 8], norm="layer", norm_after=[False, True]).to_torch(
        6, 3
    ),
    "batch norm": lambda: wl.MLP("sin", 2, width=9, norm="batch", dropout=0.3).to_torch(6, 2),
    "any order": lambda: nn.Sequential(
        nn.LayerNorm(6, bias=False),
        nn.Linear(6, 5),
        nn.Tanh(),
        nn.LeakyReLU(0.2),
        nn.LayerNorm(5, elementwise_affine=False),
        nn.Linear(5, 2),
        nn.Sigmoid(),
    ),
    "linear": lambda: nn.Linear(6, 2),
    "functional": Functional,
    "frozen": frozen_start,
}


def moved(name):
    """As training would leave it, with no gain at 1 and no moving average at its start."""
    torch.manual_seed(0)
    module = MODULES[name]().double()
    module(torch.randn(20, 6, dtype=torch.float64))
    with torch.no_grad():
        for each in module.parameters():
            each.add_(0.3 * torch.randn_like(each))
    return module.eval()


@pytest.mark.parametrize("rows_at_once", [3, 100])
@pytest.mark.parametrize("name", MODULES)
def test_equals_autograd(name, rows_at_once, monkeypatch, rng):
    monkeypatch.setattr("widelimit._training.tangent.MOST_ROWS", rows_at_once)
    module, X, Y = moved(name), rng.standard_normal((7, 6)), rng.standard_normal((4, 6))
    before, given = copy.deepcopy(module.state_dict()), X.copy()
    for other in None, Y:
        full = by_jacobians(module, X, X if other is None else Y)
        assert_near(wl.empirical_ntk(module, X, other, outputs="full"), full, 1e-12)
        mean = np.einsum("icjc->ij", full) / full.shape[1]
        assert_near(wl.empirical_ntk(module, X, other), mean, 1e-12)
    assert all(torch.equal(value, module.state_dict()[key]) for key, value in before.items())
    assert np.array_equal(X, given)


def test_a_module_computes_in_its_own_type_and_flattens_images():
    module, images = moved("functional"), torch.randn(5, 2, 3)
    expected = wl.empirical_ntk(module, images.reshape(5, 6))
    found = wl.empirical_ntk(module.float(), images)
    assert (found.dtype, expected.dtype) == (np.float32, np.float64)
    assert_near(found, expected, 1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda width: wl.Network(
            "erf", 2, width=width, weight_std=[1.5, 0.7, 2], bias_std=[0.5, 0, 1]
        ),
        lambda width: wl.Network("relu", 2, width=width, centered=True),
        lambda width: wl.MLP("relu", 2, width=width),
        lambda width: wl.MLP("tanh", 2, width=width, init="glorot", bias=[True, False, True]),
    ],
)
def test_it_tends_to_the_infinite_width(build, rng):
    X, errors = rng.standard_normal((6, 50)), []
    for width in 64, 1024:
        draws = np.array([wl.empirical_ntk(build(width), X, seed=seed) for seed in range(12)])
        limit = wl.ntk(build(width), X)
        errors.append(np.sqrt(np.square(draws - limit).mean()) / limit.max())
    assert errors[1] < 0.5 * errors[0]
    assert_near(draws.mean(axis=0), limit, 0.04)


def test_a_description_has_k_outputs_and_a_seed(rng):
    net, X = wl.MLP(width=[8], norm="layer", dropout=0.5), rng.standard_normal((5, 3))
    full = wl.empirical_ntk(net, X, outputs="full", k=4, seed=1)
    assert_near(wl.empirical_ntk(net, X, k=4, seed=1), np.einsum("icjc->ij", full) / 4, 1e-12)
    assert not np.allclose(wl.empirical_ntk(net, X, outputs="full", k=4), full)


def test_the_kernels_of_a_module_are_those_of_its_description(rng):
    net, X = wl.MLP("gelu", 2, width=200, init="he"), rng.standard_normal((5, 30))
    assert_near(wl.ntk(net.to_torch(30, 2), X), wl.ntk(net, X), 1e-12)


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (lambda: wl.Network("relu", 1), {}, "give it a width"),
        (lambda: moved("plain"), {"k": 2}, "has 3 outputs"),
        (lambda: moved("plain"), {"seed": 1}, "has its weights"),
        (lambda: moved("plain").half(), {}, "float16"),
        (lambda: moved("batch norm").train(), {}, r"\.eval\(\)"),
        (lambda: moved("functional").train(), {}, r"\.eval\(\)"),
        (lambda: nn.Linear(5, 1), {}, "takes 5 features"),
        (lambda: nn.Sequential(nn.Linear(6, 4), nn.Linear(5, 1)), {}, "does not take 4"),
        (lambda: nn.Sequential(nn.Linear(6, 4), nn.Softmax(1)), {}, "Softmax"),
        (lambda: wl.Network("linear", 9, width=4, weight_std=1e30), {}, "overflows"),
    ],
)
def test_refusals(net, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.empirical_ntk(net(), np.ones((2, 6)), **options)
