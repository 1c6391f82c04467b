"""Losses and error rates from a spectral measure."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.descent import Clock
from widelimit._results.curve import CONTRASTS, Curve, relative_spread, with_halves
from widelimit._runtime.progress import progress
from widelimit._solvers.error_rates import errors_by_row, exact_variances, probed_errors_by_row
from widelimit._solvers.initial import InitialOutputs, controlled_mean
from widelimit._solvers.modes import Modes, slices
from widelimit._solvers.problem import Problem
from widelimit._types import Array, DeviceArray

STEPS_PER_BATCH = 4096  # the most steps in a batch, whose sums are fetched from a device together


class InitialModes(NamedTuple):
    """Initial outputs, and the modes whose start vectors they are."""

    outputs: InitialOutputs
    modes: Modes
    in_losses: bool = True  # whether they estimate the losses too, or only the error rate


class CurveParts(NamedTuple):
    """The curves and their standard errors by name, before they are assembled into a `Curve`.

    Each loss is in two parts, such as "train_labels" from the labels and "train_init" from the
    initial output. "relative" and "square" are the mean and the mean square, over the test rows, of
    a row's loss from the labels, in units of the largest squared target.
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
        scores = {
            "train_loss": terms["labels"] + terms["init"],
            "test_loss": test_loss,
            "test_error": values.get("test_error", None if ensemble is None else ensemble.copy()),
            "ensemble_error": ensemble,
        } | {name: values[name] for name in CONTRASTS.values() if name in values}
        return Curve(
            clock.steps,
            clock.lr,
            clock.max_lr,
            method,
            **with_halves(scores),
            stderr={name.replace("_init", "_loss"): errors for name, errors in self.stderr.items()},
            terms=terms,
            ensemble_loss=values.get("test_labels"),
            test_spread=None
            if test_loss is None
            else relative_spread(values["relative"], values["square"]),
        )


class MeanOfGroups:
    """The curves of all the test rows, as the weighted mean of those of groups of them.

    Standard errors add in quadrature if each group has its own probes. If the groups share them,
    they add linearly, which is an upper bound.
    """

    def __init__(self, problem: Problem, own_probes: bool) -> None:
        self._rows, self._add = problem.m, np.hypot if own_probes else np.add
        self.parts = CurveParts({}, {})

    def add(self, group: Problem, found: CurveParts) -> None:
        share, (values, stderr) = group.m / self._rows if self._rows else 1.0, self.parts
        for name, each in found.values.items():
            values[name] = values.get(name, 0) + share * each
        for name, each in found.stderr.items():
            stderr[name] = self._add(stderr.get(name, 0), share * each)


def _initial_term(
    problem: Problem, initial: InitialOutputs, sums_of_squares: Array, rows: slice
) -> tuple[Array, Array]:
    """The initial output's share of the loss on these rows, and its standard error.

    `sums_of_squares`, of shape (steps, columns), is what training has left of each column of
    `initial`.
    """
    before = np.square(initial.columns[rows]).sum(axis=0)
    diagonal = problem.whole_ck.diagonal()[rows]
    total, error = sums_of_squares[:, : initial.exact].sum(axis=1), np.zeros(len(sums_of_squares))
    if initial.probes:
        expected = float(diagonal.sum() - before[: initial.exact].sum())
        rest, error = controlled_mean(
            sums_of_squares[:, initial.exact :], before[initial.exact :], expected
        )
        total += rest
    factor = problem.outputs / (2 * len(diagonal))
    return factor * total, factor * error


def _test_sums(
    problem: Problem,
    labels: Modes,
    gains: Array,
    initial_modes: InitialModes | None,
    initial_gains: Array,
) -> dict[str, Array]:
    """Sums over the test rows at some steps, by name. They are fetched from the device together.

    Those that do not apply are absent.

        "test": The squared error of the mean prediction.
        "shares": The sum of the squares of each row's share of that.
        "ensemble": The error rate of the mean prediction.
        "left": The sum of squares that is left of each column of the initial outputs.
        "single": The error rate of one network.
        "variance": The variance of that estimate.
        "loss_contrast", "error_contrast": The contrasts between the halves of the rows, in the
            squared error of the mean prediction and in one network's error rate.
    """
    backend, xp, n = problem.backend, problem.backend.xp, problem.n
    assert problem.test_targets is not None
    assert problem.halves is not None
    targets, on_device = backend.asarray(problem.test_targets), backend.asarray(gains)
    columns, initial = problem.outputs, None if initial_modes is None else initial_modes.outputs
    if initial_modes and initial and initial.probes:
        columns += initial.columns.shape[1]
        start, initial_gains = map(backend.asarray, (initial.columns[n:], initial_gains))
        extra_variance = backend.asarray(
            np.zeros(problem.m) if initial.extra_variance is None else initial.extra_variance
        )[:, None]
        exact_ones = backend.asarray(np.ones(initial.exact))
    elif initial_modes and initial:
        test_map, start = backend.host(initial_modes.modes.test_map), initial.columns[n:]
        exact = exact_variances(test_map, initial_modes.modes.coordinates, start, initial_gains)
        exact = backend.asarray(exact)
    output_ones = xp.zeros(problem.outputs, np.float64) + 1
    halves = backend.asarray(problem.halves) / problem.m
    sums: dict[str, list[DeviceArray]] = defaultdict(list)
    for part in slices(gains.shape[1], columns * max(problem.m, len(gains), len(initial_gains))):
        mean = labels.learned(on_device[:, part])
        by_row = xp.square(mean - targets[:, None, :]) @ output_ones
        sums["test"].append(total := by_row.sum(axis=0))
        sums["shares"].append(xp.square(by_row / (total + 1e-300)).sum(axis=0))
        sums["loss_contrast"].append(halves @ by_row / 2)
        if problem.classification:
            errors = errors_by_row(mean, targets, backend)
            sums["ensemble"].append(errors.mean(axis=0))
        if initial_modes and initial and initial.probes:
            squares = initial_modes.modes.learned(initial_gains[:, part])
            squares -= start[:, None, :]
            squares *= squares
            if initial_modes.in_losses:
                sums["left"].append(squares.sum(axis=0))
            if problem.classification:
                known = extra_variance + squares[:, :, : initial.exact] @ exact_ones
                probes = squares[:, :, initial.exact :]
                errors, variance = probed_errors_by_row(mean, targets, known, probes, backend)
                sums["single"].append(errors.mean(axis=0))
                sums["variance"].append(variance)
        elif initial_modes:
            errors = backend.error_chances(mean, targets, exact[:, part])
            sums["single"].append(errors.mean(axis=0))
        if problem.classification:
            sums["error_contrast"].append(halves @ errors)
    return dict(zip(sums, backend.fetch(*map(xp.concatenate, sums.values())), strict=True))


def _parts_at_steps(
    problem: Problem, clock: Clock, steps: Array, labels: Modes, initial_modes: InitialModes | None
) -> CurveParts:
    n, values, stderr = problem.n, {}, {}
    residuals, gains = labels.filter(clock, steps)
    values["train_labels"] = (
        np.square(labels.coordinates).sum(axis=1) @ np.square(residuals) / 2 / n
    )
    initial_gains = gains
    if initial_modes:
        residuals, initial_gains = initial_modes.modes.filter(clock, steps)
    if initial_modes and initial_modes.in_losses:
        sums_of_squares = np.square(residuals).T @ np.square(initial_modes.modes.coordinates)
        values["train_init"], stderr["train_init"] = _initial_term(
            problem, initial_modes.outputs, sums_of_squares, slice(n)
        )
    if problem.test_targets is None:
        return CurveParts(values, stderr)
    sums = _test_sums(problem, labels, gains, initial_modes, initial_gains)
    values["test_labels"] = sums["test"] / (2 * problem.m)
    unit = np.square(problem.targets).max() + 1e-100
    values["relative"] = np.minimum(values["test_labels"], 1e100 * unit) / unit
    values["square"] = sums["shares"] * problem.m * np.square(values["relative"])
    values |= {name: sums[name] for name in CONTRASTS.values() if name in sums}
    if "ensemble" in sums:
        values["ensemble_error"] = sums["ensemble"]
    if initial_modes and "left" in sums:
        values["test_init"], stderr["test_init"] = _initial_term(
            problem, initial_modes.outputs, sums["left"], slice(n, None)
        )
    if "single" in sums:
        values["test_error"] = sums["single"].clip(0, 1)
    if "variance" in sums:
        stderr["test_error"] = np.sqrt(sums["variance"])
    return CurveParts(values, stderr)


def curve_parts(
    problem: Problem, clock: Clock, labels: Modes, initial_modes: InitialModes | None
) -> CurveParts:
    """Apply the filter to the modes of the labels, and to those of the initial outputs."""
    longest = max(
        problem.m,
        len(labels.coordinates),
        *(initial_modes.modes.coordinates.shape if initial_modes else ()),
    )
    batches = []
    with progress("Curves", None, "batches") as advance:
        for part in slices(len(clock.steps), 2 * longest, STEPS_PER_BATCH):
            batches.append(
                _parts_at_steps(problem, clock, clock.steps[part], labels, initial_modes)
            )
            advance()
    return CurveParts(
        *(
            {name: np.concatenate([each[name] for each in kind]) for name in kind[0]}
            for kind in zip(*batches, strict=True)
        )
    )
