"""What the records of a program show to be wrong with its copies."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from widelimit._copies.estimates import Caveat, one_score
from widelimit._copies.records import Record
from widelimit._pytorch.programs.program import checks_of
from widelimit._pytorch.programs.reports import is_loss

# The error bar allows this share of the score for the loss of all the initial weights. Less erosion
# than the least also comes with ordinary training.
PER_EROSION, LEAST_EROSION = 0.4, 0.25


def _constant_loss(records: Sequence[Record]) -> str | None:
    """The name of a loss that is the same in all these runs, as no trained model's is."""
    names = list(records[0].scores) if len(records) > 1 else []
    for name in names if len(names) == 1 else filter(is_loss, names):
        if len({each.tobytes() for each in one_score(records, name).values()}) == 1:
            return name
    return None


def _of_erosion(copies: Sequence[Record]) -> list[Caveat]:
    widest = max((each.width for each in copies), default=0)
    shares = [checks_of(each)["erosion"] for each in copies if each.width == widest]
    if not shares or (share := statistics.mean(shares)) < LEAST_EROSION:
        return []
    warning = (
        "A penalty on the weights, or Adam's weight_decay, outweighs the loss's gradient, and "
        "wears away the initial weights. Copies lose theirs sooner than the real model, so the "
        f"error bar allows {PER_EROSION * share:.0%} more. AdamW's decay has no such fault."
    )
    return [Caveat(PER_EROSION * share, warning, "train")]


def caveats_of(copies: Sequence[Record]) -> list[Caveat]:
    if not (name := _constant_loss(copies)):
        return _of_erosion(copies)
    warning = (
        f"{name!r} is the same in every run, so it does not come from the model that train was "
        "given. Look for a global model, or a list of reports that is kept between calls."
    )
    return [Caveat(0.0, warning, "train", always_told=True)]
