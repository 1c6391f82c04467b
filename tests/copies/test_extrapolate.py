"""`pytorch.extrapolate`, on runs that were made elsewhere."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

import widelimit as wl
from widelimit.pytorch import extrapolate

# Final losses of GPTs in μP, from Yao and Wang, "Research without Re-search" (2023).
PUBLISHED = {128: 3.9181, 256: 3.6054, 512: 3.3542, 1024: 3.1797, 3072: 3.0425}


def curve(width):
    return 2 + 1 / np.arange(1, 7) + 4 / width**0.6


def runs(widths=(64, 128, 256)):
    return {width: [{"test_loss": curve(width).tolist()}] for width in widths}


@pytest.mark.parametrize("widths", [(128, 256, 512), (256, 512, 1024)])
def test_published_runs(widths):
    found = extrapolate({width: [{"loss": PUBLISHED[width]}] for width in widths}, 3072)
    gap = abs(found["loss"][0] - PUBLISHED[3072])
    assert gap < min(0.03 * PUBLISHED[3072], found.error_bar["loss"][0])
    assert found.error_bar["loss"][0] < 0.08 * PUBLISHED[3072]


def test_every_form_of_a_run_and_widths_from_json():
    found = extrapolate(runs(), 4096)
    np.testing.assert_allclose(found["test_loss"], curve(4096), rtol=0.01)
    as_reports = {w: [[{"test_loss": each} for each in curve(w)]] for w in (64, 128, 256)}
    again = extrapolate(json.loads(json.dumps(as_reports)), 4096)
    assert again.to_dict() == found.to_dict()
    assert found.cost.runs == {64: 1, 128: 1, 256: 1}


def test_it_needs_no_pytorch():
    code = "import sys; sys.modules['torch'] = None; import widelimit as wl; "
    code += f"wl.pytorch.extrapolate({runs()}, 4096)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_bounds_are_kept():
    given = {width: [{"r2": value}] for width, value in {64: 0.9, 128: 0.96, 256: 0.995}.items()}
    assert (
        extrapolate(given, 4096, bounds={"r2": (0, 1)})["r2"] <= 1 < extrapolate(given, 4096)["r2"]
    )


def test_a_narrow_run_that_diverged_is_left_out_and_that_is_said():
    with pytest.warns(wl.RegimeWarning, match=r"runs\[32\]\[0\] diverged"):
        found = extrapolate(runs() | {32: [{"test_loss": math.nan}]}, 4096)
    assert found["test_loss"].tolist() == extrapolate(runs(), 4096)["test_loss"].tolist()
    with pytest.raises(wl.DivergenceError, match=r"runs\[256\]\[0\]"):
        extrapolate(runs() | {256: [{"test_loss": math.inf}]}, 4096)


def test_unstable_runs_are_marked_and_their_bar_holds():
    """These are of a small GPT at a rate of 0.1, with two real runs of width 512."""
    losses = {
        32: [[28.74, 13.43, 7.8, 6.36], [65.9, 21.06, 10.69, 9.6]],
        64: [[43.39, 15.94, 6.11, 5.66], [43.65, 16.88, 8.87, 9.46]],
        128: [[42.84, 15.42, 9.71, 8.02]],
    }
    with pytest.warns(wl.AccuracyWarning, match="unstable"):
        found = extrapolate({w: [{"loss": run} for run in own] for w, own in losses.items()}, 512)
    assert "unstable" in found.notes[0]
    for real in [54.34, 11.2, 9.51, 5.01], [57.31, 15.41, 8.21, 7.68]:
        assert np.all(np.abs(found["loss"] - real) < found.error_bar["loss"])


@pytest.mark.parametrize("name", ["loss", "train_loss", "loss/train"])
def test_a_last_batchs_loss_beside_a_test_loss_draws_no_warning(name, rng):
    given = {
        width: [{"test_loss": curve(width), name: 3 * rng.lognormal(0, 0.5, 6)} for _ in range(2)]
        for width in (64, 128, 256)
    }
    assert not extrapolate(given, 4096).notes


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (runs([64]), {}, "at least two widths"),
        ({}, {}, "at least two widths"),
        ([1, 2], {}, "must be like"),
        (runs() | {512: [{"loss": [1] * 6}]}, {}, "Give the same scores in every run"),
        (runs() | {512: []}, {}, "width 512 a list of runs"),
        (runs() | {512: {"test_loss": 2}}, {}, "width 512 a list of runs"),
        (runs() | {512: [2.5]}, {}, r"runs\[512\]\[0\] is in no form"),
        (runs([64, 8192]), {}, "above the real one"),
        (runs() | {"wide": []}, {}, "a width in runs"),
        (runs(), {"bounds": {"los": (0, 9)}}, "names 'los'"),
    ],
)
def test_bad_input(given, options, message):
    with pytest.raises(wl.InputError, match=message):
        extrapolate(given, 4096, **options)


def test_reports_at_different_steps_are_refused():
    runs = {w: [[{"step": k * w, "loss": 4 - k / 10} for k in (1, 2)]] for w in (100, 200, 400)}
    with pytest.raises(wl.InputError, match=r"by position.*step=100 where.* has 200"):
        wl.pytorch.extrapolate(runs, 1000)


def test_a_bare_number_is_answered_with_the_form_of_a_run():
    with pytest.raises(wl.InputError, match=r"returned float, and no scores\. Give \{128"):
        wl.pytorch.extrapolate({128: [3.9], 256: [3.6]}, 1000)
