"""Reading and building PyTorch's modules and optimisers."""

import copy
import gc
import pickle
import types
import warnings

import numpy as np
import pytest
from oracles import random_data

import widelimit as wl
from widelimit._descriptions.recipe import rate_at

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
built = pytest.importorskip("widelimit._pytorch.narrow.real_model").built


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def chain(*between, last=()):
    return nn.Sequential(nn.Linear(8, 40), *between, nn.Linear(40, 3), *last)


class Custom(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.c, self.steps = (
            nn.Linear(8, 40),
            nn.Linear(40, 40),
            nn.Linear(40, 3),
            forward,
        )

    def forward(self, x):
        return self.steps(self, x)


@pytest.mark.parametrize(
    "net",
    [
        *(wl.MLP(name, 2, width=50) for name in wl.activations.__all__),
        *(wl.MLP(width=[200, 30], init=name) for name in ("he", "lecun", "glorot")),
        wl.MLP([wl.activations.leaky_relu(0.2), wl.activations.elu(2)], width=60, bias=False),
        wl.MLP(width=[30, 20], norm=["layer", "batch"], dropout=[0, 0.3], bias=[True, False, True]),
        wl.MLP(width=[30], norm="batch", norm_after=True, norm_eps=1e-3, norm_momentum=0.5),
        wl.MLP(width=[300, 300], init=["he", "torch", "lecun"]),
    ],
    ids=repr,
)
def test_a_description_survives_the_round_trip(net):
    module = net.to_torch(70, 4)
    assert module(torch.zeros(5, 70)).shape == (5, 4)
    assert wl.MLP.from_torch(module) == net == pickle.loads(pickle.dumps(net))


def test_initial_scales_are_read_from_the_weights():
    module = nn.Sequential(
        nn.Linear(100, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU(), nn.Linear(400, 9)
    )
    nn.init.kaiming_normal_(module[0].weight)
    nn.init.normal_(module[2].weight, std=0.2)
    nn.init.constant_(module[2].bias, 0.01)
    nn.init.zeros_(module[4].weight)
    nn.init.zeros_(module[4].bias)
    first, second, last = wl.MLP.from_torch(module).init
    assert first == pytest.approx((2**0.5, 300**-0.5), rel=0.01)
    assert second == pytest.approx((4, 0, 0.01), rel=0.01)
    assert last == (0, 0)


def test_any_forward_that_is_a_chain():
    def forward(self, x):
        h = functional.dropout(torch.relu(self.a(x.view(x.size(0), -1))), 0.25, self.training)
        return self.c(functional.leaky_relu(self.b(h), negative_slope=0.1)).squeeze()

    expected = wl.MLP(["relu", wl.activations.leaky_relu(0.1)], width=40, dropout=[0.25, 0])
    assert wl.MLP.from_torch(Custom(forward).eval()) == expected
    nested = nn.Sequential(
        nn.Flatten(), chain(nn.Dropout(0.5), nn.ReLU(inplace=True), nn.Identity())
    )
    assert wl.MLP.from_torch(nested) == wl.MLP(width=[40], dropout=0.5)


def test_steps_in_place_are_part_of_the_chain():
    def forward(self, x):
        h = self.a(x)
        h.relu_()
        h = self.b(h)
        functional.elu(h, inplace=True)
        return self.c(h)

    assert wl.MLP.from_torch(Custom(forward)) == wl.MLP(["relu", "elu"], width=40)


def test_output_biases_that_were_set_are_kept(rng):
    module, X = chain(nn.ReLU()), rng.standard_normal((50, 8))
    module[2].bias.data = torch.tensor([13.0, -2.0, 0.5])
    data = wl.Dataset(torch.tensor(X, requires_grad=True), np.tile([13, -2, 0.5], (50, 1)))
    assert wl.train(module, data, recipe=wl.Recipe(lr=1e-3, epochs=1)).train_loss[0] < 0.3
    assert wl.MLP.from_torch(module).to_torch(8, 3)[2].bias.tolist() == [13, -2, 0.5]


def test_an_optimiser_over_some_of_the_module_is_refused(rng):
    module, data = chain(nn.ReLU()), random_data(rng, classes=3)
    recipe = wl.Recipe.from_torch(torch.optim.Adam(module[2].parameters()), epochs=1, batch_size=9)
    with pytest.raises(wl.InputError, match=r"leaves '0\.weight' frozen"):
        wl.train(module, data, recipe=recipe)
    with pytest.raises(wl.InputError, match="frozen"):
        wl.tune(module, data, recipe)
    assert pickle.loads(pickle.dumps(recipe)) == recipe
    assert wl.train(chain(nn.ReLU()), data, recipe=recipe).method == "train"


def changed(change):
    module = chain(nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU())
    change(module)
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), chain()),
            "convolution, Conv2d '0'",
        ),
        (lambda: Custom(lambda m, x: m.c((h := m.a(x)) + m.b(h))), "skip connection"),
        (lambda: Custom(lambda m, x: m.c(m.b(m.b(m.a(x))))), "tied"),
        (lambda: Custom(lambda m, x: m.c(2 * m.a(x))), "it has mul"),
        (lambda: Custom(lambda m, x: m.c(m.a(x)) if x.sum() else x), "cannot be followed"),
        (lambda: Custom(lambda m, x: m.c(m.a(x)).log_softmax(1)), "ends in log_softmax"),
        (lambda: changed(lambda m: setattr(m[4], "weight", m[2].weight)), "'4.weight' is tied"),
        (lambda: changed(lambda m: m[2].requires_grad_(False)), "'2.weight' is frozen"),
        (lambda: changed(lambda m: m[2].register_forward_hook(print)), "hook"),
        (lambda: changed(lambda m: nn.init.constant_(m[2].weight, 0.1)), "not centred"),
        (lambda: changed(lambda m: nn.init.constant_(m[2].bias, np.nan)), "NaN"),
        (lambda: chain(nn.ReLU(), last=[nn.Softmax(1)]), "ends in Softmax '3'"),
        (lambda: chain(nn.ReLU(), last=[nn.ReLU()]), "after the last"),
        (lambda: nn.Sequential(nn.Dropout(), chain()), "before the first"),
        (lambda: chain(nn.PReLU()), "PReLU"),
        (lambda: Custom(lambda m, x: m.c(torch.no_grad()(m.a.__call__)(x))), "frozen by no_grad"),
        (lambda: changed(lambda m: m[0].bias.register_hook(abs)), "hook on its gradient"),
        (
            lambda: changed(lambda m: nn.init.eye_(m[2].weight)),
            "most weights of Linear '2' are zero",
        ),
        (lambda: chain(nn.ReLU()).half(), "float16"),
        (lambda: Custom(lambda m, x: m.c(functional.dropout(m.a(x)))), "stays on in evaluation"),
        (lambda: Custom(lambda m, x: m.c(m.a(x.view(len(x), -1)))), r"write x.size\(0\)"),
        (lambda: Custom(lambda m, x: m.c(m.a(x))[:, 0]), "use squeeze"),
        (lambda: chain(nn.GELU("tanh")), "approximate"),
        (lambda: chain(nn.Dropout(), nn.Tanh()), "out of place"),
        (lambda: chain(nn.LayerNorm(40, elementwise_affine=False)), "lacks its gain"),
        (lambda: nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 2)), "no values yet"),
        (lambda: nn.Linear(8, 3), "no hidden layer"),
    ],
)
def test_what_cannot_be_described_is_refused_by_name(make, message):
    with pytest.raises(wl.InputError, match=message):
        wl.MLP.from_torch(make())


@pytest.mark.parametrize("options", [{}, {"init": "he"}, {"norm": "layer"}], ids=str)
def test_a_trained_module_is_refused(options, digits):
    fresh = wl.MLP(width=[256, 256], **options)
    module = fresh.to_torch(64, 10)
    optimiser, X = torch.optim.Adam(module.parameters(), 3e-3), torch.tensor(digits.X).float()
    for rows in torch.randperm(digits.n).split(16):
        optimiser.zero_grad()
        functional.cross_entropy(module(X[rows]), torch.tensor(digits.y.argmax(1))[rows]).backward()
        optimiser.step()
    loaded = fresh.to_torch(64, 10)
    loaded.load_state_dict(module.state_dict())
    with pytest.raises(wl.InputError, match=r"looks trained.*new_weights=True"):
        wl.MLP.from_torch(loaded)
    assert wl.MLP.from_torch(loaded, new_weights=True).width == fresh.width


@pytest.mark.parametrize("function", [wl.train, wl.forecast])
def test_light_training_that_leaves_no_gradient_is_noticed(function, rng):
    module, data = chain(nn.ReLU()), random_data(rng, classes=3)
    optimiser = torch.optim.Adam(module.parameters())
    for _ in range(10):
        module(torch.tensor(data.X).float()).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    with pytest.raises(wl.InputError, match="updated many times"):
        function(module, data, recipe=wl.Recipe(lr=1e-4, epochs=1))


@pytest.mark.parametrize(
    "draw",
    [
        lambda weight, scale: nn.init.normal_(weight, 0, scale),
        lambda weight, scale: nn.init.uniform_(weight, -scale, scale),
        lambda weight, scale: nn.init.trunc_normal_(weight, 0, scale, -scale, scale),
        lambda weight, scale: nn.init.trunc_normal_(weight, 0, scale, -2 * scale, 2 * scale),
        nn.init.orthogonal_,
    ],
)
def test_a_module_that_is_drawn_again_at_any_scale_is_new(draw, rng):
    module = chain(nn.ReLU(), nn.Linear(40, 40), nn.ReLU())
    for _ in range(15):
        for linear in module[::2]:
            draw(linear.weight, 10 ** rng.uniform(-2, 0))
            nn.init.zeros_(linear.bias)
        assert wl.MLP.from_torch(module).width == (40, 40)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", ["copy", "trace", "run", "build"])
def test_a_notice_that_was_made_an_error_is_not_blamed_on_the_module(place):
    def notice(here):
        if here == place:
            warnings.warn("going away", DeprecationWarning, stacklevel=1)

    class Noisy(nn.Module):
        def __getstate__(self):
            notice("copy")
            return super().__getstate__()

        def forward(self, x):
            notice("run" if isinstance(x, torch.Tensor) else "trace")
            return x.relu()

    def build(width):
        notice("build")
        return nn.Sequential(nn.Linear(8, width), Noisy(), nn.Linear(width, 3))

    def read():
        wl.MLP.from_torch(built(build, 40))

    with pytest.raises(DeprecationWarning, match="going away"):
        read()


def test_fresh_modules_never_look_trained_or_unusual(rng):
    for init in ["torch", "he"] * 100:
        p, width, k = rng.choice([1, 3, 20, 300], 3).tolist()
        net = wl.MLP(width=[width, 100], init=init)
        assert wl.MLP.from_torch(net.to_torch(p, k)) == net or init == "he"


def test_the_module_the_optimiser_and_the_random_state_are_left_alone(rng):
    module, data = (
        chain(nn.BatchNorm1d(40), nn.ReLU(), nn.Dropout()).eval(),
        random_data(rng, classes=3),
    )
    optimiser = torch.optim.AdamW(module.parameters())

    def state():
        settings = copy.deepcopy(optimiser.state_dict()), module.training, list(vars(module))
        tensors = [each.tolist() for each in (*module.state_dict().values(), torch.get_rng_state())]
        return settings, tensors, np.random.get_state()[1].tolist()  # noqa: NPY002

    before, recipe = state(), wl.Recipe.from_torch(optimiser, epochs=2, batch_size=10)
    for function in wl.train, wl.forecast:
        assert function(module, data, recipe=recipe).epochs.tolist() == [0, 1, 2]
    assert wl.tune(module, data, recipe).best.net == wl.MLP.from_torch(module)
    assert state() == before


def test_optimisers_are_read():
    def read(kind, **options):
        return wl.Recipe.from_torch(kind(chain().parameters(), **options), epochs=3, batch_size=9)

    both = {"epochs": 3, "batch_size": 9}
    assert read(torch.optim.Adam) == wl.Recipe(lr=1e-3, **both)
    assert read(torch.optim.AdamW) == wl.Recipe("adamw", lr=1e-3, **both)
    sgd = {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}
    assert read(torch.optim.SGD, **sgd) == wl.Recipe("sgd", **sgd, **both)
    for kind, options, message in (
        (torch.optim.RMSprop, {}, "RMSprop"),
        (torch.optim.Adam, {"amsgrad": True}, "amsgrad"),
    ):
        with pytest.raises(wl.InputError, match=message):
            read(kind, **options)
    optimiser = torch.optim.SGD(chain().parameters(), 0.1)
    torch.optim.lr_scheduler.LinearLR(optimiser, 0.5)
    with pytest.raises(wl.InputError, match="A scheduler drives"):
        read_recipe(optimiser)
    assert read_recipe(optimiser, warmup=5, schedule="constant").lr == 0.1
    optimiser = torch.optim.SGD(chain().parameters(), 0.1)
    torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.3, total_steps=9, cycle_momentum=False)
    assert read_recipe(optimiser, schedule="cosine").lr == 0.3
    torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.3, total_steps=9)
    with pytest.raises(wl.InputError, match="cycles the momentum"):
        wl.Recipe.from_torch(optimiser, epochs=1, schedule="cosine")


class Spelt(nn.Module):
    def __init__(self, forward, linear=nn.Linear):
        super().__init__()
        self.a, self.c, self.steps = linear(8, 40), linear(40, 3), forward

    def forward(self, x, hidden=False, *, mask=None):
        return x if hidden or mask is not None else self.steps(self, x)


class OwnStart(nn.Linear):
    def reset_parameters(self):
        nn.init.kaiming_normal_(self.weight)
        nn.init.zeros_(self.bias)


class StraightThrough(nn.Module):
    def forward(self, x):
        return x.relu().detach() + x - x.detach() if isinstance(x, torch.Tensor) else x.relu()


def plain(m, x):
    return m.c(m.a(x).relu())


def with_own_forward():
    module = chain(nn.ReLU())
    module[1].forward = torch.tanh
    return module


def by_autograd(module, X):
    outputs, weights = module(torch.tensor(X).float()), list(module.parameters())
    grads = (torch.autograd.grad(f, weights, retain_graph=True) for f in outputs.ravel())
    flat = torch.stack([torch.cat([part.ravel() for part in each]) for each in grads])
    rows = flat.reshape(len(X), -1)
    return (rows @ rows.T / 3).numpy()


HARMLESS = {
    "dropout of zero": lambda: chain(nn.Dropout(0.0), nn.ReLU(), last=[nn.Dropout(0.0)]),
    "compiled": lambda: torch.compile(chain(nn.ReLU()), backend="eager"),
    "compiled part": lambda: chain(torch.compile(nn.Sequential(nn.ReLU()), backend="eager")),
    "inline module": lambda: Spelt(lambda m, x: m.c(nn.ReLU()(m.a(x)))),
    "cast": lambda: Spelt(lambda m, x: plain(m, x.to(torch.float32))),
    "cast like the weights": lambda: Spelt(lambda m, x: plain(m, x.to(m.a.weight.dtype))),
    "cast between layers": lambda: Spelt(lambda m, x: m.c(m.a(x).float().clone().relu())),
    "kept aside": lambda: Spelt(
        lambda m, x: (setattr(m, "seen", x.detach().cpu()), plain(m, x))[1]
    ),
    "defaults": lambda: Spelt(plain),
}


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # as torch.compile runs the reference
@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_spellings_are_accepted(name, rng):
    module, X = HARMLESS[name](), rng.standard_normal((3, 8))
    assert wl.MLP.from_torch(module) == wl.MLP(width=[40])
    np.testing.assert_allclose(wl.empirical_ntk(module, X), by_autograd(module, X), atol=1e-4)


def test_subclasses_with_their_own_start_and_flattens_of_images_are_accepted():
    assert wl.MLP.from_torch(Spelt(plain, OwnStart)) == wl.MLP(width=[40], init="he")
    assert wl.MLP.from_torch(Spelt(lambda m, x: plain(m, x.flatten(-3)))) == wl.MLP(width=[40])


@pytest.mark.parametrize("read", [wl.MLP.from_torch, lambda m: wl.empirical_ntk(m, np.eye(8))])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: Spelt(lambda m, x: plain(m, 2 * x if isinstance(x, torch.Tensor) else x)),
            "its own outputs",
        ),
        (lambda: chain(nn.Softplus(-2)), "its own outputs"),
        (with_own_forward, "read as Linear, ReLU, Linear, but its own outputs"),
        (lambda: Spelt(lambda m, x: plain(m, x.to(torch.int64).float())), "cannot be described"),
        (lambda: chain(StraightThrough()), "its own gradients"),
        (lambda: Spelt(lambda m, x: m.c(nn.Linear(8, 40)(x))), "not one of its own"),
    ],
)
def test_a_module_that_computes_something_else_than_was_read_is_refused(make, message, read):
    with pytest.raises(wl.InputError, match=message) as caught:
        read(make())
    assert "must not branch" not in str(caught.value)


def test_a_branch_on_the_mode_is_followed_in_the_mode_that_matters(rng):
    module = Spelt(lambda m, x: plain(m, x) if m.training else plain(m, x).sigmoid()).eval()
    X = rng.standard_normal((3, 8))
    np.testing.assert_allclose(wl.empirical_ntk(module, X), by_autograd(module, X), atol=1e-5)
    with pytest.raises(wl.InputError, match=r"(?s)in evaluation mode.*pytorch\.forecast"):
        wl.MLP.from_torch(module)


def test_a_forward_that_is_replaced_on_the_instance_is_the_one_that_is_read():
    module = Spelt(plain)
    module.forward = types.MethodType(lambda m, x: m.c(m.a(x).tanh()), module)
    assert wl.MLP.from_torch(module) == wl.MLP("tanh", width=[40])


def test_a_network_that_magnifies_rounding_is_not_refused_for_that():
    net = wl.MLP("sin", 25, width=64, init=(3.0, 0.0))
    assert wl.MLP.from_torch(net.to_torch(8, 3)).depth == 25


def test_a_module_too_large_for_memory_is_refused():
    with pytest.raises(wl.MemoryBudgetError, match="Lower its width"):
        wl.MLP("relu", 2, width=10**7).to_torch(8, 3)


def read_recipe(optimiser, **options):
    return wl.Recipe.from_torch(optimiser, **{"epochs": 20, "batch_size": 9} | options)


def test_parameter_groups_must_have_equal_settings(rng):
    module = chain(nn.ReLU())

    def grouped(**last):
        groups = [{"params": module[0].parameters()}, {"params": module[2].parameters()} | last]
        return read_recipe(torch.optim.Adam(groups), epochs=1)

    assert grouped() == wl.Recipe(lr=1e-3, epochs=1, batch_size=9)
    assert wl.train(module, random_data(rng, classes=3), recipe=grouped()).method == "train"
    for name in "lr", "weight_decay":
        with pytest.raises(wl.InputError, match=f"(?s)groups differ in {name}.*pytorch.forecast"):
            grouped(**{name: 0.5})


def test_an_optimiser_with_a_hook_is_refused():
    optimiser = torch.optim.Adam(chain().parameters())
    optimiser.register_step_pre_hook(print)
    with pytest.raises(wl.InputError, match=r"(?s)hook on its step.*pytorch\.forecast"):
        read_recipe(optimiser)


def test_the_batches_are_not_guessed():
    optimiser = torch.optim.Adam(chain().parameters())
    with pytest.raises(wl.InputError, match="batch_size=None"):
        wl.Recipe.from_torch(optimiser, epochs=20)
    assert read_recipe(optimiser, batch_size=None) == wl.Recipe(lr=1e-3, epochs=20)


def test_a_cyclic_scheduler_needs_its_peak_rate():
    optimiser = torch.optim.SGD(chain().parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.CyclicLR(optimiser, 1e-5, 1e-3, cycle_momentum=False)
    with pytest.raises(wl.InputError, match=r"lr=0\.001"):
        read_recipe(optimiser, schedule="linear")
    assert read_recipe(optimiser, schedule="linear", lr=1e-3).lr == 1e-3
    del scheduler
    gc.collect()
    with pytest.raises(wl.InputError, match="peak rate, so give that as lr"):
        read_recipe(optimiser, schedule="linear")


def test_a_function_of_the_epoch_is_told_from_one_of_the_share():
    optimiser = torch.optim.Adam(chain().parameters())
    for schedule in lambda e: 0.95**e, lambda e: 0.1 ** (e // 10), lambda t: min(1, (t + 1) / 100):
        with pytest.raises(wl.InputError, match="name its argument share"):
            read_recipe(optimiser, schedule=schedule)
    for schedule in lambda s: 1 - s, lambda s: 0.1**s, lambda s: 1, lambda share: 0.95**share:
        assert read_recipe(optimiser, schedule=schedule).schedule is schedule


@pytest.mark.parametrize("name", ["cosine", "linear"])
def test_a_schedule_after_the_warm_up_is_that_of_sequential_lr(name):
    optimiser, schedulers = torch.optim.SGD(chain().parameters(), 0.1), torch.optim.lr_scheduler
    warmup = schedulers.LinearLR(optimiser, 1 / 5, total_iters=4)
    decay = (
        schedulers.CosineAnnealingLR(optimiser, 15)
        if name == "cosine"
        else schedulers.LinearLR(optimiser, 1, 0, 15)
    )
    both = schedulers.SequentialLR(optimiser, [warmup, decay], [5])
    recipe = read_recipe(optimiser, schedule=f"{name}_after_warmup", warmup=5)
    for step in range(20):
        assert rate_at(recipe, step, 20) == pytest.approx(optimiser.param_groups[0]["lr"])
        optimiser.step()
        both.step()
