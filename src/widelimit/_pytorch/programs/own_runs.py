"""The scores at the real width, from runs that the user made. It does not import PyTorch."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from widelimit import _checks
from widelimit._copies.estimates import estimate_scores
from widelimit._copies.estimator import ANY_TREND
from widelimit._copies.records import Record, Run, counts_by_width, error_of, record_of, usable
from widelimit._errors import AccuracyWarning, DivergenceError, InputError, RegimeWarning, warn
from widelimit._pytorch.programs.outcome import (
    Bounds,
    early_stop,
    instability,
    scales,
    scores_from,
    warn_of_wide_bar,
)
from widelimit._pytorch.programs.reports import EXAMPLE as ADVICE
from widelimit._pytorch.programs.reports import check_bounds_named, checked_reports
from widelimit._results.cost import Cost
from widelimit._results.scores import Scores
from widelimit._wording import named

EXAMPLE = "{128: [run, run], 256: [run], 512: [run]}, where a run is like [{'test_loss': 2.1}, ...]"
CLOCKS = re.compile(r"(global_|num_|n_)?(step|epoch|iter|iteration|token)s?", re.IGNORECASE)
SAME_TIME = 0.02  # counts of tokens may differ a little between runs


def _record(run: Run, given: object) -> Record:
    place = f"runs[{run.width}][{run.number}]"
    try:
        reports = list(checked_reports(given))
    except InputError as error:
        raise InputError(
            f"{place} is in no form that train may return. It is as if "
            f"{str(error).removesuffix(ADVICE)}Give {EXAMPLE}.",
            argument="runs",
        ) from None
    scores = {name: np.array([each[name] for each in reports]) for name in reports[0]}
    for name, values in scores.items():
        if not np.isfinite(values).all():
            message = f"{place} diverged, with NaN or infinity in {name!r}"
            return record_of(run, DivergenceError(message, argument="runs"), 0.0, {})
    return record_of(run, scores, 0.0, {})


def _records(runs: Mapping[int, Iterable[object]], real_width: int) -> Iterator[Record]:
    if not isinstance(runs, Mapping):
        raise InputError(named("runs") + f" must be like {EXAMPLE}, not {type(runs).__name__}.")
    for key, own in runs.items():
        # JSON turns a width into text.
        width = int(key) if isinstance(key, str) and key.isdecimal() else key
        width = _checks.integer(width, "a width in runs")
        if width > real_width:
            raise InputError(
                named("runs") + f" has the width {width}, above the real one, {real_width}. "
                "Leave it out, or raise width."
            )
        if not (isinstance(own, list | tuple) and own):
            raise InputError(named("runs") + f" must give width {width} a list of runs: {EXAMPLE}.")
        for number, given in enumerate(own):
            yield _record(Run(width, number), given)


def _check_same_scores(records: Sequence[Record]) -> None:
    first = records[0]
    for each in records:
        if odd := sorted(first.scores.keys() ^ each.scores.keys()):
            raise InputError(
                f"Only one of runs[{first.width}][{first.number}] and runs[{each.width}]"
                f"[{each.number}] has {odd[0]!r}. Give the same scores in every run.",
                argument="runs",
            )


def _check_same_times(records: Sequence[Record]) -> None:
    """Refuse runs whose own counts of steps show that their reports do not line up."""
    first = records[0]
    for name, each in itertools.product(filter(CLOCKS.fullmatch, first.scores), records):
        for own, other in zip(first.scores[name], each.scores[name], strict=False):
            if not math.isclose(own, other, rel_tol=SAME_TIME):
                raise InputError(
                    f"Reports are matched by position, but runs[{first.width}][{first.number}] has "
                    f"{name}={own:g} where runs[{each.width}][{each.number}] has {other:g}. Make "
                    "each run a list of reports, and keep only the reports that all runs made.",
                    argument="runs",
                )


def extrapolate_runs(runs: Mapping[int, Iterable[object]], width: int, bounds: Bounds) -> Scores:
    given = list(_records(runs, width))
    if len(widths := counts_by_width(given)) < 2:
        raise InputError(
            named("runs") + f" has the widths {list(widths)}, which show no trend. Give runs of at "
            "least two widths, and better three, each about twice the one before."
        )
    records, notes = usable(given), []
    if lost := [each for each in given if each.failure]:
        widest = max(lost, key=lambda each: each.run)
        assert widest.failure
        reason = str(error_of(widest.failure))
        if len(counts_by_width(records)) < 2:
            raise DivergenceError(
                f"{reason}, which leaves fewer than two wider widths. Try a lower rate.",
                argument="runs",
            )
        notes.append(f"{reason}, so only the wider runs are used.")
    _check_same_scores(records)
    _check_same_times(records)
    check_bounds_named(bounds, records[0].scores)
    found = estimate_scores(records, width, ANY_TREND, scales(bounds), instability(records, bounds))
    assert found
    for note in (notes := [*notes, *early_stop(records)]):
        warn(RegimeWarning, note, "runs")
    for caveat in found.caveats:
        warn(AccuracyWarning, caveat.warning, "runs")
    if not found.caveats:
        warn_of_wide_bar(found, "add wider runs")
    return scores_from(found, width, Cost(0.0, counts_by_width(given), math.inf), notes)
