"""When an answer counts as the one that a release gave."""

import numpy as np
from programs import EXACT, SINGLE

SCORES = "train_loss", "test_loss", "train_error", "test_error", "ensemble_error"
# The least that a bar counts for. It stands in where there is none. And a bar of two standard
# errors, which real runs give, would fail some of the hundreds of points by chance.
STANDARD_ERRORS = 3
# The same, as a share of the loss, for a candidate that `tune` dropped. Its bar may come from two
# runs, which can agree by luck.
ROUGH_SHARE = 0.2
COPIES_OR_REAL = {"scale_model", "train"}  # `forecast` takes whichever costs less


def assert_holds(found, expected, tolerance, place="answer"):
    """Dicts may have gained keys. Numbers agree to a share of the largest in their list."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, tolerance, f"{place}[{key!r}]")
    elif isinstance(expected, list) and not all(type(item) is float for item in expected):
        assert len(found) == len(expected), place
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, tolerance, f"{place}[{i}]")
    elif isinstance(expected, list | float):
        assert np.shape(found) == np.shape(expected), place
        size = np.abs(expected).max(where=np.isfinite(expected), initial=0)
        np.testing.assert_allclose(found, expected, 0, tolerance * size + 1e-13, err_msg=place)
    else:
        assert found == expected, place


def assert_within_bars(found, expected, place="answer"):
    """Curves, and the losses of `tune`'s candidates, are estimates. The rest is exact."""
    if isinstance(expected, dict) and "train_loss" in expected and "stderr" in expected:
        _assert_curve_holds(found, expected, place)
    elif isinstance(expected, dict) and "lowest_loss" in expected:
        bars = _candidate_bar(found) + _candidate_bar(expected)
        _assert_near(found["lowest_loss"], expected["lowest_loss"], bars, place)
    elif isinstance(expected, dict):
        for key, value in expected.items():
            assert_within_bars(found[key], value, f"{place}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_within_bars(*pair, f"{place}[{i}]")
    else:
        assert_holds(found, expected, EXACT, place)


def _assert_near(found, expected, bars, place):
    """`bars` is the sum of the two, so the intervals must overlap.

    In quadrature, one sound point in twenty would fail, and there are hundreds of points.
    """
    assert np.shape(found) == np.shape(expected) == np.shape(bars), place
    assert np.isfinite(bars).all(), place
    gaps = np.abs(np.subtract(found, expected))
    assert np.all(gaps <= bars + 1e-13), f"{place} is {found}, not {expected} ± {bars}"


def _bar(curve, name):
    own = curve.get("error_bar", {}).get(name, 0)  # the first release has no such field
    return np.maximum(own, STANDARD_ERRORS * np.array(curve["stderr"][name]))


def _candidate_bar(loss):
    rough = ROUGH_SHARE * loss["lowest_loss"] if loss["dropped"] else 0
    return max(loss["error_bar"], STANDARD_ERRORS * loss["stderr"], rough)


def _assert_curve_holds(found, expected, place):
    for key, value in expected.items():
        own, where = found[key], f"{place}[{key!r}]"
        if value is None:
            assert own is None, where
        elif key in SCORES:
            _assert_near(own, value, _bar(found, key) + _bar(expected, key), where)
        elif key in ("stderr", "error_bar"):
            for name, errors in value.items():
                assert np.shape(own[name]) == np.shape(errors), f"{where}[{name!r}]"
        elif key == "test_spread":  # random too, but it comes with no bar
            assert np.shape(own) == np.shape(value), where
        elif key in ("best_step", "best_epoch"):  # noise may move it along a flat curve
            points = found["steps" if key == "best_step" else "epochs"]
            assert own == points[np.argmin(found["test_loss"])], where
        elif key == "method":
            assert own == value or {own, value} == COPIES_OR_REAL, where
        else:
            # The commands add baselines, which are fitted by iteration.
            assert_holds(own, value, SINGLE if key == "baseline" else EXACT, where)
