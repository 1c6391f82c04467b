"""Losses and error rates from a spectral measure."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from widelimit._descriptions.curve import Curve
from widelimit._descriptions.schedule import Clock
from widelimit._runtime.progress import progress
from widelimit._solvers.error_rates import class_margins, error_chances, single_network_error
from widelimit._solvers.initial import InitialOutputs, controlled_mean
from widelimit._solvers.modes import Modes
from widelimit._solvers.problem import Problem
from widelimit._types import Array


def start_vectors(problem: Problem, initial: InitialOutputs | None) -> Array:
    """The labels, and then the initial outputs on the training rows."""
    if initial is None:
        return problem.targets
    return np.hstack([problem.targets, initial.columns[: problem.n]])


class Measured(NamedTuple):
    """Curves by name. Each loss is in two parts: from the labels and from the initial output."""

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
        )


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


def measure(
    problem: Problem, modes: Modes, clock: Clock, initial: InitialOutputs | None
) -> Measured:
    """Apply the filter to `modes`, whose coordinates are those of the problem's start vectors."""
    n, k = problem.n, problem.outputs
    columns = k + (0 if initial is None else initial.columns.shape[1])
    weights = np.square(modes.coordinates[:, :columns])
    parts: dict[str, list[Array]] = defaultdict(list)
    with progress("Curves", None, "batches") as advance:
        for _, residuals, gains in modes.chunks(clock, clock.steps, columns):
            parts["train"].append(np.square(residuals).T @ weights)
            advance()
            if problem.test_targets is None:
                continue
            learned = modes.learned(gains, columns)
            mean = learned[:, :, :k]
            parts["test"].append(
                np.square(mean - problem.test_targets[:, None, :]).sum(axis=2).mean(axis=0)
            )
            if problem.classification:
                margins = class_margins(mean, problem.test_targets)
                parts["ensemble"].append(error_chances(margins).mean(axis=0))
            if initial is not None:
                squares = np.square(initial.columns[n:, None, :] - learned[:, :, k:])
                parts["left"].append(squares.sum(axis=0))
                if problem.classification:
                    parts["single"].append(
                        np.column_stack(single_network_error(margins, squares, initial.exact))
                    )
    found = {name: np.concatenate(pieces) for name, pieces in parts.items()}
    values = {"train_labels": found["train"][:, :k].sum(axis=1) / (2 * n)}
    stderr = {}
    if "test" in found:
        values["test_labels"] = found["test"] / 2
    if "ensemble" in found:
        values["ensemble_error"] = found["ensemble"]
    if initial is not None:
        values["train_init"], stderr["train_init"] = _initial_term(
            problem, initial, found["train"][:, k:], slice(n)
        )
        if "left" in found:
            values["test_init"], stderr["test_init"] = _initial_term(
                problem, initial, found["left"], slice(n, None)
            )
        if "single" in found:
            values["test_error"], stderr["test_error"] = found["single"].T
    return Measured(values, stderr if initial is not None and initial.probes else {})
