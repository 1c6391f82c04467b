"""The estimator, on made-up runs whose true value is known."""

import numpy as np
import pytest

from widelimit._copies.estimator import (
    ANY_TREND,
    PLAIN_TREND,
    Scale,
    Trend,
    extrapolate,
    usual_scale,
)
from widelimit._copies.records import Run
from widelimit._copies.smoothing import denoised, jagged_share

POSITIVE, REAL, COUNTS = usual_scale(0, 1, None), 2000, {64: 6, 128: 3, 256: 2}


def runs(rng, truth, counts=COUNTS, power=PLAIN_TREND.power, shared=0.05, own=0.02, lasting=False):
    """Copies of width 64 lie 35% above the truth."""
    size = 1 if lasting else len(truth)
    luck, found = shared * rng.standard_normal((max(counts.values()), size)), {}
    for width, count in counts.items():
        trend = 0.3 * (width**-power - REAL**-power) / 64**-power
        for number in range(count):
            noise = luck[number] + own * rng.standard_normal(size)
            found[Run(width, number)] = truth * np.exp(trend + noise)
    return found


@pytest.mark.parametrize("power", [PLAIN_TREND.power, 1, 0.75])
@pytest.mark.parametrize("lasting", [False, True], ids=["jagged", "smooth"])
def test_the_error_bar_holds_the_truth_and_is_not_idle(power, lasting, rng):
    truth, inside, bars = 1 / np.sqrt(np.arange(1, 9)), [], []
    for _ in range(150):
        found = extrapolate(
            runs(rng, truth, power=power, lasting=lasting), REAL, POSITIVE, PLAIN_TREND
        )
        inside.append(np.abs(found.value - truth) <= found.error_bar)
        bars.append(found.error_bar / truth)
    assert np.mean(inside) > 0.93
    assert np.median(bars) < 0.16


@pytest.mark.parametrize("power", [0.5, 0.9])
def test_a_power_that_is_certain_is_followed_exactly(power, rng):
    truth = np.array([3.0, 2.0])
    made = runs(rng, truth, power=power, shared=0, own=0)
    found = extrapolate(made, REAL, POSITIVE, Trend(power, 0))
    np.testing.assert_allclose(found.value, truth, rtol=1e-6)


@pytest.mark.parametrize("power", [0.4, 0.5, 1.0, 1.1])
def test_the_copies_correct_the_power_that_was_expected(power, rng):
    made = runs(rng, np.ones(8), power=power, shared=0, own=1e-3)
    fitted, fixed = (extrapolate(made, REAL, POSITIVE, Trend(0.7, each)) for each in (0.2, 0))
    assert np.all(np.abs(fitted.value - 1) < 0.7 * np.abs(fixed.value - 1))
    assert np.all(np.abs(fitted.value - 1) < fitted.error_bar)


@pytest.mark.parametrize("power", [0.3, 1.5])
def test_the_bar_covers_a_bend_that_the_copies_show(power, rng):
    found = extrapolate(
        runs(rng, np.ones(1), power=power, shared=0, own=1e-4), REAL, POSITIVE, PLAIN_TREND
    )
    assert 0.01 < abs(found.value - 1) < found.error_bar


@pytest.mark.parametrize("counts", [{64: 1, 128: 1, 256: 1}, {REAL: 1}], ids=["copies", "real"])
@pytest.mark.parametrize("luck", [0.005, 0.05])
def test_with_no_repeat_the_reports_show_the_scatter(counts, luck, rng):
    truth, inside = 1 + 1 / np.arange(1, 13), []
    for _ in range(100):
        made = runs(rng, truth, counts, power=rng.normal(0.65, 0.2), shared=luck, own=luck)
        found = extrapolate(made, REAL, POSITIVE, ANY_TREND)
        inside.append(np.abs(found.value - truth) <= found.error_bar)
    assert np.mean(inside) > 0.93


def test_the_bar_allows_for_spikes_where_runs_scatter(rng):
    calm, wild = (runs(rng, np.ones(8), shared=0, own=luck) for luck in (0.01, 0.08))
    for made, least, most in (calm, 0.99, 1.05), (wild, 1.3, 5):
        bars = [
            extrapolate(made, REAL, POSITIVE, trend).error_bar.mean()
            for trend in (ANY_TREND, ANY_TREND._replace(spikes=0))
        ]
        assert least < bars[0] / bars[1] < most


def test_repeats_of_the_narrowest_remove_luck_that_all_widths_share(rng):
    def error(counts):
        made = (
            runs(rng, np.ones(3), counts, shared=0.1, own=0.005, lasting=True) for _ in range(60)
        )
        return np.std([extrapolate(each, REAL, POSITIVE, PLAIN_TREND).value for each in made])

    assert error({64: 32, 128: 4, 256: 4}) < 0.6 * error({64: 4, 128: 4, 256: 4})


def test_real_runs_leave_no_bend(rng):
    made = runs(rng, np.ones(2), {REAL: 5}, lasting=True)
    found = extrapolate(made, REAL, POSITIVE, PLAIN_TREND)
    np.testing.assert_allclose(found.value, np.mean(list(made.values()), axis=0))
    np.testing.assert_allclose(found.stderr, np.std(list(made.values()), axis=0, ddof=1) / 5**0.5)
    assert not found.bend.any()


def test_scores_keep_to_their_range_and_may_be_negative():
    made = {Run(64, 0): 0.9, Run(64, 1): 0.9, Run(128, 0): 0.97}
    made = {run: np.array([value]) for run, value in made.items()}
    assert extrapolate(made, REAL, usual_scale(0.9, 0.97, (0, 1)), PLAIN_TREND).value == 1
    below = extrapolate(
        {run: value - 0.95 for run, value in made.items()}, REAL, Scale(), Trend(0.9, 0)
    )
    assert below.value == pytest.approx(0.09, abs=0.005)


def test_neighbours_smooth_a_jagged_curve_but_keep_a_real_turn(rng):
    truth, noise = np.where(np.arange(40) < 20, 1.0, 0.5), np.full(40, 0.03**2)
    made = truth + 0.03 * rng.standard_normal((200, 40))
    smoothed = np.array([denoised(each, noise)[0] for each in made])
    assert np.std(smoothed - truth) < 0.75 * 0.03
    assert np.abs(smoothed.mean(axis=0) - truth).max() < 0.02


def test_lasting_luck_is_not_taken_for_jaggedness(rng):
    assert jagged_share(rng.standard_normal((50, 30))) > 0.9
    assert jagged_share(rng.standard_normal((50, 1)) * np.ones(30)) == 0
