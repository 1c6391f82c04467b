"""What the records of a program show to be wrong with its copies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from widelimit._copies.estimates import Caveat, one_score
from widelimit._copies.records import Record
from widelimit._pytorch.programs.profile import first_fault
from widelimit._pytorch.programs.program import checks_of
from widelimit._pytorch.programs.reports import is_loss

WRONG_SCALING = 0.3  # the share of a score that the error bar allows for a copy that scales wrongly
# By kind of fault: the share of a score that the error bar allows, and the warning.
FAULTS = {
    "layer": (0.15, "{}"),
    "dropout": (
        0.1,
        "The model calls {}, whose masks a copy cannot share between its pairs of units, so copies "
        "are noisier than the real model. Use nn.Dropout in its place.",
    ),
    "penalty": (
        0.2,
        "The loss has a penalty on the weights, such as {!r}, which weighs differently in a narrow "
        "copy. Use the optimiser's weight_decay in its place.",
    ),
    "by hand": (
        0.15,
        "train changes {!r} outside optimizer.step(), where a copy's weights have other units than "
        "the real model's. Move that into an optimiser.",
    ),
    "seed": (
        0.05,
        "{} sets its own seed, so all the runs share some luck, and their scatter says too little. "
        "Leave that seed out, and give widelimit's seed= in its place.",
    ),
    "constant": (
        0.0,
        "{!r} is the same in every run, so it does not come from the model that train was given. "
        "Look for a global model, or a list of reports that is kept between calls.",
    ),
    "unchecked": (
        0.1,
        "The copies' layers could not be checked, since their first batch could not be repeated "
        "({}). Compare with the real model's first reports, by check=2.",
    ),
}


def _constant_loss(records: Sequence[Record]) -> str | None:
    """The name of a loss that is the same in all these runs, as no trained model's is."""
    names = list(records[0].scores) if len(records) > 1 else []
    for name in names if len(names) == 1 else filter(is_loss, names):
        if len({each.tobytes() for each in one_score(records, name).values()}) == 1:
            return name
    return None


def caveats_of(copies: Sequence[Record]) -> list[Caveat]:
    faults: dict[str, str] = {}
    profiles = defaultdict(list)
    for record in copies:
        faults |= checks_of(record)["faults"]
        if layers := checks_of(record)["layers"]:
            profiles[record.width].append(layers)
    if name := _constant_loss(copies):
        faults["constant"] = name
    found = [
        Caveat(FAULTS[kind][0], FAULTS[kind][1].format(name), "train", always_told=True)
        for kind, name in faults.items()
    ]
    if fault := first_fault(profiles):
        warning = (
            f"{fault}, but it should not depend on the width, so the forecast may be far off. "
            "Look just before that layer for a constant that depends on the width, such as √d, "
            "or for a bare matrix or a tied one that is not in an nn.Linear."
        )
        found.append(Caveat(WRONG_SCALING, warning, "build"))
    return found
