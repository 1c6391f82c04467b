"""Combining curves: the mean over folds, and a grid of networks and data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit._results.cost import total_cost
from widelimit._results.curve import (
    CONTRASTS,
    FIELDS,
    Curve,
    CurveGrid,
    halves_of,
    relative_spread,
    with_fields,
)
from widelimit._types import Array


def pooled(curves: Sequence[Curve], rows: Sequence[int]) -> Curve:
    """The mean of curves at the same steps, on folds with this many test rows each."""
    shares, first = np.array(rows) / sum(rows), curves[0]

    def mean(values: list[Any]) -> Any:
        return None if any(value is None for value in values) else shares @ np.array(values)

    def merged(name: str) -> dict[str, Array]:
        dicts = [getattr(curve, name) for curve in curves]
        keys = dict.fromkeys(key for each in dicts for key in each)
        return {key: mean([each.get(key, 0 * first.train_loss) for each in dicts]) for key in keys}

    fields = {name: mean([getattr(c, name) for c in curves]) for name in (*FIELDS, "ensemble_loss")}
    fields |= {name: merged(name) for name in ("stderr", "error_bar", "terms")}
    unit = fields["test_loss"] + 1e-300
    squares = [np.square(c.test_loss / unit) * (1 + np.square(c.test_spread)) for c in curves]  # type: ignore[arg-type]
    fields["test_spread"] = relative_spread(fields["test_loss"] / unit, mean(squares))
    fields["_halves"] = {
        name: np.concatenate(
            [share * halves_of(c, name) for share, c in zip(shares, curves, strict=True)]
        )
        for name in CONTRASTS
        if fields[name] is not None
    }
    costs = [curve.cost for curve in curves if curve.cost]
    fields["cost"] = total_cost(costs) if costs else None
    limits = [curve.max_lr for curve in curves if curve.max_lr is not None]
    return replace(first, max_lr=min(limits, default=None), **fields)


def with_losses_times(curve: Curve, factor: float) -> Curve:
    """Return a regression's curve in other units of the targets."""
    losses = {name: getattr(curve, name) for name in ("train_loss", "test_loss", "ensemble_loss")}
    fields = {name: None if each is None else factor * each for name, each in losses.items()}
    for name in "stderr", "error_bar", "terms":
        fields[name] = {key: factor * each for key, each in getattr(curve, name).items()}
    halves = (
        {} if curve.test_loss is None else {"test_loss": factor * halves_of(curve, "test_loss")}
    )
    return with_fields(curve, **fields, _halves=halves)


def stack_curves(curves: Sequence[Curve], nets: Sequence[Any], data: Sequence[Any]) -> CurveGrid:
    def stacked(values: list[Any]) -> Any:
        if any(value is None for value in values):
            return None
        return np.reshape(values, (len(nets), len(data), *np.shape(values[0])))

    def merged(dicts: list[dict[str, Array]]) -> dict[str, Array]:
        zeros = np.zeros(len(curves[0].steps))
        names = dict.fromkeys(name for each in dicts for name in each)
        return {name: stacked([each.get(name, zeros) for each in dicts]) for name in names}

    stacked_names = "lr", "max_lr", "ensemble_loss", "test_spread", *FIELDS
    return CurveGrid(
        steps=curves[0].steps,
        method=", ".join(dict.fromkeys(curve.method for curve in curves)),
        stderr=merged([curve.stderr for curve in curves]),
        error_bar=merged([curve.error_bar for curve in curves]),
        terms=merged([curve.terms for curve in curves]),
        nets=nets,
        data=data,
        _members=curves,
        **{name: stacked([getattr(c, name) for c in curves]) for name in stacked_names},
    )
