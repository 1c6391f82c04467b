"""Judging a network's test score against the baselines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from widelimit._assessment.baselines import baselines
from widelimit._assessment.cautions import cautions
from widelimit._assessment.trees import reason_against_trees
from widelimit._descriptions.dataset import Dataset, held_out_rows
from widelimit._descriptions.described import Described, held_out_count
from widelimit._results.assessment import Assessment
from widelimit._results.choosing import best_choice
from widelimit._results.curve import INFINITELY_WIDE, Curve
from widelimit._results.margins import Score, loss_margin, rate_margin
from widelimit._tables.scaling import mean_and_scale
from widelimit._tables.units import independent_rows
from widelimit._training.epochs import LARGE_TARGETS
from widelimit._wording import RESCALE_TARGETS

TIE_SHARE = 0.01  # a lead over a baseline of at most this times the score's margin counts as none
# An ordinary MLP at the usual rates is slow to learn targets whose root mean square is below this.
SMALL_TARGETS = 0.1

Folds = Sequence[Dataset | Described]


def test_row_count(folds: Folds) -> int:
    """Return the number of test rows, over all the folds."""
    if isinstance(first := folds[0], Described):
        return held_out_count(first)
    return sum(
        len(fold.X_test) for fold in folds if isinstance(fold, Dataset) and fold.X_test is not None
    )


def independent_test_rows(folds: Folds) -> float:
    """Return the number that margins go by, in which a group or a repeated row counts once."""
    if not isinstance(first := folds[0], Dataset) or first.y_test is None:
        return test_row_count(folds)
    sizes = [np.bincount(held_out_rows(fold).units) for fold in folds if isinstance(fold, Dataset)]
    return independent_rows(np.concatenate(sizes))


def needs_target_scale(data: Dataset | Described) -> bool:
    """Return whether regression targets are so far from 0 or from unit scale as to hurt the fit."""
    if not isinstance(data, Dataset) or data.classes is not None:
        return False
    mean, scale = mean_and_scale(data.y)
    size = np.linalg.norm(data.y) / data.y.size**0.5
    off_centre = (np.abs(mean) > LARGE_TARGETS * scale).any()
    return bool(off_centre or (size and not SMALL_TARGETS <= size <= LARGE_TARGETS))


def _in_words(curve: Curve) -> str:
    """Name the network of a curve, and say how it is trained."""
    name = curve.network or "The network"
    wide = " at infinite width" if curve.method in INFINITELY_WIDE else ""
    if curve.epochs is None:
        return f"{name}{wide}, under full-batch descent"
    return f"{name}{wide}, under its recipe with lr={curve.lr:g}"


def _baseline_scores(folds: Sequence[Dataset], curve: Curve, trees: bool) -> dict[str, Score]:
    """Return each baseline's score by name, in the curve's own units."""
    found, rows, data = {}, independent_test_rows(folds), folds[0]
    for name, value, spread in baselines(folds, trees):
        # A recipe's curve has PyTorch's mean squared error, in place of Σ‖f − y‖²/2m.
        loss = value * (2 / data.y[0].size if curve.loss else 1)
        if data.classes is None:
            found[name] = Score(loss, loss_margin(loss, spread, rows), False)
        else:
            found[name] = Score(value, rate_margin(value, rows), True)
    return found


def _listed(names: Sequence[str], word: str) -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _verdict(network: str, own: Score, others: Mapping[str, Score], slow_targets: bool) -> str:
    leads = {name: other.value - own.value for name, other in others.items()}
    unbeaten = [name for name, lead in leads.items() if lead <= TIE_SHARE * own.margin]
    close = [name for name, lead in leads.items() if name not in unbeaten and lead <= own.margin]
    beaten = [name for name in leads if name not in unbeaten + close]
    clauses = []
    if unbeaten:
        clauses.append(f"does not beat {_listed(unbeaten, 'or')}")
    if close:
        clauses.append(f"leads {_listed(close, 'and')}, but within the uncertainty")
    if beaten:
        clauses.append(f"beats {_listed(beaten, 'and') if clauses else 'every baseline'}")
    text = f"{network}, " + ". It ".join(clauses) + "."
    if unbeaten and slow_targets:
        return text + " Targets far from unit scale are slow to learn: " + RESCALE_TARGETS + "."
    return text


def _margin_covers(curves: Sequence[Curve], folds: Folds) -> str:
    causes, rows, apart = [], test_row_count(folds), round(independent_test_rows(folds))
    alike = f" (as good as {apart:,} unrelated ones)" if apart < rows else ""
    if any(curve.test_spread is not None for curve in curves):
        causes.append(f"the luck of which {rows:,} rows were tested{alike}")
    if any(curve.error_bar for curve in curves):
        causes.append("the forecast's own error")
    elif any(curve.stderr for curve in curves):
        trained = curves[0].method == "train"
        causes.append("the scatter between runs" if trained else "random probes")
    return " and ".join(causes)


def assessment(
    curves: Sequence[Curve],
    folds: Folds,
    trees: bool,
    by_loss: bool = False,
    rescaled: bool = False,
) -> Assessment:
    """Judge the best of the curves, at its step of least test loss. Only tables have baselines.

    All the test rows choose the curve that is named. Its score comes from their halves in turn.
    With `by_loss`, classifiers too are chosen by their loss, and not by their error rate.
    `rescaled` says that training saw standardised targets, whatever units the losses have.
    """
    tables = [fold for fold in folds if isinstance(fold, Dataset)]
    metric = "test_loss" if folds[0].classes is None else "test_error"
    by = "test_loss" if by_loss else metric
    on_all_rows = {
        curve: getattr(curve, by)[curve.test_loss.argmin()]
        for curve in curves
        if curve.test_loss is not None and getattr(curve, metric) is not None
    }
    best, own = min(on_all_rows, key=on_all_rows.__getitem__, default=curves[0]), None
    if on_all_rows:
        own = best_choice(list(on_all_rows), by).score(metric, independent_test_rows(folds))
    network, others, verdict, left_out = _in_words(best), {}, None, None
    if own and tables:
        left_out = reason_against_trees(tables) if trees else None
        others = _baseline_scores(tables, best, trees and not left_out)
        slow_targets = bool(best.loss) and not rescaled and needs_target_scale(tables[0])
        verdict = _verdict(network, own, others, slow_targets)
    return Assessment(
        network,
        metric,
        own.value if own else None,
        own.margin if own else None,
        _margin_covers(curves, folds),
        {name: each.value for name, each in others.items()},
        {name: each.margin for name, each in others.items()},
        verdict,
        tuple(cautions(tables)) if tables else (),
        (f"Gradient-boosted trees are left out, since {left_out}",) if left_out else (),
    )
