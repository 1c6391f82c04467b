"""Each correction for the width, against the real model or against doing it by hand."""

import copy
import inspect
import io
import math
import pickle

import numpy as np
import pytest

import widelimit as wl
from widelimit._copies.records import Run
from widelimit.pytorch import narrow

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
WIDTH, TO = 768, 64
R = TO / WIDTH
X = torch.randn(48, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].sin()
TOKENS = torch.arange(48) % 24


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


class Net(nn.Module):
    """Its `ending` takes the model and the last hidden layer."""

    def __init__(self, d, ending=lambda model, h: model.last(h)):
        super().__init__()
        self.d, self.ending = d, ending
        self.first, self.hidden, self.last = nn.Linear(6, d), nn.Linear(d, d), nn.Linear(d, 3)
        self.matrix = nn.Parameter(torch.randn(d, 3) / d**0.5)
        self.vector = nn.Parameter(torch.randn(d) / d**0.5)
        self.register_buffer("root", torch.tensor(d**0.5))

    def forward(self, x):
        return self.ending(self, self.hidden(self.first(x).tanh()).relu())


def ending_with(ending):
    return lambda d: Net(d, ending)


def train(model, make=None, penalty=lambda model: 0, after_step=lambda model: None, count=3):
    optimizer = make(model) if make else torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(count):
        optimizer.zero_grad()
        loss = F.mse_loss(model(X), Y) + penalty(model)
        loss.backward()
        optimizer.step()
        after_step(model)
        yield {"loss": loss.item()}


def traced(build, loop):
    from widelimit._pytorch.programs.program import Program
    from widelimit._pytorch.programs.widths import Widths

    return Program.traced(Widths(build, WIDTH, [32, TO]), loop, 0)


def losses(program, width=TO, number=0):
    return program.run(Run(width, number))[0]["loss"]


def mean_losses(program, width, runs=4):
    return np.mean([losses(program, width, number) for number in range(runs)], 0)


def hidden_of(model):
    return model.hidden(model.first(X).tanh()).relu()


BY_HAND = {
    "number": (lambda m, h: h * m.d**0.5, lambda h: h * WIDTH**0.5),
    "size": (lambda m, h: h / h.shape[-1], lambda h: h / WIDTH),
    "buffer": (lambda m, h: h / m.root, lambda h: h / WIDTH**0.5),
    "line": (lambda m, h: h / math.sqrt(m.d + 5), lambda h: h / math.sqrt(WIDTH + 5)),
    "no power": (lambda m, h: h * math.log(m.d), lambda h: h * math.log(WIDTH)),
    "sum": (lambda m, h: h.sum(-1), lambda h: h.mean(-1) * WIDTH),
    "sum as mean": (lambda m, h: h.sum(1) / m.d, lambda h: h.mean(1)),
    "fixed sum": (lambda m, h: h.sum(0), lambda h: h.sum(0)),
    "norm": (lambda m, h: h.norm(p=3, dim=1), lambda h: (h.pow(3).mean(1) * WIDTH) ** (1 / 3)),
    "normalize": (lambda m, h: F.normalize(h), lambda h: F.normalize(h) * R**0.5),
    "einsum": (lambda m, h: torch.einsum("ad,bd->ab", h, h), lambda h: h @ h.T / R),
    "gram": (lambda m, h: h @ h.T, lambda h: h @ h.T / R),
    "cdist": (
        lambda m, h: torch.cdist(h[:5], h[5:9]),
        lambda h: torch.cdist(h[:5], h[5:9]) / R**0.5,
    ),
    "std": (lambda m, h: h.std(1) + h.var(1), lambda h: h.std(1) + h.var(1)),
    "softmax": (lambda m, h: h.softmax(1), lambda h: h.softmax(1) * R),
    "logsumexp": (lambda m, h: h.logsumexp(1), lambda h: (h.exp().mean(1) * WIDTH).log()),
    "loss": (lambda m, h: F.l1_loss(h, 2 * h, reduction="sum"), lambda h: h.sum() / R),
    "one site": (
        lambda m, h: sum(part.sum(1) for part in (h, torch.ones(48, TO) * h[:, :].mean())),
        lambda h: h.sum(1) / R + TO * h.mean(),
    ),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_narrow_computes_what_the_real_width_would(name):
    ending, by_hand = BY_HAND[name]
    model = narrow(ending_with(ending), WIDTH, TO)
    for each in model, model.eval(), copy.deepcopy(model):
        torch.testing.assert_close(each(X), by_hand(hidden_of(model)), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "ending",
    [
        lambda m, h: h @ m.matrix,
        lambda m, h: F.linear(h, m.matrix.t().contiguous()),
        lambda m, h: torch.einsum("bd,dk->bk", h, m.matrix),
        lambda m, h: (h * m.vector).sum(1, keepdim=True).expand(-1, 3),
        lambda m, h: m.last(F.dropout(h, 0.5, m.training)),
        lambda m, h: m.last(h + torch.randn_like(h)),
        lambda m, h: m.last(h + torch.arange(m.d).sin()),
        lambda m, h: 5 * F.linear(F.normalize(h), F.normalize(m.last.weight)),
    ],
    ids=["matmul", "linear", "einsum", "vector", "dropout", "noise", "table", "cosine"],
)
def test_the_output_starts_and_moves_as_the_real_one(ending):
    """A wrong scaling would put one of the two off by √6 or 6."""

    def loop(model):
        outputs, start = model(X).detach(), model.eval()(X).detach()
        list(
            train(model.train(), lambda model: torch.optim.Adam(model.parameters(), 1e-4), count=8)
        )
        with torch.no_grad():
            moved = (Y * (model.eval()(X) - start)).mean()
        return {"loss": [outputs.std(0).mean().item(), moved.item()]}

    program = traced(ending_with(ending), loop)
    real = mean_losses(program, WIDTH)
    np.testing.assert_allclose(mean_losses(program, 128), real, rtol=0.3)
    alone = [loop(narrow(program.build, WIDTH, 128))["loss"] for _ in range(4)]
    np.testing.assert_allclose(np.mean(alone, 0), real, rtol=0.3)


def test_adjustments_name_the_line_and_are_plain_data():
    def ending(model, h):
        return model.last(h * model.d**-0.5)

    program = traced(ending_with(ending), train)
    (found,) = pickle.loads(pickle.dumps(program.trace)).corrections.adjustments
    assert (found.file, found.line) == (__file__, ending.__code__.co_firstlineno + 1)
    assert str(found).endswith("a constant in mul follows width^-0.5, and gets its real value")


def test_a_plain_program_is_left_alone():
    def clip(model):
        nn.utils.clip_grad_norm_(model.parameters(), 1)

    assert traced(Net, lambda model: train(model, after_step=clip)).adjustments == ()
    model = narrow(Net, WIDTH, TO)
    model(X)
    assert not any("forward" in vars(each) for each in model.modules())


def test_numbers_that_follow_the_data_are_left_alone():
    def ending(model, h):
        return model.last(h / h.max().item() / int((h > 0.3).sum())) * torch.rand(()).item()

    found = traced(ending_with(ending), train).adjustments
    assert not [each for each in found if "constant" in each.description]


@pytest.mark.parametrize("setting", ["lr", "weight_decay", "eps"])
def test_an_optimisers_setting_gets_its_real_value(setting):
    def with_width(width):
        def make(model):
            return torch.optim.AdamW(model.parameters(), **{setting: 1 / (width or model.d)})

        return losses(traced(Net, lambda model: train(model, make)))

    np.testing.assert_allclose(with_width(None), with_width(WIDTH), rtol=1e-6)


@pytest.mark.parametrize(
    "square",
    [lambda p: p.square().sum(), lambda p: p.norm() ** 2, lambda p: (p * p).flatten().sum()],
)
def test_a_penalty_on_squares_is_weight_decay_and_has_the_real_value(square):
    def layers(model):
        return [*model.first.parameters(), *model.hidden.parameters(), *model.last.parameters()]

    def penalty(model):
        return sum(map(square, layers(model)))

    def loop(model, decay=0, weight=0.0):
        def make(model):
            return torch.optim.SGD(layers(model), 1e-2, weight_decay=decay)

        for _ in train(model, make, lambda model: weight and weight * penalty(model)):
            yield {"loss": F.mse_loss(model(X), Y).item()}

    penalised = losses(traced(Net, lambda model: loop(model, weight=5.0)))
    np.testing.assert_allclose(penalised, losses(traced(Net, lambda m: loop(m, 10))), rtol=1e-4)
    program = traced(Net, lambda model: train(model, penalty=penalty, count=2))
    assert mean_losses(program, TO)[0] == pytest.approx(losses(program, WIDTH)[0], rel=0.05)


def test_a_sum_in_the_scoring_alone_follows_the_one_in_training():
    def loop(model):
        list(train(model, penalty=lambda model: 1e-6 * hidden_of(model).sum(), count=5))
        with torch.no_grad():
            h = hidden_of(model)
            yield {"loss": h.sum() / h.mean()}

    assert losses(traced(Net, loop))[0] == pytest.approx(48 * WIDTH)


@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_by_value_limits_what_the_optimiser_sees(foreach):
    def loop(model):
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        for _ in range(2):
            before = model.hidden.weight.detach().clone()
            F.mse_loss(model(X), Y).backward()
            nn.utils.clip_grad_value_(model.parameters(), 1e-5, foreach=foreach)
            optimizer.step()
            yield {"loss": (model.hidden.weight - before).abs().max().item() * model.d / WIDTH}

    np.testing.assert_allclose(losses(traced(Net, loop)), 1e-5, rtol=0.01)


def test_a_first_call_that_cannot_be_traced_is_refused():
    with pytest.raises(wl.InputError, match="its inputs must fit any of them"):
        narrow(lambda d: nn.Linear(d, 3), WIDTH, TO)(torch.ones(2, TO))


def weight_normed(d):
    model = Net(d)
    for layer in model.first, model.hidden, model.last:
        nn.utils.parametrizations.weight_norm(layer)
    return model


class Lamb(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for each in self.param_groups[0]["params"]:
            if each.grad is not None:
                step = each.grad.sign()
                each.data -= 0.003 * each.data.pow(2).sum().sqrt() / step.norm() * step


@pytest.mark.parametrize(
    ("build", "make"),
    [
        (weight_normed, lambda model: torch.optim.Adam(model.parameters(), 5e-5)),
        (Net, lambda model: torch.optim.Adafactor(model.parameters(), 0.003)),
        (Net, lambda model: Lamb(model.parameters())),
    ],
    ids=["weight norm", "Adafactor", "LAMB"],
)
def test_the_hidden_layer_moves_as_the_real_one(build, make):
    def loop(model):
        start, inputs = copy.deepcopy(model), model.first(X).tanh().detach()
        list(train(model, make))
        with torch.no_grad():
            moved = model.hidden(inputs) - start.hidden(inputs)
            yield {"loss": moved.std().item(), "output": (model(X) - start(X)).std().item()}

    program = traced(build, loop)
    own, real = ([program.run(Run(w, k))[0] for k in range(3)] for w in (128, WIDTH))
    for name in "loss", "output":
        means = [np.mean([each[name] for each in runs]) for runs in (own, real)]
        assert means[0] == pytest.approx(means[1], rel=0.2), name


class Recurrent(nn.Module):
    def __init__(self, d, kind, packed):
        super().__init__()
        self.packed, self.layers = packed, kind(2, d, 3, batch_first=True, dropout=0.5)

    def forward(self, x):
        x = x.view(-1, 3, 2)
        if self.packed:
            x = nn.utils.rnn.pack_padded_sequence(x, [3] * len(x), batch_first=True)
        return self.layers(x)[0].data


@pytest.mark.parametrize(("kind", "packed"), [(nn.LSTM, False), (nn.GRU, True)])
def test_a_recurrent_layers_dropout_is_shared_by_pairs(kind, packed):
    model, plain = (
        narrow(lambda d: Recurrent(d, kind, packed), 256, 32),
        Recurrent(32, kind, packed),
    )
    dropped = model(X)
    torch.testing.assert_close(dropped[..., 0::2], dropped[..., 1::2])
    plain.load_state_dict(model.state_dict())
    torch.testing.assert_close(model.eval()(X), plain.eval()(X))
    assert not torch.allclose(dropped, plain(X))


class Tied(nn.Module):
    def __init__(self, d, bare):
        super().__init__()
        self.tokens, self.head = nn.Embedding(24, d), None if bare else nn.Linear(d, 24, bias=False)
        self.mix = nn.Linear(d, d)
        if not bare:
            self.head.weight = self.tokens.weight

    def forward(self, tokens):
        h = self.tokens(tokens)
        h = h + self.mix(h)
        return self.head(h) if self.head else h @ self.tokens.weight.T


@pytest.mark.parametrize("bare", [False, True])
def test_a_tied_readout_gives_the_inputs_own_token_its_real_logit(bare):
    own, real = narrow(lambda d: Tied(d, bare), WIDTH, 128)(TOKENS), Tied(WIDTH, bare)(TOKENS)
    is_own = F.one_hot(TOKENS).bool()
    assert own[is_own].mean().item() == pytest.approx(real[is_own].mean().item(), rel=0.15)
    assert own[~is_own].std().item() == pytest.approx(real[~is_own].std().item(), rel=0.3)


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x * self.in_features**0.5)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        h = self[0](x)
        return torch.utils.checkpoint.checkpoint(self[1], h, use_reentrant=False)


@pytest.mark.parametrize("kind", [nn.Sequential, Checkpointed])
def test_corrections_travel_with_a_copy(kind):
    model = narrow(lambda d: kind(nn.Linear(6, d), Scaled(d, 3)), WIDTH, TO)
    before = pickle.loads(pickle.dumps(model))
    h = model[0](X) * WIDTH**0.5
    model(X).sum().backward()
    for each in before, pickle.loads(pickle.dumps(model)):
        torch.testing.assert_close(each(X), F.linear(h, model[1].weight, model[1].bias))
    torch.testing.assert_close(model[1].weight.grad[0], h.sum(0) / R**0.5, rtol=1e-4, atol=1e-2)
    assert list(inspect.signature(model[1].forward).parameters) == ["x"]


def clamp(model):
    model.hidden.weight.data.clamp_(-0.1, 0.1)


def descend(model):
    model.last.weight.data -= 0.1 * model.last.weight.grad


def joined(model):
    return torch.cat([each.flatten() for each in model.parameters()]).norm()


@pytest.mark.parametrize(
    ("ending", "options", "message"),
    [
        (lambda m, h: h[:, :3], {}, "getitem takes a result of a fixed size"),
        (lambda m, h: h.topk(3).values, {}, "topk takes a result of a fixed size"),
        (lambda m, h: h @ (m.hidden.weight @ m.matrix), {}, "multiplies weights by weights"),
        (None, {"after_step": clamp}, "changes 'hidden.weight' outside"),
        (None, {"after_step": descend}, "changes 'last.weight' outside"),
        (None, {"penalty": joined}, "joins weights of several shapes"),
        (
            None,
            {"make": lambda m: torch.optim.SGD(m.parameters(), 0.01 / math.log(m.d))},
            "no power",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_line(ending, options, message):
    build = ending_with(ending) if ending else Net
    with pytest.raises(wl.InputError, match=rf"test_trace.py:\d+: .*{message}"):
        wl.pytorch.forecast(build, lambda model: train(model, **options), WIDTH, copies=[32, TO])
    if ending:
        with pytest.raises(wl.InputError, match=message):
            narrow(build, WIDTH, TO)(X)


def test_steps_that_cannot_be_followed_are_refused():
    model = narrow(Net, WIDTH, TO)

    def closure():
        (loss := F.mse_loss(model(X), Y)).backward()
        return loss

    with pytest.raises(wl.InputError, match=r"test_trace.py:\d+: LBFGS mixes"):
        torch.optim.LBFGS(model.parameters()).step(closure)
    with pytest.raises(wl.InputError, match="bfloat16"):
        torch.optim.SGD(model.bfloat16().parameters()).step()


def test_wrappers_that_replace_or_share_parameters_are_refused():
    model = narrow(Net, WIDTH, TO)
    with pytest.raises(wl.InputError, match="DataParallel cannot replicate"):
        model._replicate_for_data_parallel()
    model.hidden.weight = nn.Parameter(model.hidden.weight.detach())
    with pytest.raises(wl.InputError, match=r"'hidden\.weight' was replaced"):
        model(X)


@pytest.mark.parametrize("how", ["strict", "matching", "assigned"])
def test_weights_that_fit_the_real_width_only_are_refused(how):
    trained = Net(WIDTH).state_dict()

    def build(d):
        model = Net(d)
        own = model.state_dict()
        fitting = {k: v for k, v in trained.items() if how == "strict" or v.shape == own[k].shape}
        model.load_state_dict(fitting, strict=False, assign=how == "assigned")
        return model

    with pytest.raises(wl.InputError, match=r"build loads .* fit the real width only"):
        narrow(build, WIDTH, TO)


def test_a_program_that_sets_seeds_keeps_its_data_and_gets_independent_runs():
    seen = []

    def build(d):
        torch.manual_seed(1)
        return Net(d)

    def loop(model):
        torch.manual_seed(1)
        data, weight = torch.rand(1).item(), model.first.weight[0, 0].item()
        yield from train(model)
        seen.append((data, weight, torch.rand(1).item()))

    program = traced(build, loop)
    for number in 0, 1:
        losses(program, number=number)
    assert [a == b for a, b in zip(*seen, strict=True)] == [True, False, False]


def test_a_train_that_does_not_yield_is_stopped_and_may_save_its_model():
    steps = []

    def loop(model):
        torch.save(model, io.BytesIO())
        optimizer = torch.optim.SGD(model.parameters(), 1e-7)
        return list(train(model, lambda _: optimizer, after_step=steps.append, count=50))

    program = traced(lambda d: nn.Sequential(nn.Linear(6, d), Scaled(d, 3)), loop)
    assert len(steps) <= 6
    assert len(losses(program)) == 50


def test_hooks_on_the_step_and_an_interrupted_step_see_the_copys_own_weights():
    class Interrupted(torch.optim.SGD):
        def step(self):
            raise KeyboardInterrupt

    model = narrow(Net, WIDTH, TO)
    before, seen = model.last.weight.detach().clone(), []
    optimizer = torch.optim.SGD(model.parameters())
    for register in optimizer.register_step_pre_hook, optimizer.register_step_post_hook:
        register(lambda *_: seen.append(model.last.weight.detach().clone()))
    optimizer.step()
    with pytest.raises(KeyboardInterrupt):
        Interrupted(model.parameters()).step()
    torch.testing.assert_close([*seen, model.last.weight], [before] * 3)


def test_an_optimiser_may_step_inside_the_backward_pass():
    model = narrow(Net, WIDTH, TO)
    model(X)
    twin, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 1e-3)

    def step(_):
        optimizer.step()
        optimizer.zero_grad()

    for each in model.parameters():
        each.register_post_accumulate_grad_hook(step)
    F.mse_loss(model(X), Y).backward()
    list(train(twin, count=1))
    torch.testing.assert_close(model(X), twin(X))


def test_a_depthwise_transposed_convolution_sums_over_no_wide_axis():
    model = narrow(lambda d: nn.ConvTranspose1d(d, d, 3, groups=d), WIDTH, TO)
    torch.testing.assert_close(model.weight[0::2], model.weight[1::2])
    assert model.weight.std().item() == pytest.approx(1 / 3, rel=0.15)


class Grouped(nn.Module):
    def __init__(self, d, groups, functional=False):
        super().__init__()
        self.first = nn.Linear(6, 4 * d)
        self.norm, self.functional = nn.GroupNorm(groups(d), d), functional

    def forward(self, x):
        h = self.first(x).unflatten(1, (4, -1)).mT
        return F.group_norm(h, num_groups=self.norm.num_groups) if self.functional else self.norm(h)


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    ("groups", "in_the_copy"),
    [
        (lambda d: 1, 1),
        (lambda d: 32, 2),  # 24 real channels in a group, and 32 in the copy
        (lambda d: 2, 1),
        (lambda d: d // 2, TO // 4),
        (lambda d: d, TO),
    ],
)
def test_a_group_norm_keeps_the_size_of_its_groups(groups, in_the_copy, functional):
    model = narrow(lambda d: Grouped(d, groups, functional), WIDTH, TO)
    h = model.first(X).unflatten(1, (4, -1)).mT
    torch.testing.assert_close(model(X), F.group_norm(h, in_the_copy))


PARTING = {
    "maxout": lambda m, h: m.last(h.unflatten(1, (-1, 2)).amax(2).repeat(1, 2)),
    "stride": lambda m, h: m.last((h[:, ::2] * h[:, 1::2]).repeat(1, 2)),
    "roll": lambda m, h: m.last(h.roll(1, 1)),
}


@pytest.mark.parametrize("name", PARTING)
def test_code_that_parts_pairs_is_refused_with_its_line(name):
    build, line = ending_with(PARTING[name]), PARTING[name].__code__.co_firstlineno
    message = rf"test_trace\.py.*{line}.*neighbouring wide units.*'last'"
    with pytest.raises(wl.InputError, match=message):
        narrow(build, WIDTH, TO)(X)
    with pytest.raises(wl.InputError, match=message):
        losses(traced(build, train))


def test_pairs_that_training_has_parted_are_not_refused():
    trained, fresh = (narrow(Net, WIDTH, TO) for _ in range(2))
    list(train(trained, lambda model: torch.optim.Adam(model.parameters(), 1e-2)))
    fresh.load_state_dict(trained.state_dict())
    torch.testing.assert_close(fresh(X), trained(X))
