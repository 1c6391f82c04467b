"""Would more width, or more rows, help?"""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from widelimit import _checks
from widelimit._assessment import regime
from widelimit._backends import backend_name, choose_backend
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.described import Data, Described, check_data, output_count
from widelimit._descriptions.layers import KERNELS, Layers
from widelimit._descriptions.mlp import as_network, lower_for_kernels
from widelimit._descriptions.network import Network
from widelimit._errors import InputError
from widelimit._results.sizes import LearningCurve, WidthCurve
from widelimit._runtime.memory import accounting
from widelimit._types import Array
from widelimit._wording import named

REACH = 16  # times the rows at hand, beyond which no forecast has been checked
ORDERS, MOST_ORDERS = 4, 10_000


def _check_rows(data: Dataset) -> None:
    from widelimit._solvers.sizes.widths import FEWEST_ROWS

    if data.y_test is None:
        raise InputError(
            "The curve is of test scores, but the data has no test labels. Hold some rows out with "
            + named("test_fraction", spelt="Dataset.split")
            + ".",
            argument="data",
        )
    if data.n < FEWEST_ROWS:
        raise InputError(
            f"The data has {data.n} training rows, and with fewer than {FEWEST_ROWS} the curve is "
            "mostly luck. Give it more.",
            argument="data",
        )


def _checked(net: Any, data: Data, kernel: str) -> Layers:
    """Check the network and the data, and return the network's layers."""
    if isinstance(data := check_data(data), Dataset):
        _check_rows(data)
    net = as_network(net)
    layers = lower_for_kernels(net, data.p, output_count(data), tangent=kernel == "ntk")
    if isinstance(net, Network):
        regime.check_samples(layers.trained_by(kernel), data)
    else:
        regime.check_scale(data.X if isinstance(data, Dataset) else data)
    return layers


def _sizes(values: Any, name: str) -> Array:
    return np.array(_checks.listed(values, name, lambda each: _checks.integer(each, name)))


def _ridge(ridge: Any) -> float | None:
    """Return the argument `ridge`, or None if it is to be chosen."""
    if isinstance(ridge, str) and ridge == "auto":
        return None
    return _checks.number(ridge, named("ridge") + ", unless 'auto',")


def width_curve(
    net: Any,
    data: Dataset | Described,
    widths: Any = None,
    *,
    ridge: float | str = 0.0,
    backend: str | None = None,
) -> WidthCurve:
    """The test loss against the width, when only the readout trains: double descent on your data.

    The last hidden layer has h random units Φ, and the readout minimises ‖y − Φθ‖² + ridge·‖θ‖².
    Its mean prediction is regression on the conjugate kernel, with eigenvalues d, at the larger
    ridge e that solves

        ridge/e + (1/h) Σ d/(d + e) = 1

    The variance has a formula too, so one eigendecomposition serves every width. Both are corrected
    for the readout's bias, and for units that are less active than others. Earlier hidden
    layers count as infinitely wide. docs/sizes.md is the guide.

    Args:
        net: As in `kernels`. If it has a width, that is among the default `widths`.
        data: At least 50 training rows with test labels, or described data of any size.
        widths: By default, from a few units to 64 for each row, and densest near the peak.
        ridge: Without one the peak is at its tallest. "auto" takes the best at infinite width, as
            in `learning_curve`.

    Raises:
        MemoryBudgetError: If six n × n matrices do not fit. It says how many rows would.

    >>> data = wl.GaussianMixture(100, 20, snr=4).sample(n_test=500, seed=0)
    >>> curve = wl.width_curve(wl.Network("relu", 1), data, [20, 90, 5000])
    >>> curve.peak_width, curve.test_loss.argmax().item()
    (100, 1)
    """
    from widelimit._kernels.exact import exact_kernel
    from widelimit._solvers.sizes.rows import Prefixes
    from widelimit._solvers.sizes.width_curve import curve_by_width
    from widelimit._solvers.sizes.widths import RandomFeatures, require_dense_solver

    penalty = _ridge(ridge)
    widths = None if widths is None else _sizes(widths, "widths")
    layers = _checked(net, data, "ck")
    place = choose_backend(backend_name(backend), 10 * data.n**3)
    with accounting(), place.running():
        if isinstance(data, Described):
            from widelimit._solvers.sizes.described import chosen_ridge, described_readouts

            wide = layers.trained_by("ck").with_widths(None)
            penalty = chosen_ridge(wide, data, 0, place) if penalty is None else penalty
            fit = described_readouts(wide, data, penalty, place)
            return curve_by_width(layers, fit, widths, penalty)
        kernel = exact_kernel(layers, "ck", data.X, place)
        require_dense_solver(kernel, data)
        if penalty is None:
            order = np.random.default_rng(0).permutation(data.n)
            penalty = Prefixes(layers, "ck", data, place).best_ridge(order)
        return curve_by_width(
            layers, RandomFeatures(layers, kernel, data, penalty), widths, penalty
        )


def _orders(orders: Any, n: int, seed: int | None) -> list[Array]:
    if isinstance(orders, numbers.Real):
        rng = np.random.default_rng(seed)
        return [
            rng.permutation(n) for _ in range(_checks.integer(orders, "orders", 1, MOST_ORDERS))
        ]
    given = np.atleast_2d(_checks.any_array(orders, "orders"))
    whole = given.dtype.kind in "iu" and given.ndim == 2 and given.shape[1] == n and len(given)
    if not (whole and (np.sort(given, axis=1) == np.arange(n)).all()):
        raise InputError(
            named("orders") + f" must be a count, or permutations of the numbers 0 to {n - 1}."
        )
    return list(given)


def learning_curve(
    net: Any,
    data: Dataset | Described,
    rows: Any = None,
    *,
    kernel: str = "ntk",
    ridge: float | str = "auto",
    orders: Any = ORDERS,
    seed: int | None = 0,
    backend: str | None = None,
) -> LearningCurve:
    """The test loss against the number of training rows: measured on yours, and forecast beyond.

    The network is infinitely wide, and trained to the end. With Θ its kernel on the first n rows,

        mean prediction = Θ* (Θ + ridge)⁻¹ y

    One Cholesky factor gives that exactly at every n. Beyond `data.n`, the curve's own trend is
    mixed with a forecast from the spectrum, with an `error_bar`. docs/sizes.md is the guide.

    Args:
        net: As in `kernels`.
        data: At least 50 training rows with test labels, or described data. That takes the formula
            at each size where it holds, and otherwise the mean over samples.
        rows: The sizes, which on a data set go up to 16 times `data.n`. By default each is √2 times
            the last. On described data they are twice as dense, and end at `data.n`.
        kernel: "ntk" trains every layer, and "ck" the readout alone. On described data, the width
            of the last hidden layer then counts, for one network that starts from zero.
        ridge: The same at every size. "auto" takes the one with the least leave-one-out error, on
            up to 1,500 of the training rows, or by the formula the least test loss at `data.n`.
        orders: How many random orders of a data set's rows to average, or those permutations.

    >>> data = wl.GaussianMixture(200, 20, snr=4).sample(n_test=500, seed=0)
    >>> wl.learning_curve(wl.Network("relu", 2), data, [50, 200, 800]).extrapolated
    array([False, False,  True])
    """
    from widelimit._solvers.sizes.learning_curve import curve_by_rows
    from widelimit._solvers.sizes.rows import Prefixes

    kernel, seed = _checks.choice(kernel, "kernel", KERNELS), _checks.seed(seed)
    penalty = _ridge(ridge)
    rows = None if rows is None else _sizes(rows, "rows")
    layers = _checked(net, data, kernel)
    if isinstance(data, Described):
        from widelimit._solvers.sizes.described import described_by_rows

        if not (isinstance(orders, int) and orders == ORDERS):
            raise InputError(named("orders") + " is for a Dataset's rows. Leave it out.")
        layers, most = layers.trained_by(kernel), data.n if rows is None else int(rows.max())
        regime.check_width(layers, most, counts_readout=True)
        place = choose_backend(backend_name(backend), most**3)
        with accounting(), place.running():
            return described_by_rows(layers, data, rows, penalty, seed, place)
    if rows is not None and rows.max() > REACH * data.n:
        raise InputError(
            named("rows") + f" goes to {rows.max():,}, but a forecast reaches only {REACH} times "
            f"the {data.n:,} training rows. Ask for at most {REACH * data.n:,}."
        )
    regime.check_width(layers, data.n)
    shuffles = _orders(orders, data.n, seed)
    place = choose_backend(backend_name(backend), len(shuffles) * data.n**3 / 3)
    with accounting(), place.running():
        return curve_by_rows(Prefixes(layers, kernel, data, place), data, rows, shuffles, penalty)
