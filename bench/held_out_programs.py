"""Ten programs that were written after the method's last change, and have had no bearing on it."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from further_programs import Together, classify, diamonds_with_categories, epochs, mlp
from torch import nn
from torch_programs import Program, Residual, classified, rows


class PriceNet(nn.Module):
    """Embeddings of the categories and a batch norm of the numbers, before residual blocks."""

    def __init__(self, d):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(count, count // 2 + 1) for count in (5, 7, 8))
        self.numbers = nn.BatchNorm1d(6)
        blocks = (
            Residual(nn.Linear(d, d), nn.BatchNorm1d(d), nn.SiLU(), nn.Dropout(0.05))
            for _ in range(2)
        )
        self.body = nn.Sequential(nn.Linear(6 + 12, d), nn.SiLU(), *blocks, nn.Linear(d, 1))

    def forward(self, numbers, categories):
        parts = [table(column) for table, column in zip(self.tables, categories.T, strict=True)]
        return self.body(torch.cat([*parts, self.numbers(numbers)], 1))


def train_prices(model):
    X, C, y, Z, D, t = diamonds_with_categories()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=1e-5)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, 4 * math.ceil(len(X) / 128))
    yield from epochs(
        model, optimizer, 4, len(X), 128,
        lambda b: F.smooth_l1_loss(model(X[b], C[b]), y[b]),
        lambda: {"test_loss": F.l1_loss(model(Z, D), t)},
        schedule,
    )  # fmt: skip


class Siamese(nn.Module):
    """One encoder for two digits, and a head on their codes' product and difference."""

    def __init__(self, d):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, d), nn.ReLU(), nn.Linear(d, d), nn.Tanh())
        self.head = nn.Sequential(nn.Linear(2 * d, d), nn.ReLU(), nn.Linear(d, 1))

    def forward(self, left, right):
        a, b = self.encoder(left), self.encoder(right)
        return self.head(torch.cat([a * b, (a - b).abs()], 1)).squeeze(1)


def train_siamese(model):
    X, y, Z, labels = rows("mnist")

    def loss(images, digits):
        same = (digits % 2 == digits.roll(1) % 2).float()
        return F.binary_cross_entropy_with_logits(model(images, images.roll(1, 0)), same)

    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True)
    yield from epochs(
        model, optimizer, 4, len(X), 96,
        lambda b: loss(X[b], y[b]),
        lambda: {"test_loss": loss(Z, labels)},
    )  # fmt: skip


class ClassAndPicture(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(784, d), nn.LayerNorm(d), nn.ReLU())
        self.digit = nn.Sequential(nn.Linear(d, d // 2), nn.ReLU(), nn.Linear(d // 2, 10))
        self.picture = nn.Sequential(nn.Linear(d, d), nn.ReLU(), nn.Linear(d, 49))

    def forward(self, x):
        shared = self.trunk(x)
        return self.digit(shared), self.picture(shared)


def train_class_and_picture(model):
    X, y, Z, labels = rows("mnist")

    def loss(images, digits):
        logits, small = model(images)
        wanted = F.avg_pool2d(images.view(-1, 28, 28), 4).flatten(1)
        return F.cross_entropy(logits, digits) + 0.5 * F.mse_loss(small, wanted)

    optimizer = torch.optim.RAdam(model.parameters(), lr=5e-4)
    yield from epochs(
        model, optimizer, 4, len(X), 128,
        lambda b: loss(X[b], y[b]),
        lambda: {"test_loss": loss(Z, labels)},
    )  # fmt: skip


def tagger(d):
    layers = nn.Linear(784, d), nn.BatchNorm1d(d), nn.LeakyReLU(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(d, d), nn.LeakyReLU(), nn.Linear(d, 5), nn.Sigmoid())


def train_tagger(model):
    """Whether a garment is a top, is a shoe, has long sleeves, covers the legs and is open."""
    X, y, Z, labels = rows("fashion")
    sets = (0, 2, 4, 6), (5, 7, 9), (2, 4, 6), (1, 3), (4, 5, 8)
    tags = torch.tensor([[float(kind in each) for each in sets] for kind in range(10)])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    yield from epochs(
        model, optimizer, 5, len(X), 128,
        lambda b: F.binary_cross_entropy(model(X[b]), tags[y[b]]),
        lambda: {"test_loss": F.binary_cross_entropy(model(Z), tags[labels])},
    )  # fmt: skip


class RowReader(nn.Module):
    """A GRU that reads an image in seven strips."""

    def __init__(self, d):
        super().__init__()
        self.gru, self.head = nn.GRU(112, d, batch_first=True), nn.Linear(d, 10)

    def forward(self, x):
        return self.head(self.gru(x.view(-1, 7, 112))[1][-1])


def train_reader(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4, fused=True)
    return classify(model, optimizer, 3, rows("fashion"), size=96)


class Siren(nn.Module):
    def __init__(self, d, frequency=20):
        super().__init__()
        self.frequency = frequency
        self.layers = nn.ModuleList([nn.Linear(3, d), nn.Linear(d, d), nn.Linear(d, 1)])
        nn.init.uniform_(self.layers[0].weight, -1 / 3, 1 / 3)
        for layer in self.layers[1:]:
            bound = math.sqrt(6 / d) / frequency
            nn.init.uniform_(layer.weight, -bound, bound)

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = torch.sin(self.frequency * layer(x))
        return self.layers[-1](x)


def train_distance_field(model):
    """The signed distance to a rippled torus, from new random points at every step."""

    def loss(points):
        x, y, z = points.T
        distance = torch.hypot(torch.hypot(x, y) - 0.6, z) - 0.25
        ripples = 0.05 * torch.sin(9 * x) * torch.sin(9 * y)
        return F.l1_loss(model(points)[:, 0], distance + ripples)

    grid = torch.cartesian_prod(*[torch.linspace(-0.95, 0.95, 13)] * 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-5)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.985)
    yield from epochs(
        model, optimizer, 5, 25 * 256, 256,
        lambda b: loss(2 * torch.rand(len(b), 3) - 1),
        lambda: {"test_loss": loss(grid)},
        schedule,
    )  # fmt: skip


def _convolutions():
    layers = nn.Conv2d(1, 12, 5, stride=3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(nn.Unflatten(1, (1, 28, 28)), *layers)


@cache
def pretrained_convolutions():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(_convolutions(), nn.Linear(192, 10))
        list(classify(model, torch.optim.Adam(model.parameters(), 3e-3), 2, rows("fashion")))
    return model[0].state_dict()


def on_convolutions(d):
    backbone = _convolutions().requires_grad_(False)
    backbone.load_state_dict(pretrained_convolutions())
    return nn.Sequential(backbone, nn.LayerNorm(192), *mlp(192, d, 10, nn.GELU))


def train_new_head(model):
    optimizer = torch.optim.SGD(model[1:].parameters(), lr=0.02, momentum=0.9, nesterov=True)
    return classify(model, optimizer, 5, rows("mnist"))


def normed(d):
    hidden = nn.Linear(d, d), nn.LayerNorm(d), nn.GELU()
    return nn.Sequential(nn.Linear(784, d), nn.GELU(), *hidden, nn.Linear(d, 10))


def train_soft_mixup(model):
    """Mixup with a share for each row, and mixed one-hot targets."""
    X, y, Z, labels = rows("mnist")

    def loss_of(batch):
        shares = torch.distributions.Beta(0.8, 0.8).sample((len(batch), 1))
        images, targets = X[batch], F.one_hot(y[batch], 10).float()
        mixed = (torch.lerp(each.flip(0), each, shares) for each in (images, targets))
        return F.cross_entropy(model(next(mixed)), next(mixed))

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 72)
    yield from epochs(
        model, optimizer, 6, len(X), 128, loss_of, lambda: classified(model, Z, labels), schedule
    )


class Muon(torch.optim.Optimizer):
    """Momentum, made nearly orthogonal by Newton and Schulz's iteration in float32."""

    def __init__(self, matrices, lr):
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for matrix in group["params"]:
                mean = self.state[matrix].setdefault("mean", torch.zeros_like(matrix))
                mean.lerp_(matrix.grad, 0.1)
                step = mean / (mean.norm() + 1e-12)
                for _ in range(4):
                    gram = step @ step.T
                    step = 3.4445 * step + (2.0315 * gram @ gram - 4.775 * gram) @ step
                matrix.sub_(step, alpha=group["lr"])


def train_own_muon(model):
    hidden = model[2].weight
    others = [each for each in model.parameters() if each is not hidden]
    optimizer = Together(Muon([hidden], lr=0.02), torch.optim.Adam(others, lr=2e-4))
    return classify(model, optimizer, 3, rows("fashion"), size=256)


class AdaBelief(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["steps"] += 1
            rate = group["lr"] * (1 - 0.99 ** group["steps"]) ** 0.5 / (1 - 0.9 ** group["steps"])
            for parameter in group["params"]:
                if not (state := self.state[parameter]):
                    state.update(mean=0 * parameter, variance=0 * parameter)
                state["mean"].lerp_(parameter.grad, 0.1)
                state["variance"].lerp_((parameter.grad - state["mean"]).square(), 0.01)
                parameter.addcdiv_(state["mean"], state["variance"].sqrt() + 1e-8, value=-rate)


def train_adabelief(model):
    X, y, Z, t = rows("wine")
    yield from epochs(
        model, AdaBelief(model.parameters(), 5e-5), 6, len(X), 64,
        lambda b: F.mse_loss(model(X[b]), y[b]),
        lambda: {"test_loss": F.mse_loss(model(Z), t)},
    )  # fmt: skip


PROGRAMS = {
    "price-resnet": Program(PriceNet, 1024, train_prices),
    "siamese": Program(Siamese, 1280, train_siamese),
    "class-and-picture": Program(ClassAndPicture, 1536, train_class_and_picture),
    "tagger": Program(tagger, 2048, train_tagger),
    "gru-on-strips": Program(RowReader, 1024, train_reader),
    "siren-field": Program(Siren, 1536, train_distance_field),
    "frozen-convolutions": Program(on_convolutions, 2048, train_new_head),
    "soft-mixup": Program(normed, 1536, train_soft_mixup),
    "own-muon": Program(lambda d: mlp(784, d, 10, nn.SiLU), 1024, train_own_muon),
    "adabelief": Program(lambda d: mlp(11, d, 1, nn.ELU), 2048, train_adabelief),
}
