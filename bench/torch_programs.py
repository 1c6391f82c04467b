"""Six ordinary PyTorch programs, on which the method was developed. None knows of widelimit.

Each has a `build(width)`, a `width`, and a `train(model)` that yields scores after each epoch.
"""

import copy
import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from harness import data_file
from recipe_data import first_images, load
from torch import nn

PAPERS = "ba-erdogdu-suzuki-wu-zhang_two-layer.txt", "du-ling-qiu-liao_learning-dynamics.txt"


class Program(NamedTuple):
    build: Callable
    width: int
    train: Callable


@cache
def rows(name, n=3072):
    arrays = first_images(name, n) if name in ("fashion", "mnist") else load({"data": name})
    return [
        torch.tensor(a, dtype=torch.float32 if a.dtype.kind == "f" else torch.long) for a in arrays
    ]


@cache
def text(length):
    """Windows of the two papers' characters, with every tenth held out."""
    papers = [data_file("PAPERS", ".", name) for name in PAPERS]
    words = " ".join(" ".join(paper.read_text().split()) for paper in papers)
    codes = torch.tensor(
        np.frombuffer(words.encode("ascii", "ignore"), np.uint8).clip(32, 127) - 32
    ).long()
    windows = codes[: len(codes) // length * length].view(-1, length)
    test = torch.arange(len(windows)) % 10 == 9
    return windows[~test], windows[test]


def batches(n, size):
    return torch.randperm(n).split(size)


@torch.no_grad()
def classified(model, X, y):
    logits = torch.cat([model.eval()(part) for part in X.split(500)])
    model.train()
    return {
        "test_loss": F.cross_entropy(logits, y).item(),
        "test_error": (logits.argmax(1) != y).float().mean().item(),
    }


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def resnet(d):
    def block():
        return Residual(
            nn.BatchNorm1d(d), nn.Linear(d, d), nn.ReLU(), nn.Dropout(0.15), nn.Linear(d, d)
        )

    return nn.Sequential(
        nn.Linear(784, d), block(), block(), nn.BatchNorm1d(d), nn.ReLU(), nn.Linear(d, 10)
    )


def train_resnet(model, lr=3e-4):
    X, y, Z, labels = rows("fashion")
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=lr, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=6 * 24)
    for _ in range(6):
        for batch in batches(len(X), 128):
            optimizer.zero_grad()
            F.cross_entropy(model(X[batch]), y[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        yield classified(model, Z, labels)


class Gated(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.norm, self.up, self.down = (
            nn.RMSNorm(d),
            nn.Linear(d, 2 * d, bias=False),
            nn.Linear(d, d, bias=False),
        )

    def forward(self, x):
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


def gated(d):
    return nn.Sequential(nn.Linear(11, d), Gated(d), Gated(d), nn.RMSNorm(d), nn.Linear(d, 1))


def train_gated(model):
    """Huber's loss, clipping that is always active, and scores from an average of the weights."""
    X, y, Z, targets = rows("wine")
    optimizer = torch.optim.SGD(
        model.parameters(), lr=0.01, momentum=0.9, nesterov=True, weight_decay=1e-3
    )
    average = copy.deepcopy(model)
    for _ in range(8):
        for batch in batches(len(X), 64):
            optimizer.zero_grad()
            F.huber_loss(model(X[batch]), y[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            with torch.no_grad():
                for mean, now in zip(average.parameters(), model.parameters(), strict=True):
                    mean.lerp_(now, 0.1)
        with torch.no_grad():
            scores = {
                "train_loss": F.mse_loss(average(X), y).item(),
                "test_loss": F.mse_loss(average(Z), targets).item(),
            }
        yield scores


def embedded(d):
    return nn.Sequential(
        nn.Embedding(96, 12),
        nn.Flatten(),
        nn.Linear(7 * 12, d),
        nn.Mish(),
        nn.Linear(d, d),
        nn.Mish(),
        nn.Linear(d, 96),
    )


def train_embedded(model):
    windows, test = text(8)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=3e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for _ in range(4):
        for batch in batches(len(windows), 256):
            optimizer.zero_grad()
            F.cross_entropy(model(windows[batch, :-1]), windows[batch, -1]).backward()
            optimizer.step()
        schedule.step()
        yield classified(model, test[:, :-1], test[:, -1])


def autoencoder(d):
    return nn.Sequential(
        nn.Linear(784, d),
        nn.GELU(),
        nn.Linear(d, 16),
        nn.Linear(16, d),
        nn.GELU(),
        nn.Linear(d, 784),
    )


def train_autoencoder(model):
    X, _, Z, _ = rows("mnist")
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, fused=True)
    for _ in range(6):
        for batch in batches(len(X), 128):
            optimizer.zero_grad()
            F.mse_loss(model(X[batch]), X[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            loss = F.mse_loss(model(Z), Z).item()
        yield {"test_loss": loss}


def convolutional(d):
    def unit(channels, **options):
        return [nn.Conv2d(channels, d, bias=False, **options), nn.BatchNorm2d(d), nn.ReLU()]

    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *unit(1, kernel_size=8, stride=5),
        Residual(*unit(d, kernel_size=3, padding=1)),
        *unit(d, kernel_size=3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(d, 10),
    )


def train_convolutional(model):
    X, y, Z, labels = rows("fashion", 2048)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * 32)
    for _ in range(4):
        for batch in batches(len(X), 64):
            images = X[batch].view(-1, 28, 28)
            images = torch.where(torch.rand(len(batch), 1, 1) < 0.5, images.flip(2), images)
            optimizer.zero_grad()
            F.cross_entropy(model(images.flatten(1)), y[batch]).backward()
            optimizer.step()
            schedule.step()
        yield classified(model, Z, labels)


class Transformer(nn.Module):
    """Heads of 16 units, and a readout that is tied to the embedding."""

    def __init__(self, d, heads=None):
        super().__init__()
        self.tokens, self.places = nn.Embedding(96, d), nn.Parameter(0.02 * torch.randn(16, d))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                d, heads or d // 16, 2 * d, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.norm, self.head = nn.LayerNorm(d), nn.Linear(d, 96, bias=False)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        x, mask = (
            self.tokens(tokens) + self.places,
            nn.Transformer.generate_square_subsequent_mask(16),
        )
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(self.norm(x))


def train_transformer(model, lr=5e-4):
    windows, test = text(17)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=lr, betas=(0.9, 0.95), weight_decay=0.1, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min((t + 1) / 20, (1 + math.cos(math.pi * t / 200)) / 2)
    )

    def loss(chosen):
        return F.cross_entropy(model(chosen[:, :-1]).flatten(0, 1), chosen[:, 1:].flatten())

    for part in torch.randperm(len(windows))[: 200 * 16].view(4, 50, 16):
        for batch in part:
            optimizer.zero_grad()
            loss(windows[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            score = loss(test[::6]).item()
        yield {"test_loss": score}


PROGRAMS = {
    "resnet": Program(resnet, 1024, train_resnet),
    "gated": Program(gated, 1024, train_gated),
    "embedded": Program(embedded, 2048, train_embedded),
    "autoencoder": Program(autoencoder, 4096, train_autoencoder),
    "convolutional": Program(convolutional, 512, train_convolutional),
    "transformer": Program(Transformer, 512, train_transformer),
}
