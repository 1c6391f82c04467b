"""Figures 1 to 9 of Ba, Erdogdu, Suzuki, Wu and Zhang.

With n samples, d inputs and h hidden units, γ₁ = d/n and γ₂ = h/n.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widelimit._descriptions.activation import Activation
from widelimit._reproduce.figure import Figure, Lab, Panel, Series
from widelimit._types import Array
from widelimit.two_layer import risk, simulate

RATIOS = np.arange(5, 301) / 100  # the values of γ₁ or γ₂ at which theory is drawn
# The values of γ₂ at which training of the second layer is simulated.
UNITS_PER_SAMPLE = np.array([0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.15, 1.3, 1.5, 1.8, 2.2, 2.6, 3])
# The values of γ₁ for the first layer. They avoid the interpolation threshold, where descent does
# not converge.
INPUTS_PER_SAMPLE = np.array([0.2, 0.4, 0.6, 1.5, 2, 2.5, 3])
# For each activation, an `init_scale` at which real descent follows its tangent kernel.
LAZY_SCALES = {"sigmoid": 2.0, "softplus": 4.0, "relu": 4.0}
MAX_STEPS = 10**6  # of descent, which is slow to converge for the narrowest lazy sigmoid networks
# Figure 4's labels, with an SNR of 1/4. Larger ones carry a network that starts near zero out of
# its linear regime before it reaches the plateau.
PATH_LABELS: dict[str, Any] = {"signal_var": 1 / 16, "noise_var": 1 / 4}
# Each first-layer model's label in a legend.
MODEL_LABELS = {
    "vanishing": "vanishing",
    "mirrored": "mirrored data",
    "lazy_paired": "paired",
    "lazy_iid": "independent",
}


class Sizes(NamedTuple):
    """The sizes of the simulations that train the second layer, and of those for the first."""

    second_n: int
    second_repeats: int
    first_n: int
    first_repeats: int
    first_gamma2: tuple[float, ...]


# Keyed by `Lab.full`.
SIZES = {False: Sizes(400, 10, 160, 6, (0.5, 1, 2)), True: Sizes(1000, 50, 320, 20, (0.2, 1, 2))}


def _describe_sizes(lab: Lab, *layers: str) -> str:
    sizes = SIZES[lab.full]
    texts = {
        "second": f"second layer: n={sizes.second_n}, {sizes.second_repeats} draws",
        "first": f"first layer: n={sizes.first_n}, {sizes.first_repeats} draws",
    }
    return (
        "; ".join(texts[layer] for layer in layers)
        + ". Lines are theory, and points are simulations."
    )


def _simulated(
    lab: Lab, model: str, activation: str, gamma1: float, **problem: Any
) -> dict[str, Array]:
    """Return the simulated risk, its parts and their standard errors, at each width, for one γ₁."""
    sizes = SIZES[lab.full]
    n, repeats, ratios = (*sizes[:2], UNITS_PER_SAMPLE) if model == "second_layer" else sizes[2:]

    def work() -> dict[str, Any]:
        widths = 2 * np.round(n * np.array(ratios) / 2)
        found = simulate(
            model,
            activation,
            n,
            round(n * gamma1),
            widths,
            repeats=repeats,
            seed=lab.seed,
            dtype="float32",
            max_steps=MAX_STEPS,
            **problem,
        )
        return {part: getattr(found, part) for part in found.stderr} | {
            f"{part}_stderr": e for part, e in found.stderr.items()
        }

    return lab.remembered(
        f"{model} {activation} n={n} gamma1={gamma1:g} repeats={repeats} {problem}", work
    )


def _theory(
    model: str,
    activation: str,
    gamma1: Any,
    gamma2: Any,
    part: str,
    teacher: str = "linear",
    **problem: Any,
) -> Any:
    """Return one `part` of the predicted risk: "total", "bias" or "variance"."""
    if teacher == "relu":  # it acts as its linear part plus its nonlinear part
        moments = Activation("relu").moments()
        problem |= {
            "signal_var": moments.linear_variance / moments.variance,
            "nonlinear_var": moments.nonlinear_variance / moments.variance,
        }
    return getattr(risk(model, activation, gamma1, gamma2, **problem), part)


def _panel(title: str, x: str, part: str, series: list[Series]) -> Panel:
    return Panel(title, x, "risk" if part == "total" else part, series)


def _second_layer(
    lab: Lab, activation: str, gamma1s: Sequence[float], part: str, **problem: Any
) -> Panel:
    """Return a panel of risk against γ₂ when the second layer is trained, with a colour per γ₁."""
    series = []
    for colour, gamma1 in enumerate(gamma1s):
        label, found = (
            f"γ₁ = {gamma1:g}",
            _simulated(lab, "second_layer", activation, gamma1, **problem),
        )
        series.append(
            Series(
                label,
                "theory",
                RATIOS,
                _theory("second_layer", activation, gamma1, RATIOS, part, **problem),
                colour=colour,
            )
        )
        series.append(
            Series(
                f"_{label}",
                "simulation",
                UNITS_PER_SAMPLE,
                found[part],
                found[f"{part}_stderr"],
                colour,
            )
        )
    return _panel(f"second layer, {activation}", "gamma2", part, series)


def _first_layer(
    lab: Lab, activation: str, models: Sequence[str], part: str, **problem: Any
) -> Panel:
    """Return a panel of risk against γ₁ when the first layer is trained, coloured by model."""
    series = []
    for colour, model in enumerate(models):
        options: dict[str, Any] = problem | (
            {"init_scale": LAZY_SCALES[activation]} if model.startswith("lazy") else {}
        )
        label = MODEL_LABELS[model]
        if "init_scale" in options:
            label += f", scale {options['init_scale']:g}"
        has_theory = (model, activation) != ("vanishing", "relu")
        if has_theory:
            series.append(
                Series(
                    label,
                    "theory",
                    RATIOS,
                    _theory(model, activation, RATIOS, None, part, **options),
                    colour=colour,
                )
            )
        gamma1s = (
            np.array([0.1, 0.2, 0.3, 0.75, 1, 2, 3]) if model == "mirrored" else INPUTS_PER_SAMPLE
        )
        runs = [
            _simulated(lab, model, activation, gamma1, **options) for gamma1 in gamma1s.tolist()
        ]
        values, errors = (
            np.array([run[name] for run in runs]).T for name in (part, f"{part}_stderr")
        )
        for i, gamma2 in enumerate(SIZES[lab.full].first_gamma2):
            name = f"{label}, γ₂ = {gamma2:g}"
            if has_theory and colour > 0:  # its theory's line already stands for it in the legend
                name = f"_{name}"
            series.append(
                Series(
                    name, "simulation", gamma1s, values[i], errors[i], colour, ("-", "--", ":")[i]
                )
            )
    return _panel(f"first layer, {activation}", "gamma1", part, series)


def figure_1(lab: Lab) -> Figure:
    problem, gamma1s = {"noise_var": 1 / 16}, (1.5, 2, 3)
    flat = []
    for colour, gamma1 in enumerate(gamma1s):
        label, found = f"γ₁ = {gamma1:g}", _simulated(lab, "vanishing", "linear", gamma1, **problem)
        flat.append(
            Series(
                label,
                "theory",
                RATIOS,
                risk("vanishing", "linear", gamma1, RATIOS, noise_var=1 / 16).total,
                colour=colour,
            )
        )
        flat.append(
            Series(
                f"_{label}",
                "simulation",
                np.array(SIZES[lab.full].first_gamma2),
                found["total"],
                found["total_stderr"],
                colour,
            )
        )
    panels = [
        _second_layer(lab, "linear", gamma1s, "total", **problem),
        _panel("first layer, linear", "gamma2", "total", flat),
    ]
    return Figure(
        "Ba et al., Figure 1: double descent in the second layer alone (SNR 16)",
        _describe_sizes(lab, "second", "first"),
        panels,
    )


def figure_2(lab: Lab) -> Figure:
    panels = [_second_layer(lab, "linear", (0.25, 0.5, 0.75), "total", noise_var=1 / 16)]
    for part, activation in ("variance", "relu"), ("bias", "linear"):
        panels.append(_second_layer(lab, "relu", (0.25, 0.5, 1, 2), part))
        limit = _theory("second_layer", activation, 1e12, RATIOS, part)
        panels[-1].series.append(
            Series(f"γ₁ → ∞, {activation}", "theory", RATIOS, limit, colour=6, dashes="--")
        )
    return Figure(
        "Ba et al., Figure 2: random features (SNR 16 on the left, and 1 elsewhere)",
        _describe_sizes(lab, "second"),
        panels,
    )


def _two_regimes(lab: Lab, number: int, activation: str) -> Figure:
    """Return a figure that compares bias and variance under vanishing and lazy initialisation."""
    panels = [
        _first_layer(lab, activation, ("vanishing", "lazy_paired"), part, noise_var=0.25)
        for part in ("bias", "variance")
    ]
    return Figure(
        f"Ba et al., Figure {number}: vanishing and lazy initialisation (SNR 4)",
        _describe_sizes(lab, "first"),
        panels,
    )


def figure_3(lab: Lab) -> Figure:
    return _two_regimes(lab, 3, "sigmoid")


def figure_4(lab: Lab) -> Figure:
    n, panels = SIZES[lab.full].first_n, []
    for model in "vanishing", "lazy_paired":

        def work(model: str = model) -> dict[str, Any]:
            return {
                "paths": simulate(
                    model,
                    "softplus",
                    n,
                    n // 2,
                    n,
                    repeats=1,
                    trajectories=True,
                    init_scale=None if model == "vanishing" else LAZY_SCALES["softplus"],
                    seed=lab.seed,
                    **PATH_LABELS,
                ).trajectories
            }

        paths = lab.remembered(f"trajectories {model} n={n} {PATH_LABELS}", work)["paths"]
        series = [Series(f"neuron {i}", "trajectory", *paths[:, i].T) for i in range(min(n, 60))]
        panels.append(Panel(MODEL_LABELS[model], "first coordinate", "second coordinate", series))
    return Figure(
        "Ba et al., Figure 4: the paths of 60 softplus neurons (SNR 1/4)",
        f"n={n}, d={n // 2}, h={n}, noise variance 1/4, one run",
        panels,
    )


def figure_5(lab: Lab) -> Figure:
    panels = [
        _second_layer(lab, "linear", gamma1s, "total", noise_var=16 / 25)
        for gamma1s in ((0.25, 0.5, 0.75), (1.5, 2, 3))
    ]
    return Figure(
        "Ba et al., Figure 5: a linear network with a random first layer (SNR 25/16)",
        _describe_sizes(lab, "second"),
        panels,
    )


def figure_6(lab: Lab) -> Figure:
    return _two_regimes(lab, 6, "softplus")


def figure_7(lab: Lab) -> Figure:
    problem = {"teacher": "relu", "noise_var": 0.25}
    panels = [
        _second_layer(lab, "relu", (0.25, 0.5, 1, 2), "total", **problem),
        _first_layer(lab, "relu", ["lazy_paired"], "total", **problem),
    ]
    return Figure(
        "Ba et al., Figure 7: a two-layer ReLU teacher of unit variance (SNR 4)",
        _describe_sizes(lab, "second", "first"),
        panels,
    )


def figure_8(lab: Lab) -> Figure:
    panels = [
        _first_layer(lab, activation, ("lazy_iid", "lazy_paired"), "bias", noise_var=0.25)
        for activation in ("softplus", "sigmoid")
    ]
    return Figure(
        "Ba et al., Figure 8: independent and paired initialisation",
        _describe_sizes(lab, "first"),
        panels,
    )


def figure_9(lab: Lab) -> Figure:
    panels = [
        _first_layer(lab, "relu", models, "bias", noise_var=0)
        for models in (("mirrored", "vanishing"), ("lazy_iid", "lazy_paired"))
    ]
    return Figure(
        "Ba et al., Figure 9: ReLU from near zero (left) and lazy (right), without noise",
        _describe_sizes(lab, "first"),
        panels,
    )


FIGURES = {
    f"ba-{i}": f
    for i, f in enumerate(
        (figure_1, figure_2, figure_3, figure_4, figure_5, figure_6, figure_7, figure_8, figure_9),
        1,
    )
}
