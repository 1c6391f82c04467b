"""From the estimates of a program's scores to the result, with its notes and warnings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from widelimit._copies.estimates import Caveat, Estimates, estimate_scores
from widelimit._copies.estimator import ANY_TREND, Scale
from widelimit._copies.records import Record
from widelimit._errors import AccuracyWarning, warn
from widelimit._pytorch.programs.reports import scale_of, watched_sizes
from widelimit._results.cost import Cost
from widelimit._results.scores import Scores

Bounds = Mapping[str, tuple[float, float]]

WIDE_BAR = 0.2  # of the loss, at any report
# Training is unstable if its losses scatter by this share from run to run, over all the reports.
# A wider model may then end far from its copies, so the error bar allows this share.
UNSTABLE_SCATTER, UNSTABLE_ALLOWANCE = 0.14, 0.75


def instability(copies: Sequence[Record], bounds: Bounds) -> list[Caveat]:
    """Return a caveat if the copies' training is unstable."""
    if not copies:
        return []
    found = estimate_scores(copies, 2 * copies[-1].width, ANY_TREND, scales(bounds))
    if found is None:
        return []
    sizes = watched_sizes(found)
    scatter, name = max(
        (found.uncertainty({name: size}, found.trained).deviation, name)
        for name, size in sizes.items()
    )
    if scatter < UNSTABLE_SCATTER:
        return []
    warning = (
        f"Training is unstable: {name} scatters by {scatter:.0%} from run to run. The real model "
        "may do much worse than its copies, and the error bars allow for that. Try a lower rate, "
        "or a warm-up."
    )
    return [Caveat(UNSTABLE_ALLOWANCE, warning, "train", always_told=True)]


def scales(bounds: Bounds) -> Callable[[str, float, float], Scale]:
    return lambda name, lowest, highest: scale_of(name, lowest, highest, bounds.get(name))


def early_stop(records: Sequence[Record]) -> list[str]:
    """Return a note if some runs made fewer reports than others."""
    lengths = [len(values) for each in records for values in each.scores.values()]
    if min(lengths) == max(lengths):
        return []
    return [
        f"The runs stopped after {min(lengths)} to {max(lengths)} reports, so the forecast ends "
        "with the shortest."
    ]


def warn_of_wide_bar(found: Estimates, remedy: str) -> None:
    """Warn of the report at which the loss is least certain, if its error bar is wide."""
    sizes = watched_sizes(found)
    by_name = {name: found.by_name[name].error_bar / size for name, size in sizes.items()}
    name, shares = max(by_name.items(), key=lambda item: item[1].max())
    if shares.max() > WIDE_BAR:
        warn(
            AccuracyWarning,
            f"At report {shares.argmax() + 1}, {name} may be {shares.max():.0%} off, since the "
            "copies still change with their width there, or their runs scatter. Heed error_bar, "
            "or " + remedy + ".",
            "check",
        )


def scores_from(found: Estimates, width: int, cost: Cost, notes: Sequence[str]) -> Scores:
    return Scores(
        {name: each.value for name, each in found.by_name.items()},
        {name: each.error_bar for name, each in found.by_name.items()},
        {name: each.stderr for name, each in found.by_name.items()},
        width,
        cost,
        (*notes, *(each.warning for each in found.caveats if each.always_told)),
    )
