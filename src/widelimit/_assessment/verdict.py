"""What a reader needs in order to judge a test score: baselines, and cautions about the table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widelimit._assessment import leaks
from widelimit._assessment.baselines import baselines
from widelimit._assessment.margins import Score, loss_margin, rate_margin, score
from widelimit._assessment.samples import Lines, Samples
from widelimit._descriptions.curve import Curve
from widelimit._descriptions.dataset import encoding_of
from widelimit._tables.labels import class_indices
from widelimit._training.epochs import LARGE_TARGETS
from widelimit._wording import named

DOMINANT_SHARE = 0.8  # classes are imbalanced if the commonest has at least this share of the rows,
RARE_RATIO = 0.1  # or if the rarest has fewer rows than this times the commonest's
TIE_SHARE = 0.01  # a lead over a baseline of at most this times the score's margin counts as none
# An ordinary MLP at the usual rates is slow to learn targets whose root mean square is below this.
SMALL_TARGETS = 0.1


def metric(samples: Samples) -> str:
    """Return the name of the field of `Curve` by which results on this data are judged."""
    return "test_loss" if samples.data.classes is None else "test_error"


def needs_target_scale(samples: Samples) -> bool:
    """Return whether a file's regression targets are so far from unit scale as to slow training."""
    if not samples.from_file or samples.data.classes is not None:
        return False
    size = np.linalg.norm(samples.data.y) / samples.data.y.size**0.5
    return bool(size and not SMALL_TARGETS <= size <= LARGE_TARGETS)


def baseline_scores(samples: Samples, curve: Curve) -> dict[str, Score]:
    """Return each baseline's score by name, in the curve's own units.

    The result is empty unless the data comes from a file and has test targets.
    """
    if not samples.from_file or curve.test_loss is None:
        return {}
    found, rows = {}, samples.test_rows
    for name, value, spread in baselines(samples.folds):
        # A recipe's curve has PyTorch's mean squared error, in place of Σ‖f − y‖²/2m.
        loss = value * (2 / samples.data.y[0].size if curve.loss else 1)
        if samples.data.classes is None:
            found[name] = Score(loss, loss_margin(loss, spread, rows), False)
        else:
            found[name] = Score(value, rate_margin(value, rows), True)
    return found


def comparison(samples: Samples, curves: Sequence[Curve], others: dict[str, Score]) -> Lines:
    """Return lines that compare the best curve, at its best step, with the baselines `others`."""
    if not others:
        return []
    field, rows = metric(samples), samples.test_rows
    own = min(score(curve, field, int(np.argmin(curve.test_loss)), rows) for curve in curves)  # type: ignore[arg-type]
    who = "The best network" if len(curves) > 1 else "The network"
    leads, tie = (
        {name: other.value - own.value for name, other in others.items()},
        TIE_SHARE * own.margin,
    )
    unbeaten = [name for name, lead in leads.items() if lead <= tie]
    close = [name for name, lead in leads.items() if tie < lead <= own.margin]
    sentences = [f"{who} does not beat {' or '.join(unbeaten)}."] if unbeaten else []
    if close:
        lead = "Its" if unbeaten else f"{who}'s"
        sentences.append(f"{lead} lead over {' and '.join(close)} is within the uncertainty.")
    if unbeaten and curves[0].loss and needs_target_scale(samples):
        sentences.append("Targets far from unit scale are slow to learn: add --standardize-target.")
    listed = ", and ".join(f"{other} for {name}" for name, other in others.items())
    return [
        ("baseline", f"{field.replace('_', ' ')} {listed}"),
        ("verdict", " ".join(sentences) or f"{who} beats both."),
    ]


def _imbalance(samples: Samples, can_predict: bool) -> list[str]:
    """Return a caution if the classes are so imbalanced that the error rate misleads."""
    data = samples.data
    if data.classes is None:
        return []
    counts = np.bincount(class_indices(data.y), minlength=len(data.classes))
    (rare, common), names = counts.argsort()[[0, -1]], data.classes.tolist()
    if counts[common] < DOMINANT_SHARE * data.n and counts[rare] >= RARE_RATIO * counts[common]:
        return []
    shares = 100 * counts / data.n
    where = "--predictions" if can_predict else "the --predictions of widelimit train"
    return [
        f"The classes are so unequal that the error rate misleads: class {names[common]!r} has "
        f"{shares[common]:.3g}% of the rows, and missing all of class {names[rare]!r} would cost "
        f"only {shares[rare]:.2g}%. Look at each class's own errors, in {where}."
    ]


def cautions(samples: Samples, can_predict: bool) -> Lines:
    """Return lines that warn of leaks, imbalanced classes, and predictions without test targets.

    `can_predict` says whether the command takes --predictions.
    """
    if not samples.from_file:
        return []
    found, layout = [], encoding_of(samples.data).layout
    if samples.data.y_test is not None and (
        count := sum(map(leaks.repeated_test_rows, samples.folds))
    ):
        found.append(
            f"{count} of the {samples.test_rows} test rows duplicate a training row's features, so "
            "the test scores partly measure memory. Remove the repeats, unless new rows will "
            "repeat too."
        )
    if can_predict and samples.rows and samples.data.y_test is None:
        found.append(
            "Without test targets, predictions are at the last step, which may fit noise. Run "
            "without --test to find the best, and then give that as --steps or --epochs."
        )
    if layout and (names := leaks.telltale_features(samples.data)):
        given = [layout.names.index(n) + 1 if f"{n} (2)" in layout.names else n for n in names[:5]]
        advice = named("drop", given[0])
        for name in given[1:]:
            advice += " " + named("drop", name)
        which = (
            f"Column {names[0]!r} alone gives"
            if len(names) == 1
            else f"{len(names)} columns each give"
        )
        found.append(
            f"{which} the target away. If that would not be known in advance, it is a leak: pass "
            + advice
            + "."
        )
    return [("caution", text) for text in found + _imbalance(samples, can_predict)]
