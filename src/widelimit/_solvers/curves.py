"""Losses and error rates from a spectral measure."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.curve import Curve, relative_spread
from widelimit._descriptions.descent import Clock
from widelimit._runtime.progress import progress
from widelimit._solvers.error_rates import error_rate, exact_variances, probed_error_rate
from widelimit._solvers.initial import InitialOutputs, controlled_mean
from widelimit._solvers.modes import Modes, slices
from widelimit._solvers.problem import Problem
from widelimit._types import Array, DeviceArray

STRETCH = 4096  # steps, whose sums leave a device together


class Scatter(NamedTuple):
    """Initial outputs, and the modes whose start vectors they are."""

    outputs: InitialOutputs
    modes: Modes
    in_losses: bool = True  # or else they serve only the error rate


class Measured(NamedTuple):
    """Curves by name. Each loss is in two parts: from the labels and from the initial output.

    "relative" and "square" are the test rows' mean loss and its mean square, in the targets' units.
    """

    values: dict[str, Array]
    stderr: dict[str, Array]

    def curve(self, clock: Clock, method: str) -> Curve:
        values = self.values
        terms = {
            "labels": values["train_labels"],
            "init": values.get("train_init", 0 * values["train_labels"]),
        }
        test_loss = (
            values["test_labels"] + values.get("test_init", 0) if "test_labels" in values else None
        )
        ensemble = values.get("ensemble_error")
        return Curve(
            clock.steps,
            clock.lr,
            clock.max_lr,
            method,
            terms["labels"] + terms["init"],
            test_loss,
            values.get("test_error", None if ensemble is None else ensemble.copy()),
            ensemble,
            {name.replace("_init", "_loss"): errors for name, errors in self.stderr.items()},
            terms,
            ensemble_loss=values.get("test_labels"),
            test_spread=None
            if test_loss is None
            else relative_spread(values["relative"], values["square"]),
        )


class MeanOfGroups:
    """The curves of all the test rows, from those of groups of them.

    Standard errors add in squares if each group has its own probes. If the groups share them, they
    add as they are, which is an upper bound.
    """

    def __init__(self, problem: Problem, own_probes: bool) -> None:
        self._rows, self._add = problem.m, np.hypot if own_probes else np.add
        self.measured = Measured({}, {})

    def add(self, group: Problem, found: Measured) -> None:
        share, (values, stderr) = group.m / self._rows if self._rows else 1.0, self.measured
        for name, each in found.values.items():
            values[name] = values.get(name, 0) + share * each
        for name, each in found.stderr.items():
            stderr[name] = self._add(stderr.get(name, 0), share * each)


def _initial_term(
    problem: Problem, initial: InitialOutputs, energies: Array, rows: slice
) -> tuple[Array, Array]:
    """A loss's share from the initial output, given each column's sum of squares at each step."""
    before = np.square(initial.columns[rows]).sum(axis=0)
    diagonal = problem.whole_ck.diagonal()[rows]
    total, error = energies[:, : initial.exact].sum(axis=1), np.zeros(len(energies))
    if initial.probes:
        expected = float(diagonal.sum() - before[: initial.exact].sum())
        rest, error = controlled_mean(
            energies[:, initial.exact :], before[initial.exact :], expected
        )
        total += rest
    factor = problem.outputs / (2 * len(diagonal))
    return factor * total, factor * error


def _test_sums(
    problem: Problem, labels: Modes, gains: Array, scatter: Scatter | None, scatter_gains: Array
) -> dict[str, Array]:
    """What the test rows sum to at some steps. It stays on the device until all is known."""
    backend, xp, n = problem.backend, problem.backend.xp, problem.n
    assert problem.test_targets is not None
    targets, on_device = backend.asarray(problem.test_targets), backend.asarray(gains)
    columns, initial = problem.outputs, None if scatter is None else scatter.outputs
    if scatter and initial and initial.probes:
        columns += initial.columns.shape[1]
        start, scatter_gains = map(backend.asarray, (initial.columns[n:], scatter_gains))
        own = backend.asarray(np.zeros(problem.m) if initial.own is None else initial.own)[:, None]
        exact_ones = backend.asarray(np.ones(initial.exact))
    elif scatter and initial:
        test_map, start = backend.host(scatter.modes.test_map), initial.columns[n:]
        exact = exact_variances(test_map, scatter.modes.coordinates, start, scatter_gains)
        exact = backend.asarray(exact)
    output_ones = xp.zeros(problem.outputs, np.float64) + 1
    sums: dict[str, list[DeviceArray]] = defaultdict(list)
    for part in slices(gains.shape[1], columns * max(problem.m, len(gains), len(scatter_gains))):
        mean = labels.learned(on_device[:, part])
        by_row = xp.square(mean - targets[:, None, :]) @ output_ones
        sums["test"].append(total := by_row.sum(axis=0))
        sums["shares"].append(xp.square(by_row / (total + 1e-300)).sum(axis=0))
        if problem.classification:
            sums["ensemble"].append(error_rate(mean, targets, backend))
        if scatter and initial and initial.probes:
            squares = scatter.modes.learned(scatter_gains[:, part])
            squares -= start[:, None, :]
            squares *= squares
            if scatter.in_losses:
                sums["left"].append(squares.sum(axis=0))
            if problem.classification:
                known = own + squares[:, :, : initial.exact] @ exact_ones
                probes = squares[:, :, initial.exact :]
                rate, variance = probed_error_rate(mean, targets, known, probes, backend)
                sums["single"].append(rate)
                sums["variance"].append(variance)
        elif scatter:
            sums["single"].append(backend.error_chances(mean, targets, exact[:, part]).mean(axis=0))
    return dict(zip(sums, backend.fetch(*map(xp.concatenate, sums.values())), strict=True))


def _measure_stretch(
    problem: Problem, clock: Clock, steps: Array, labels: Modes, scatter: Scatter | None
) -> Measured:
    n, values, stderr = problem.n, {}, {}
    residuals, gains = labels.filter(clock, steps)
    values["train_labels"] = (
        np.square(labels.coordinates).sum(axis=1) @ np.square(residuals) / 2 / n
    )
    scatter_gains = gains
    if scatter:
        residuals, scatter_gains = scatter.modes.filter(clock, steps)
    if scatter and scatter.in_losses:
        energies = np.square(residuals).T @ np.square(scatter.modes.coordinates)
        values["train_init"], stderr["train_init"] = _initial_term(
            problem, scatter.outputs, energies, slice(n)
        )
    if problem.test_targets is None:
        return Measured(values, stderr)
    sums = _test_sums(problem, labels, gains, scatter, scatter_gains)
    values["test_labels"] = sums["test"] / (2 * problem.m)
    unit = np.square(problem.targets).max() + 1e-100
    values["relative"] = np.minimum(values["test_labels"], 1e100 * unit) / unit
    values["square"] = sums["shares"] * problem.m * np.square(values["relative"])
    if "ensemble" in sums:
        values["ensemble_error"] = sums["ensemble"]
    if scatter and "left" in sums:
        values["test_init"], stderr["test_init"] = _initial_term(
            problem, scatter.outputs, sums["left"], slice(n, None)
        )
    if "single" in sums:
        values["test_error"] = sums["single"].clip(0, 1)
    if "variance" in sums:
        stderr["test_error"] = np.sqrt(sums["variance"])
    return Measured(values, stderr)


def measure(problem: Problem, clock: Clock, labels: Modes, scatter: Scatter | None) -> Measured:
    """Apply the filter to the modes of the labels, and to those of the initial outputs."""
    longest = max(
        problem.m, len(labels.coordinates), *(scatter.modes.coordinates.shape if scatter else ())
    )
    stretches = []
    with progress("Curves", None, "batches") as advance:
        for part in slices(len(clock.steps), 2 * longest, STRETCH):
            stretches.append(_measure_stretch(problem, clock, clock.steps[part], labels, scatter))
            advance()
    return Measured(
        *(
            {name: np.concatenate([each[name] for each in kind]) for name in kind[0]}
            for kind in zip(*stretches, strict=True)
        )
    )
