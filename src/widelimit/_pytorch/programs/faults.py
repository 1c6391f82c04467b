"""What the records of a program show to be wrong with its copies."""

from __future__ import annotations

from collections.abc import Sequence

from widelimit._copies.estimates import Caveat, one_score
from widelimit._copies.records import Record
from widelimit._pytorch.programs.reports import is_loss


def _constant_loss(records: Sequence[Record]) -> str | None:
    """The name of a loss that is the same in all these runs, as no trained model's is."""
    names = list(records[0].scores) if len(records) > 1 else []
    for name in names if len(names) == 1 else filter(is_loss, names):
        if len({each.tobytes() for each in one_score(records, name).values()}) == 1:
            return name
    return None


def caveats_of(copies: Sequence[Record]) -> list[Caveat]:
    if not (name := _constant_loss(copies)):
        return []
    warning = (
        f"{name!r} is the same in every run, so it does not come from the model that train was "
        "given. Look for a global model, or a list of reports that is kept between calls."
    )
    return [Caveat(0.0, warning, "train", always_told=True)]
