"""Figure 1 and Table 1 of Du, Ling, Qiu and Liao."""

from __future__ import annotations

import time
import warnings
from typing import Any

import numpy as np

from widelimit._api.forecast import forecast
from widelimit._api.train import train
from widelimit._backends import backend_name
from widelimit._descriptions.descent import DescentOptions
from widelimit._descriptions.mixture import GaussianMixture
from widelimit._descriptions.network import Network, infinitely_wide, lower
from widelimit._errors import RegimeWarning
from widelimit._methods import takes_infinite_width
from widelimit._reproduce.figure import Figure, Lab, Panel, Series
from widelimit._theory.asymptotic import DEFAULT_RTOL, asymptotic_curve
from widelimit._types import Array

STEPS, LR = np.arange(501), 0.01
SIZES = {False: (520, 500, 1000), True: (5200, 5000, 10_000)}  # n, p and width, by `full`
# Each method's label in a legend. The theorems are the paper's.
METHODS = {
    "train": "real descent",
    "kernel": "exact NTK",
    "equivalent": "Theorem 3",
    "asymptotic": "Theorem 4",
    "linearized": "finite width, linearised",
}


def _describe_sizes(lab: Lab) -> str:
    n, p, width = SIZES[lab.full]
    return f"n={n}, p={p}, three centred layers of {width}, lr={LR}, one run"


def _run(lab: Lab, method: str, activation: str, snr: float) -> dict[str, Array]:
    """Return one method's training loss, its terms and the seconds that it took, from the cache."""
    n, p, width = SIZES[lab.full]
    net, mixture = Network(activation, 3, width=width, centered=True), GaussianMixture(n, p, snr)

    def work() -> dict[str, Any]:
        # The paper has training losses alone, so the samples come without test rows.
        data = mixture if method in ("asymptotic", "linearized") else mixture.sample(seed=lab.seed)
        start = time.perf_counter()
        if method == "train":
            curve = train(net, data, STEPS, lr=LR, seed=lab.seed)
        elif method == "asymptotic":
            # The theorem itself is on trial here, also where `forecast` would not trust it.
            descent = DescentOptions.checked(STEPS, LR, False, "sum", 0.0, False)
            curve = asymptotic_curve(lower(infinitely_wide(net)), mixture, descent, DEFAULT_RTOL)
        else:
            forecast_net = infinitely_wide(net) if takes_infinite_width(method) else net
            curve = forecast(forecast_net, data, STEPS, lr=LR, method=method, seed=lab.seed)
        return {"seconds": time.perf_counter() - start, "loss": curve.train_loss} | curve.terms

    key = f"{method} {activation} {mixture} width={width} {backend_name(None)}"
    with warnings.catch_warnings(record=True, action="always", category=RegimeWarning) as warned:
        found = lab.remembered(key, work)
    for each in warned:
        # That the cosine network cannot learn is what Figure 1(a) shows, and no fault to fix.
        if getattr(each.message, "argument", None) != "bias_std":
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return found


def _curves(lab: Lab, snr: float, methods: list[str]) -> list[Series]:
    """Return each method's training loss for the sine network."""
    looks = {  # (colour, dashes)
        "train": (1, "-"),
        "kernel": (5, "-"),
        "equivalent": (2, "--"),
        "asymptotic": (6, ":"),
        "linearized": (3, "--"),
    }
    return [
        Series(
            METHODS[m],
            "simulation" if m == "train" else "theory",
            STEPS,
            _run(lab, m, "sin", snr)["loss"],
            None,
            *looks[m],
        )
        for m in methods
    ]


def figure_1a(lab: Lab) -> Figure:
    series = _curves(lab, 32, list(METHODS))
    series.append(
        Series(
            "real descent, cosine",
            "simulation",
            STEPS,
            _run(lab, "train", "cos", 32)["loss"],
            colour=4,
        )
    )
    series.append(
        Series(
            "Theorem 4, cosine",
            "theory",
            STEPS,
            _run(lab, "asymptotic", "cos", 32)["loss"],
            colour=0,
            dashes=":",
        )
    )
    return Figure(
        "Du et al., Figure 1(a): sine learns, and cosine does not",
        _describe_sizes(lab),
        [Panel("snr = 32", "step", "training loss", series)],
    )


def _spike_figure(lab: Lab, name: str, snr: float) -> Figure:
    """Return a figure of the sine network's training loss, with the part due to the spike."""
    series, limit = (
        _curves(lab, snr, ["train", "equivalent", "asymptotic"]),
        _run(lab, "asymptotic", "sin", snr),
    )
    label = "spike term" if "spike" in limit else "spike term (zero below the transition)"
    series.append(Series(label, "theory", STEPS, limit.get("spike", 0.0 * STEPS), colour=0))
    return Figure(
        f"Du et al., Figure {name}: the signal's spike",
        _describe_sizes(lab),
        [Panel(f"sine, snr = {snr:g}", "step", "training loss", series)],
    )


def figure_1b(lab: Lab) -> Figure:
    return _spike_figure(lab, "1(b)", 32)


def figure_1c(lab: Lab) -> Figure:
    return _spike_figure(lab, "1(c)", 0.5)


def table_1(lab: Lab) -> Figure:
    methods = ("train", "equivalent", "asymptotic")
    series = [
        Series(METHODS[m], "timing", STEPS[-1], _run(lab, m, "sin", 32)["seconds"], colour=i)
        for i, m in enumerate(methods)
    ]
    return Figure(
        "Du et al., Table 1: the time for 500 steps",
        _describe_sizes(lab),
        [Panel(f"backend {backend_name(None)}", "method", "seconds", series)],
    )


FIGURES = {"du-1a": figure_1a, "du-1b": figure_1b, "du-1c": figure_1c, "du-table-1": table_1}
