"""Ten further programs, which set the error bars' allowances, and two of Hugging Face's models."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn
from torch_programs import Program, batches, classified, rows, text


def epochs(model, optimizer, count, n, size, loss_of, score, schedule=None):
    for _ in range(count):
        model.train()
        for batch in batches(n, size):
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
            if schedule:
                schedule.step()
        model.eval()
        with torch.no_grad():
            scores = score()
        yield scores


def classify(model, optimizer, count, data, size=128, schedule=None):
    X, y, Z, labels = data

    def loss_of(batch):
        return F.cross_entropy(model(X[batch]), y[batch])

    return epochs(
        model,
        optimizer,
        count,
        len(X),
        size,
        loss_of,
        lambda: classified(model, Z, labels),
        schedule,
    )


def mlp(inputs, d, outputs, activation=nn.ReLU):
    return nn.Sequential(
        nn.Linear(inputs, d), activation(), nn.Linear(d, d), activation(), nn.Linear(d, outputs)
    )


@cache
def diamonds_with_categories():
    """Six numbers, and the cut, the colour and the clarity as indices."""
    X, y, Z, t = rows("diamonds")

    def parts(table):
        blocks = table[:, 6:].split([5, 7, 8], dim=1)
        return table[:, :6], torch.stack([block.argmax(1) for block in blocks], 1)

    return *parts(X[::8]), y[::8], *parts(Z[::5]), t[::5]


class TabularResNet(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(count, 4) for count in (5, 7, 8))
        self.first = nn.Linear(6 + 12, d)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(d),
                nn.Linear(d, 2 * d),
                nn.ReLU(),
                nn.Dropout(0.1),
                nn.Linear(2 * d, d),
            )
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(d), nn.ReLU(), nn.Linear(d, 1))

    def forward(self, numbers, categories):
        embedded = [table(categories[:, i]) for i, table in enumerate(self.embeddings)]
        x = self.first(torch.cat([numbers, *embedded], 1))
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


def train_tabular(model):
    X, C, y, Z, D, t = diamonds_with_categories()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * math.ceil(len(X) / 128))
    yield from epochs(
        model, optimizer, 4, len(X), 128,
        lambda b: F.mse_loss(model(X[b], C[b]), y[b]),
        lambda: {"test_loss": F.mse_loss(model(Z, D), t)},
        schedule,
    )  # fmt: skip


class TwoInputs(nn.Module):
    """An image's upper half goes through a tower, and joins the row sums of its lower half."""

    def __init__(self, d):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(392, d), nn.GELU(), nn.Linear(d, d), nn.GELU())
        self.joined = nn.Sequential(nn.Linear(14 + d, d), nn.GELU(), nn.Linear(d, 10))

    def forward(self, upper, lower):
        return self.joined(torch.cat([lower, self.tower(upper)], 1))


def train_two_inputs(model):
    X, y, Z, labels = rows("fashion")

    def logits(images):
        return model(images[:, :392], images[:, 392:].view(-1, 14, 28).mean(2))

    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4, fused=True)
    yield from epochs(
        model, optimizer, 5, len(X), 128,
        lambda b: F.cross_entropy(logits(X[b]), y[b]),
        lambda: {"test_loss": F.cross_entropy(logits(Z), labels)},
    )  # fmt: skip


class SeveralHeads(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(784, d), nn.SiLU(), nn.Linear(d, d), nn.SiLU())
        self.kind, self.brightness = nn.Linear(d, 10), nn.Linear(d, 1)

    def forward(self, x):
        features = self.trunk(x)
        return {"kind": self.kind(features), "brightness": self.brightness(features)[:, 0]}


def train_heads(model):
    X, y, Z, labels = rows("fashion")

    def loss(images, kinds):
        out = model(images)
        return F.cross_entropy(out["kind"], kinds) + F.l1_loss(out["brightness"], images.mean(1))

    optimizer = torch.optim.NAdam(model.parameters(), lr=2e-4)
    yield from epochs(
        model, optimizer, 4, len(X), 128,
        lambda b: loss(X[b], y[b]),
        lambda: {"test_loss": loss(Z, labels)},
    )  # fmt: skip


def train_multi_label(model):
    """Whether a digit is even, is above 4, is prime and has a loop."""
    X, y, Z, labels = rows("mnist")
    sets = (0, 2, 4, 6, 8), (5, 6, 7, 8, 9), (2, 3, 5, 7), (0, 6, 8, 9)
    tags = torch.tensor([[float(digit in each) for each in sets] for digit in range(10)])
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1, 1, 1.5, 1.5]))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    yield from epochs(
        model, optimizer, 5, len(X), 128,
        lambda b: loss(model(X[b]), tags[y[b]]),
        lambda: {"test_loss": loss(model(Z), tags[labels])},
    )  # fmt: skip


class Recurrent(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.tokens, self.gru = nn.Embedding(96, 32), nn.GRU(32, d, batch_first=True)
        self.head = nn.Linear(d, 96)

    def forward(self, tokens):
        return self.head(self.gru(self.tokens(tokens))[0])


def _language_model(model, logits, optimizer, steps):
    windows, test = text(17)

    def loss(chosen):
        return F.cross_entropy(logits(chosen[:, :-1]).flatten(0, 1), chosen[:, 1:].flatten())

    for part in torch.randperm(len(windows))[: 4 * steps * 16].view(4, steps, 16):
        model.train()
        for batch in part:
            optimizer.zero_grad()
            loss(windows[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        model.eval()
        with torch.no_grad():
            score = loss(test[::6])
        yield {"test_loss": score}


def train_recurrent(model):
    return _language_model(model, model, torch.optim.Adam(model.parameters(), 1e-3, fused=True), 25)


class Sine(nn.Module):
    def __init__(self, inputs, outputs, first=False):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        bound = 1 / inputs if first else math.sqrt(6 / inputs) / 30
        nn.init.uniform_(self.linear.weight, -bound, bound)

    def forward(self, x):
        return torch.sin(30 * self.linear(x))


def siren(d):
    last = nn.Linear(d, 1)
    nn.init.uniform_(last.weight, -math.sqrt(6 / d) / 30, math.sqrt(6 / d) / 30)
    return nn.Sequential(Sine(2, d, first=True), Sine(d, d), Sine(d, d), last)


def train_siren(model):
    """Fit a picture of four garments, with every fifth pixel held out."""
    tiles = rows("fashion")[0][:4].view(2, 2, 28, 28)
    pixels = tiles.permute(0, 2, 1, 3).reshape(-1, 1) / 2
    places = torch.cartesian_prod(*[torch.linspace(-1, 1, 56)] * 2)
    test = torch.arange(len(pixels)) % 5 == 4
    X, y, optimizer = places[~test], pixels[~test], torch.optim.Adam(model.parameters(), 2e-5)
    yield from epochs(
        model, optimizer, 8, len(X), 256,
        lambda b: F.mse_loss(model(X[b]), y[b]),
        lambda: {"test_loss": F.mse_loss(model(places[test]), pixels[test])},
    )  # fmt: skip


@cache
def pretrained_weights():
    """Of a small network, trained on MNIST."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = mlp(784, 128, 10)
        list(classify(model, torch.optim.Adam(model.parameters()), 2, rows("mnist")))
    return model[:4].state_dict()


def on_a_backbone(d):
    backbone = mlp(784, 128, 10)[:4]
    backbone.load_state_dict(pretrained_weights())
    return nn.Sequential(backbone.requires_grad_(False), *mlp(128, d, 10))


def train_head(model):
    optimizer = torch.optim.Adam(
        [p for p in model.parameters() if p.requires_grad], 3e-4, fused=True
    )
    return classify(model, optimizer, 5, rows("fashion"))


def train_mixup(model):
    X, y, Z, labels = rows("fashion")
    shares = torch.distributions.Beta(0.4, 0.4)

    def loss_of(batch):
        share, other = shares.sample(), batch[torch.randperm(len(batch))]
        logits = model(share * X[batch] + (1 - share) * X[other])
        losses = (F.cross_entropy(logits, y[each]) for each in (batch, other))
        return share * next(losses) + (1 - share) * next(losses)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=1e-4)
    yield from epochs(
        model, optimizer, 5, len(X), 128, loss_of, lambda: classified(model, Z, labels)
    )


class Together:
    """Steps several optimisers as one."""

    def __init__(self, *optimizers):
        self.optimizers = optimizers

    def zero_grad(self):
        for each in self.optimizers:
            each.zero_grad()

    def step(self):
        for each in self.optimizers:
            each.step()


def train_muon(model):
    hidden = model[2].weight
    others = [each for each in model.parameters() if each is not hidden]
    optimizer = Together(torch.optim.Muon([hidden], lr=0.01), torch.optim.AdamW(others, lr=3e-4))
    return classify(model, optimizer, 3, rows("mnist", 2048), size=256)


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr, decay):
        super().__init__(parameters, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                mean = self.state[parameter].setdefault("mean", torch.zeros_like(parameter))
                parameter.mul_(1 - group["lr"] * group["decay"])
                parameter.sub_(mean.lerp(parameter.grad, 0.1).sign_(), alpha=group["lr"])
                mean.lerp_(parameter.grad, 0.01)


def train_lion(model):
    return classify(model, Lion(model.parameters(), 3e-5, 0.5), 4, rows("fashion"))


def llama(d):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": d, "intermediate_size": 2 * d, "num_attention_heads": d // 16}
    return LlamaForCausalLM(LlamaConfig(vocab_size=96, num_hidden_layers=2, **sizes))


def gpt2(d):
    from transformers import GPT2Config, GPT2LMHeadModel

    tokens = {"vocab_size": 96, "bos_token_id": 0, "eos_token_id": 0}
    return GPT2LMHeadModel(
        GPT2Config(n_positions=16, n_embd=d, n_layer=2, n_head=d // 16, **tokens)
    )


def train_hugging_face(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    return _language_model(
        model, lambda tokens: model(tokens, use_cache=False).logits, optimizer, 25
    )


PROGRAMS = {
    "tabular-resnet": Program(TabularResNet, 768, train_tabular),
    "two-inputs": Program(TwoInputs, 1536, train_two_inputs),
    "several-heads": Program(SeveralHeads, 1536, train_heads),
    "multi-label": Program(lambda d: mlp(784, d, 4), 2048, train_multi_label),
    "gru": Program(Recurrent, 1024, train_recurrent),
    "siren": Program(siren, 1024, train_siren),
    "frozen-backbone": Program(on_a_backbone, 2048, train_head),
    "mixup": Program(lambda d: mlp(784, d, 10), 2048, train_mixup),
    "muon": Program(lambda d: mlp(784, d, 10), 512, train_muon),
    "own-optimiser": Program(lambda d: mlp(784, d, 10, nn.GELU), 2048, train_lion),
    "llama": Program(llama, 512, train_hugging_face),
    "gpt2": Program(gpt2, 512, train_hugging_face),
}
