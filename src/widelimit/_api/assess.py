"""Is the network worth it on this data?"""

from __future__ import annotations

from collections.abc import Iterable

from widelimit import _checks
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Described, check_data
from widelimit._errors import InputError
from widelimit._results.assessment import Assessment
from widelimit._results.curve import Curve, is_of_other_data
from widelimit._runtime.memory import accounting
from widelimit._wording import named


def assess(
    curve: Curve | Iterable[Curve], data: Dataset | Described, *, trees: bool = True
) -> Assessment:
    """Set a curve's best test score beside simple baselines, and look for leaks in the data.

    The baselines are a constant guess, a linear model and, where scikit-learn is installed,
    gradient-boosted trees. Print the result for the summary that the command line gives.

    The score does not come from the rows that chose it, so it may be above the curve's least.

    Args:
        curve: From `forecast` or `train`, or a candidate's from `tune`. Of several, the best is
            judged.
        data: The data that the curve was computed on, scaled alike.
        trees: False leaves out the trees, which take a second or a few.

    >>> data = wl.GaussianMixture(200, 20, snr=4).sample(n_test=500, seed=0)
    >>> found = wl.assess(wl.forecast(wl.Network("relu", 2), data), data, trees=False)
    >>> list(found.baseline), found.baseline["the commonest class"]
    (['the commonest class', 'a linear model'], 0.5)
    """
    from widelimit._assessment.verdict import assessment

    curves = _checks.listed(curve, "curve", lambda each: _checks.instance(each, "curve", Curve))
    folds = [check_data(data)]
    if any(is_of_other_data(each, data) for each in curves):
        raise InputError(
            named("data") + " has other targets than the curve was computed on. Give that very "
            "description, or that data set with the same split and scaling."
        )
    if len({each.loss for each in curves}) > 1:
        raise InputError(named("curve") + " lists curves of different losses. Assess each apart.")
    with accounting():
        return assessment(curves, folds, _checks.flag(trees, "trees"))
