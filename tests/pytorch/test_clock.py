"""Planning by the clock. The clock is simulated, so no test depends on the machine's speed."""

import json
import pickle
import time

import numpy as np
import pytest

import widelimit as wl
from widelimit._pytorch.programs import probes
from widelimit.pytorch import forecast, plan

torch = pytest.importorskip("torch")
nn = torch.nn
WIDTH, STEPS = 1024, 24
X = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
Y = X.sin()


def build(d):
    return nn.Sequential(nn.Linear(4, d), nn.Tanh(), nn.Linear(d, d // 8), nn.Linear(d // 8, 4))


class Loop:
    """A `train` that spends simulated seconds. `work` is that of a step at the real width."""

    def __init__(self, work, loader=0.0, launch=0.0, start=0.0, once=0.0, epoch=0.0, scoring=0.0):
        vars(self).update(locals())
        self.now, self.ended = 0.0, []

    def step_seconds(self, width):
        return self.loader + max(self.launch, self.work * (width / WIDTH) ** 2)

    def real_seconds(self):
        return self.start + (STEPS + 4 * self.scoring) * self.step_seconds(WIDTH) + 4 * self.epoch

    def __call__(self, model):
        width, optimizer = model[0].out_features, torch.optim.SGD(model.parameters(), 1e-3)
        self.now, self.once = self.now + self.start + self.once, 0.0
        for _ in range(4):
            self.now += self.epoch
            for _ in range(STEPS // 4):
                optimizer.zero_grad()
                (loss := (model(X) - Y).square().mean() + 3).backward()
                self.now += self.step_seconds(width)
                optimizer.step()
            self.now += self.scoring * self.step_seconds(width)
            yield {"loss": loss.item()}
        self.ended.append(width)


@pytest.fixture
def timed_loop(monkeypatch):
    def made(**times):
        loop = Loop(**times)
        monkeypatch.setattr(time, "perf_counter", lambda: loop.now)
        return loop

    return made


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large model is not built until narrower ones have been timed."""
    if request.param == "large":
        monkeypatch.setattr(probes, "BUILT_WHOLE", 0)
    return request.param


KINDS = {
    "arithmetic": {"work": 10, "launch": 0.01},
    "scoring": {"work": 10, "launch": 0.01, "scoring": 6},
    "short": {"work": 0.1, "launch": 0.002},
    "some loader": {"work": 1, "loader": 0.1},
    "slow loader": {"work": 0.1, "loader": 0.5},
    "launches": {"work": 0.5, "launch": 0.4},
    "some start-up": {"work": 5, "launch": 0.01, "start": 2},
    "slow start-up": {"work": 0.5, "launch": 0.01, "start": 10},
    "workers at each epoch": {"work": 0.1, "launch": 0.01, "epoch": 5},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_forecast_costs_little_more_than_a_real_run_and_knows_its_time(kind, size, timed_loop):
    loop = timed_loop(**KINDS[kind])
    cost, real = forecast(build, loop, WIDTH).cost, loop.real_seconds()
    assert cost.seconds == pytest.approx(loop.now)
    assert cost.seconds <= max(1.5 * real, 3)
    assert cost.real_seconds == pytest.approx(real, rel=0.25)
    assert cost.runs.get(WIDTH, 0) <= 1


def test_a_long_run_is_forecast_from_one_run_at_each_of_three_widths(size, timed_loop):
    loop = timed_loop(work=10, launch=0.3)
    planned = plan(build, loop, WIDTH)
    assert (planned.runs, loop.ended) == ({64: 1, 128: 1, 256: 1}, [])
    assert planned.share == pytest.approx(0.12, abs=0.06)
    cost = forecast(build, loop, WIDTH).cost
    assert planned.runs.keys() <= cost.runs.keys()
    assert cost.seconds < loop.real_seconds() / 3


def test_a_dear_third_width_is_left_out(timed_loop):
    def from_256(d):
        assert d >= 256
        return build(d)

    loop = timed_loop(work=10, loader=0.3)
    assert plan(from_256, loop, 3 * WIDTH // 2).runs == {256: 1, 512: 1}
    cost = forecast(from_256, loop, 3 * WIDTH // 2).cost
    assert cost.runs == {256: 1, 512: 1}
    assert cost.seconds < cost.real_seconds / 3


def test_a_very_short_program_may_have_two_seconds_for_repeats(timed_loop):
    loop = timed_loop(work=0.02, launch=0.0005)
    cost = forecast(build, loop, WIDTH).cost
    assert WIDTH not in cost.runs
    assert sum(cost.runs.values()) > 3
    assert cost.seconds <= 2


def test_wider_copies_are_taken_where_they_are_free(timed_loop):
    loop = timed_loop(work=5, launch=1.3)
    assert list(plan(build, loop, 8 * WIDTH).runs) == [256, 512, 1024]


def test_where_copies_save_nothing_the_real_model_is_trained_once(timed_loop):
    loop = timed_loop(work=0.1, loader=0.5)
    assert "would save nothing" in repr(plan(build, loop, WIDTH))
    found = forecast(build, loop, WIDTH)
    assert (found.cost.runs, loop.ended) == ({WIDTH: 1}, [WIDTH])
    assert "trained once" in found.notes[0]
    torch.manual_seed(1)
    other = [report["loss"] for report in loop(build(WIDTH))]
    assert np.all(np.abs(found["loss"] - other) < found.error_bar["loss"])


@pytest.mark.parametrize("kind", ["arithmetic", "slow loader"])
def test_the_runs_of_a_forecast_give_its_scores_again(kind, timed_loop):
    first = forecast(build, timed_loop(**KINDS[kind]), WIDTH, seed=4)
    again = forecast(build, timed_loop(work=1), WIDTH, seed=4, copies=first.cost.runs)
    assert again.cost.runs == first.cost.runs
    assert again["loss"].tolist() == first["loss"].tolist()
    assert again.error_bar["loss"].tolist() == first.error_bar["loss"].tolist()


def test_listed_widths_give_one_answer_whatever_the_clock(timed_loop):
    loops = ({"work": 1e-3}, {"work": 10, "loader": 3})
    one, other = (forecast(build, timed_loop(**each), WIDTH, copies=[64, 128]) for each in loops)
    assert one["loss"].tolist() == other["loss"].tolist()


@pytest.mark.parametrize("copies", [None, [32, 64]])
def test_a_start_up_that_is_paid_once_is_no_reason_to_refuse(copies, timed_loop):
    loop = timed_loop(work=1, launch=0.01, once=20)
    cost = forecast(build, loop, WIDTH, seconds=15, copies=copies).cost
    assert cost.real_seconds == pytest.approx(loop.real_seconds(), rel=0.25)


def test_seconds_is_kept(timed_loop):
    loop = timed_loop(work=10, launch=0.05)
    assert forecast(build, loop, WIDTH, seconds=30).cost.seconds <= 30


def test_a_plan_can_be_stored_and_shown(timed_loop):
    planned = plan(build, timed_loop(work=10, launch=0.3), WIDTH)
    assert pickle.loads(pickle.dumps(planned)).to_dict() == json.loads(
        json.dumps(planned.to_dict())
    )
    assert planned.to_frame()["runs"].tolist() == [1, 1, 1, 0]
    assert planned.plot().lines[0].get_ydata()[-1] == pytest.approx(10)
    assert "1 of width 64, 1 of width 128" in repr(planned)


def test_plan_raises_the_error_of_a_program_that_fails():
    with pytest.raises(ZeroDivisionError):
        plan(build, lambda model: 1 / 0, WIDTH)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copies": {64: 3}}, "at least two widths"),
        ({"copies": {64: 1, 2048: 1}}, "at least two widths"),
        ({"copies": {64: 1, 128: 0}}, "a count in copies"),
        ({"copies": {64: 1, 128: 1}, "rtol": 0.1}, "leave rtol out"),
    ],
)
def test_bad_counts(options, message):
    with pytest.raises(wl.InputError, match=message):
        forecast(build, Loop(1), WIDTH, **options)
