"""The planner is a pure function, so it is tested without any training."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from widelimit._copies import planner
from widelimit._copies.experiment import History
from widelimit._copies.planner import Planner, Uncertainty
from widelimit._copies.records import Run, counts_by_width

NOISY, BENT = Uncertainty(0.2, 0.3, 0.01, 0.5), Uncertainty(0.01, 0.02, 0.2, 0.5)
PRECISE = Uncertainty(0.005, 0.02, 0.01, 0.5)


def make(real_width=4096, real_cost=1e13, **options):
    def cost(runs):
        return sum(real_cost * (run.width / real_width) ** 2 for run in runs)

    widths = [2**k for k in range(4, 12) if 1.5 * 2**k <= real_width]
    return Planner([*widths, real_width], real_width, cost, **options)


def follow(plan, estimates):
    """The batches that it asks for, when these estimates come back in turn."""
    done, batches, estimate = [], [], None
    for following in estimates:
        if not (batch := plan(History(done, (), estimate))):
            break
        assert not set(batch.runs) & set(done)
        done, estimate = [*done, *batch.runs], following
        batches.append(counts_by_width(batch.runs))
    return batches, done


shares = st.floats(0, 1)


@given(
    st.integers(400, 50_000),
    st.floats(1e9, 1e15),
    st.lists(st.builds(Uncertainty, shares, shares, shares, st.floats(0.02, 1)), min_size=9),
)
def test_no_estimate_takes_it_past_its_budget(real_width, real_cost, estimates):
    plan = make(real_width, real_cost)
    spent = plan.cost(follow(plan, estimates)[1])
    assert spent <= max(planner.LARGEST_SHARE * real_cost, planner.SMALL_BUDGET)


def test_a_precise_estimate_needs_only_the_first_runs():
    assert follow(make(1024), [PRECISE] * 3)[0] == [{64: 3, 128: 2, 256: 1}]
    assert follow(make(real_cost=1e12), [PRECISE] * 3)[0] == [{64: 12, 128: 8, 256: 4}]


def test_a_forecast_need_not_be_much_more_precise_than_one_run():
    assert len(follow(make(), [Uncertainty(0.1, 0.4, 0.01, 0.5)] * 3)[0]) == 1


def test_widths_are_settled_before_repeats():
    both = Uncertainty(0.1, 0.2, 0.2, 0.5)
    batches, _ = follow(make(real_cost=1e12), [both, both, NOISY, PRECISE])
    assert batches[1:3] == [{512: 1}, {1024: 1}]
    assert max(batches[3]) <= 1024


def test_luck_that_lasts_is_averaged_in_the_narrowest_copies():
    _, done = follow(make(real_cost=1e12), [NOISY._replace(own_share=0.05)] * 3)
    counts = counts_by_width(done)
    assert counts[64] > 5 * counts[256]


def test_rtol_buys_accuracy_at_any_cost():
    plan = make(rtol=0.01)
    assert max(follow(plan, [BENT] * 9)[1]).width == 4096
    assert plan.cost(follow(plan, [NOISY] * 9)[1]) > 10 * plan.cost([Run(4096, 0)])


@pytest.mark.parametrize(("width", "cost"), [(4096, 4e10), (60, 1e13)])
def test_real_training_is_chosen_where_it_is_cheaper(width, cost):
    batch = make(width, cost)(History())
    assert counts_by_width(batch.runs) == {width: 3}
    assert "cheaper" in batch.reason


def test_little_time_buys_narrower_copies():
    assert max(make()(History(affordable=1e10)).runs).width == 64


def test_a_divergence_sends_it_wider_and_then_ends_it():
    assert counts_by_width(make()(History((), [Run(128, 0)])).runs) == {256: 2, 512: 1}
    assert make()(History((), [Run(2048, 0)])) is None


def test_a_run_that_is_missing_is_made_and_none_is_made_twice():
    done = [Run(64, 2), Run(256, 0)]
    assert make(1024)(History(done)).runs == [Run(64, 0), Run(64, 1), Run(128, 0), Run(128, 1)]
