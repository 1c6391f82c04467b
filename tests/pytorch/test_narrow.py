"""`pytorch.narrow`, against explicit rates, and through everything that people do to a model."""

import copy
import io
import itertools
import math
import pickle
import subprocess
import sys
import textwrap

import pytest

import widelimit as wl
from widelimit.pytorch import narrow

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
WIDTH, TO = 384, 32  # a ratio that is no power of two, so that rounding would show
R = TO / WIDTH


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.first, self.norm = nn.Linear(6, d), nn.LayerNorm(d)
        self.hidden, self.last = nn.Linear(d, d), nn.Linear(d, 3)

    def forward(self, x):
        x = self.first(x)
        return self.last(x + self.hidden(self.norm(x)).tanh())


def ratios(name):
    """r_in and r_out of Net's parameters."""
    return (R if name in ("hidden.weight", "last.weight") else 1), (1 if "last" in name else R)


def batch(dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    return (torch.randn(16, size, generator=generator, dtype=dtype) for size in (6, 3))


def steps(model, optimizer=None, count=3):
    """The parameters, as one vector, after some steps."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01, weight_decay=0.1)
    X, y = batch(next(model.parameters()).dtype)
    for _ in range(count):
        optimizer.zero_grad()
        F.mse_loss(model(X), y).backward()
        optimizer.step()
    return values_of(model)


def values_of(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()])


def a_copy():
    torch.manual_seed(0)
    return narrow(Net, WIDTH, TO)


def plain_twin(model):
    twin = Net(TO).to(next(model.parameters()).dtype)
    twin.load_state_dict(model.state_dict())
    return twin


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"eps": 1e-4}),
        ("Adam", {"eps": 1e-4, "fused": True}),
        ("AdamW", {"eps": 1e-4}),
        ("RMSprop", {"eps": 1e-4, "momentum": 0.5}),
    ],
    ids=str,
)
def test_it_matches_explicit_rates_with_clipping_and_decay(kind, options):
    model, (X, y), lr, decay, limit = a_copy().double(), batch(torch.float64), 2e-3, 0.1, 0.3
    twin, groups = plain_twin(model), []
    for name, parameter in twin.named_parameters():
        r_in, r_out = ratios(name)
        group = {"params": [parameter], "lr": lr / r_in * (r_out if kind == "SGD" else 1)}
        group["weight_decay"] = decay * r_in / (1 if kind == "AdamW" else r_out)
        groups.append(group | ({} if kind == "SGD" else {"eps": options["eps"] / r_out}))
    make = getattr(torch.optim, kind)
    ours, theirs = (
        make(model.parameters(), lr, weight_decay=decay, **options),
        make(groups, **options),
    )
    for _ in range(20):
        for each, optimizer in (model, ours), (twin, theirs):
            optimizer.zero_grad()
            F.mse_loss(each(X), y).backward()
        found = nn.utils.clip_grad_norm_(model.parameters(), limit)
        squares = (
            p.grad.square().sum() * ratios(n)[1] / ratios(n)[0] for n, p in twin.named_parameters()
        )
        norm = sum(squares).sqrt()
        assert found > limit
        for parameter in twin.parameters():
            parameter.grad *= limit / (norm + 1e-6)
        ours.step()
        theirs.step()
    torch.testing.assert_close(values_of(model), values_of(twin), rtol=1e-9, atol=1e-12)


def test_it_is_the_users_class_with_the_real_models_sizes():
    model, real = narrow(Net, 4096, 256), Net(4096)
    assert type(model) is Net
    assert list(model.state_dict()) == list(real.state_dict())
    factors = {"first.weight": 1, "hidden.weight": 4, "hidden.bias": 1, "last.weight": 16}
    for name, factor in factors.items():
        own, full = (each.get_parameter(name).square().mean().sqrt() for each in (model, real))
        assert (own / full).item() == pytest.approx(factor, rel=0.15), name
    assert torch.equal(model.norm.weight, torch.ones(256))


def test_the_gradients_norm_is_the_real_models():
    def norm(model):
        X, y = batch()
        F.mse_loss(model(X), y + 3).backward()
        return nn.utils.clip_grad_norm_(model.parameters(), math.inf).item()

    own, real = (
        sum(norm(make()) for _ in range(8))
        for make in (lambda: narrow(Net, 1024, 128), lambda: Net(1024))
    )
    assert own == pytest.approx(real, rel=0.15)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def through_state_dict(model, **options):
    fresh = narrow(Net, WIDTH, TO)
    fresh.load_state_dict(copy.deepcopy(model.state_dict()), **options)
    return fresh


def thawed_later(_):
    torch.manual_seed(0)
    return narrow(lambda d: Net(d).requires_grad_(False), WIDTH, TO).requires_grad_(True)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.to(torch.float64).to("cpu", torch.float32),
        copy.deepcopy,
        lambda model: copy.deepcopy(copy.deepcopy(model)),
        lambda model: pickle.loads(pickle.dumps(model)),
        saved_and_loaded,
        through_state_dict,
        lambda model: through_state_dict(model, assign=True),
        thawed_later,
        lambda model: torch.compile(model, backend="aot_eager"),
    ],
    ids=["to", "deepcopy", "twice", "pickle", "save", "state_dict", "assign", "frozen", "compile"],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the compiler's own
def test_it_survives(change):
    expected = steps(a_copy())
    torch.testing.assert_close(steps(change(a_copy())), expected)
    assert not torch.allclose(steps(plain_twin(a_copy())), expected, atol=1e-3)


def test_autocast_with_a_scaler_and_accumulation():
    model, (X, y), start = a_copy(), batch(), values_of(a_copy())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, weight_decay=0.1)
    scaler = torch.amp.GradScaler("cpu")
    for _ in range(3):
        optimizer.zero_grad()
        for rows in torch.arange(16).split(8):
            with torch.autocast("cpu", torch.bfloat16):
                loss = F.mse_loss(model(X[rows]).float(), y[rows]) / 2
            scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    expected = steps(a_copy())
    assert (values_of(model) - expected).norm() < 0.05 * (expected - start).norm()


def test_two_processes_of_distributed_data_parallel(tmp_path):
    script = f"""
        import sys, torch
        sys.path[:0] = {sys.path!r}
        from test_narrow import F, a_copy, batch, values_of
        rank = int(sys.argv[1])
        meeting = "file://{tmp_path}/meeting"
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
        model, (X, y) = torch.nn.parallel.DistributedDataParallel(a_copy()), batch()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            F.mse_loss(model(X[rank::2]), y[rank::2]).backward()
            optimizer.step()
        torch.save(values_of(model), f"{tmp_path}/{{rank}}.pt")
        torch.distributed.destroy_process_group()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen([*command, "0"]) as first, subprocess.Popen([*command, "1"]) as second:
        assert (first.wait(300), second.wait(300)) == (0, 0)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), steps(a_copy()))


def test_other_models_are_untouched_even_in_one_optimiser():
    model, other = a_copy(), Net(8)
    expected = values_of(other) * (1 - 0.01 * 0.1) ** 3
    for parameter in other.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(
        [*model.parameters(), *other.parameters()], lr=0.01, weight_decay=0.1
    )
    optimizer.zero_grad = lambda: model.zero_grad()  # noqa: PLW0108
    torch.testing.assert_close(steps(model, optimizer), steps(a_copy()))
    torch.testing.assert_close(values_of(other), expected)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_closure_runs_in_the_copys_units(by_name):
    model, (X, y) = a_copy(), batch()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, weight_decay=0.1)

    def closure():
        optimizer.zero_grad()
        F.mse_loss(model(X), y).backward()

    for _ in range(3):
        optimizer.step(closure=closure) if by_name else optimizer.step(closure)
    torch.testing.assert_close(values_of(model), steps(a_copy()))


class Subclass(torch.optim.SGD):
    def step(self):
        return super().step()


class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters, **options):
        self.inner = torch.optim.SGD(parameters, **options)
        super().__init__(self.inner.param_groups, {})

    def step(self):
        return self.inner.step()


@pytest.mark.parametrize("kind", [Subclass, Wrapper])
def test_only_the_outermost_step_converts(kind):
    expected, model = steps(a_copy()), a_copy()
    torch.testing.assert_close(
        steps(model, kind(model.parameters(), lr=0.01, weight_decay=0.1)), expected
    )


def test_a_step_that_raises_does_not_spoil_the_next():
    model = a_copy()
    with pytest.raises(ZeroDivisionError):
        torch.optim.SGD(model.parameters()).step(lambda: 1 / 0)
    torch.testing.assert_close(steps(model), steps(a_copy()))


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="it came with PyTorch 2.9")
@pytest.mark.parametrize("scaling", ["original", "match_rms_adamw"])
def test_muon_takes_the_real_shapes_steps(scaling):
    model = narrow(Net, 256, TO)  # a power of two, since Muon's bfloat16 magnifies any rounding
    twin, lr = plain_twin(model), 0.01 * (1 if scaling == "original" else 0.2 * 256**0.5)
    own = torch.optim.Muon([model.hidden.weight], 0.01, weight_decay=0, adjust_lr_fn=scaling)
    start = values_of(model)
    expected = steps(twin, torch.optim.Muon([twin.hidden.weight], lr, weight_decay=0), count=1)
    assert (steps(model, own, count=1) - expected).norm() < 0.05 * (expected - start).norm()


class Joined(nn.Module):
    def __init__(self, d, place):
        super().__init__()
        self.first, self.last, self.place = nn.Linear(6, d), nn.Linear(2 * d + 5, 40), place

    def forward(self, x):
        parts = [self.first(x).tanh(), self.first(x).sin()]
        parts.insert(self.place, x[:, :5])
        return self.last(torch.cat(parts, 1))


def flattened(d, dropout=0.0):
    first = nn.Unflatten(1, (1, 6)), nn.Conv1d(1, d, 2), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*first, nn.Dropout(dropout), nn.Linear(5 * d, 40))


def chain(*sizes, between=nn.Tanh):
    layers = [part for a, b in itertools.pairwise(sizes) for part in (nn.Linear(a, b), between())]
    return nn.Sequential(*layers[:-1])


class Tied(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.head, self.tokens = nn.Linear(d, 200, bias=False), nn.Embedding(200, d)
        self.mix, self.head.weight = nn.Linear(d, d), self.tokens.weight

    def forward(self, x):
        return self.head(self.mix(self.tokens((x[:, 0].abs() * 50).long().clamp(max=199))))


@pytest.mark.parametrize(
    "build",
    [
        lambda d: chain(6, d, d, 40),
        lambda d: chain(6, d, 16, d, 40),
        lambda d: chain(6, d + 1, 3 * d - 1, 40),
        lambda d: chain(6, d, d, 40, between=lambda: nn.Dropout(0.5)),
        flattened,
        lambda d: flattened(d, dropout=0.5),
        *(lambda d, place=place: Joined(d, place) for place in range(3)),
        Tied,
    ],
    ids="plain bottleneck odd dropout flatten both fixed-first fixed-amid fixed-last tied".split(),  # noqa: SIM905
)
def test_the_initial_output_has_the_real_size(build):
    """Without its pairs, it would be 4 times too large."""
    X = torch.randn(64, 6)
    with torch.no_grad():
        own, real = (
            sum(make()(X).var(0).mean() for _ in range(6)).sqrt().item()
            for make in (lambda: narrow(build, 1024, 64), lambda: build(1024))
        )
    assert own == pytest.approx(real, rel=0.25)


@pytest.mark.parametrize(
    "build", [flattened, lambda d: Joined(d, 0), Tied], ids=["flatten", "cat", "tied"]
)
def test_what_a_copy_learns_of_its_layers_travels_with_it(build):
    model, X = narrow(build, 256, 32), torch.randn(8, 6)
    average = copy.deepcopy(model)  # before the first batch, and first used after training
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        model(X).square().mean().backward()
        optimizer.step()
    fresh = narrow(build, 256, 32)
    fresh.load_state_dict(model.state_dict())
    for mean, now in zip(average.parameters(), model.parameters(), strict=True):
        mean.data.copy_(now)
    for other in fresh, average:
        torch.testing.assert_close(other(X), model(X))


def test_fixed_inputs_keep_the_real_rate():
    model = narrow(lambda d: Joined(d, 0), 256, 32)
    before, optimizer = (
        model.last.weight.detach().clone(),
        torch.optim.Adam(model.parameters(), 0.01),
    )
    model(torch.randn(8, 6)).square().mean().backward()
    optimizer.step()
    moved = (model.last.weight - before).abs().median(0).values
    torch.testing.assert_close(moved, torch.tensor([0.08] * 64 + [0.01] * 5), rtol=0.01, atol=0)


def test_masks_are_shared_on_wide_axes_alone():
    model = narrow(
        lambda d: nn.Sequential(nn.Dropout(0.5), nn.Linear(6, d), nn.Dropout(0.5)), 256, 32
    )
    X = torch.randn(500, 6)
    inputs, units = model[0](X) == 0, model(X) == 0
    assert torch.equal(units[:, 0::2], units[:, 1::2])
    assert (inputs[:, 0::2] == inputs[:, 1::2]).float().mean().item() == pytest.approx(
        0.5, abs=0.05
    )
    assert units.float().mean().item() == pytest.approx(0.5, abs=0.03)


def test_dropout_leaves_every_width_the_same_batches():
    def next_batch(to):
        model = narrow(lambda d: chain(6, d, 2, between=lambda: nn.Dropout(0.5)), 256, to)
        torch.manual_seed(1)
        model(torch.randn(8, 6))
        return torch.randperm(20).tolist()

    assert next_batch(16) == next_batch(64)


def test_loaded_weights_stay_as_they_are():
    pretrained = nn.Linear(6, 10).state_dict()

    def build(d):
        model = chain(6, 10, d, 2)
        model[0].load_state_dict(pretrained)
        return model

    assert torch.equal(narrow(build, 512, 32)[0].weight, pretrained["weight"])


@pytest.mark.parametrize("on_meta", [True, False])
def test_a_width_that_would_not_fit_in_memory(on_meta):
    def build(d):
        assert d <= 8192 or torch.empty(0).is_meta
        model = chain(50, d, d, 20) if on_meta else chain(50, d, d, 20).to("cpu")
        nn.init.xavier_normal_(model[0].weight)
        return model

    model, width = narrow(build, 1_000_000, 64), 1_000_000
    sizes = [model[place].weight.square().mean().sqrt().item() for place in (0, 2, 4)]
    real = (3 * width) ** -0.5
    assert sizes == pytest.approx(
        [(2 / (50 + width)) ** 0.5, real * (width / 64) ** 0.5, real * width / 64], rel=0.1
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: Net(8), "ignores the width"),
        (lambda d: nn.MultiheadAttention(d, 24), r"build\(32\) failed with AssertionError"),
        (lambda d: chain(*[d] * (2 + d // 100)), "other layers"),
        (lambda d: None, "must return a new nn.Module"),
        (nn.LazyLinear, "is lazy"),
        (Net(8), "build must be a function"),
    ],
)
def test_builds_that_cannot_be_copied(build, message):
    with pytest.raises(wl.InputError, match=message):
        narrow(build, WIDTH, TO)
