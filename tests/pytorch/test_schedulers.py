"""A scheduler is followed exactly, or refused."""

import copy
import dataclasses
import pickle

import pytest
from oracles import random_data

import widelimit as wl
from widelimit._descriptions.recipe import rate_at

torch = pytest.importorskip("torch")
kinds = torch.optim.lr_scheduler
EPOCHS, BATCHES = 7, 3
SCHEDULERS = {
    "step": lambda o: kinds.StepLR(o, 2, 0.1),
    "lambda": lambda o: kinds.LambdaLR(o, lambda t: t / 5 * 0.9**t),
    "to zero": lambda o: kinds.LinearLR(o, 1, 0, 5),
    "restarts": lambda o: kinds.CosineAnnealingWarmRestarts(o, 3, 2),
    "one cycle": lambda o: kinds.OneCycleLR(o, 0.3, EPOCHS * BATCHES, cycle_momentum=False),
    "cyclic": lambda o: kinds.CyclicLR(o, 1e-3, 0.2, 2, cycle_momentum=False),
    "sequential": lambda o: kinds.SequentialLR(
        o, [kinds.LinearLR(o, 0.1, total_iters=2), kinds.CosineAnnealingLR(o, 19)], [2]
    ),
    "chained": lambda o: kinds.ChainedScheduler([kinds.ConstantLR(o), kinds.ExponentialLR(o, 0.9)]),
}


@pytest.fixture
def optimiser():
    return torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), 0.1, momentum=0.9)


def read(optimiser, scheduler, per_epoch=1, **options):
    options |= {"scheduler": scheduler, "scheduler_steps_per_epoch": per_epoch}
    return wl.Recipe.from_torch(optimiser, epochs=EPOCHS, batch_size=10, **options)


@pytest.mark.parametrize("per_epoch", [1, BATCHES])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_the_rates_are_those_of_the_loop(name, per_epoch, optimiser):
    scheduler = SCHEDULERS[name](optimiser)
    before = copy.deepcopy(optimiser.state_dict())
    recipe = read(optimiser, scheduler, per_epoch)
    assert optimiser.state_dict() == before
    assert pickle.loads(pickle.dumps(recipe)) == recipe
    for step in range(EPOCHS * BATCHES):
        wanted = optimiser.param_groups[0]["lr"]
        assert rate_at(recipe, step, EPOCHS * BATCHES) == pytest.approx(wanted, 1e-12, 1e-17)
        optimiser.step()
        if per_epoch == BATCHES or (step + 1) % BATCHES == 0:
            scheduler.step()


def test_the_rates_are_used_on_a_training_of_their_own_length_alone(optimiser, rng):
    net, data = wl.MLP(width=[8]), random_data(rng, n=25, classes=3)
    recipe = read(optimiser, kinds.StepLR(optimiser, 2 * BATCHES, 0), BATCHES)
    losses = wl.train(net, data, recipe=recipe).train_loss
    assert losses[1] != losses[2] == losses[-1]
    assert "schedule=<21 rates of StepLR>" in repr(wl.tune(net, data, recipe, rtol=0.5))
    with pytest.raises(wl.InputError, match="has 4 batches"):
        wl.train(net, random_data(rng, n=31), recipe=recipe)
    with pytest.raises(wl.InputError, match="read for 7 epochs"):
        wl.train(net, data, recipe=dataclasses.replace(recipe, epochs=8))


@pytest.mark.parametrize("options", [{}, {"warmup": 2}, {"lr": 0.5}])
@pytest.mark.parametrize("attach", [SCHEDULERS["step"], kinds.ReduceLROnPlateau])
def test_a_scheduler_is_never_dropped(attach, options, optimiser):
    scheduler = attach(optimiser)
    with pytest.raises(wl.InputError, match="scheduler"):
        read(scheduler.optimizer, None, None, **options)
    assert read(optimiser, None, None, schedule="constant", **options).schedule == "constant"


class Decay(kinds.LRScheduler):
    def get_lr(self):
        self.optimizer.param_groups[0]["weight_decay"] += 0.1
        return [0.1]


def stepped(optimiser):
    scheduler = SCHEDULERS["chained"](optimiser)
    optimiser.step()
    scheduler.step()
    return scheduler


@pytest.mark.parametrize(
    ("attach", "options", "message"),
    [
        (kinds.ReduceLROnPlateau, {}, "depend on the scores"),
        (stepped, {}, "already been stepped"),
        (Decay, {}, "more of the optimiser's settings"),
        (lambda o: kinds.OneCycleLR(o, 0.3, 3, cycle_momentum=False), {}, "fails at step"),
        (lambda o: kinds.StepLR(copy.deepcopy(o), 1), {}, "another optimiser"),
        (lambda o: kinds.LambdaLR(o, lambda t: 1 - t), {}, "rates run from -0.5"),
        (lambda o: "cosine", {}, "not an LRScheduler"),
        (lambda o: None, {}, "needs a scheduler"),
        (SCHEDULERS["step"], {"per_epoch": None}, "when it is stepped"),
        (SCHEDULERS["step"], {"warmup": 3}, "warmup does not go with"),
    ],
)
def test_what_cannot_be_followed_is_refused(attach, options, message, optimiser):
    with pytest.raises(wl.InputError, match=message):
        read(optimiser, attach(optimiser), **options)


def test_a_second_scheduler_is_not_overlooked(optimiser):
    both = kinds.StepLR(optimiser, 1), kinds.ConstantLR(optimiser)
    with pytest.raises(wl.InputError, match="ConstantLR drives the optimiser too"):
        read(optimiser, both[0])
