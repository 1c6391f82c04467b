"""The scores that the user's `train` yields or returns."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from widelimit._copies.estimates import SMALL_SCORE, Estimates
from widelimit._copies.estimator import RATE_FLOOR, Scale, usual_scale
from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named

EXAMPLE = 'After each epoch, write yield {"test_loss": loss}.'
HIGH_RATE = re.compile(r"(?<![a-z])(acc|accuracy|auc|auroc|f1|precision|recall|top\d+)(?![a-z])")
LOW_RATE = re.compile(r"(?<![a-z])(err|error)(?![a-z])")
HELD_OUT = re.compile(r"(?<![a-z])(test|val|valid|validation|eval|dev|holdout)(?![a-z])")
TRAINING = re.compile(r"^loss$|(?<![a-z])(train|training|tr|batch|step|last|running)(?![a-z])")
NO_RATE = re.compile(r"squar|abs|loss|rel|l2|recon")  # as in "mean_squared_error"
# What Trainer logs of its speed, and of gradients, which are in a copy's own units.
NO_SCORE = re.compile(r"(runtime|_per_second|_time|grad_norm)$")


def _refusal(what: str, remedy: str = EXAMPLE) -> InputError:
    return InputError(f"train {what}. {remedy}", argument="train")


def _number(name: object, value: Any) -> float:
    if hasattr(value, "shape") and math.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, numbers.Real):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise _refusal(
            f"reported {type(value).__name__}{shape} for {name!r}",
            "Each score must be one number. Take its mean, or leave it out.",
        )
    return float(value)


def _is_series(value: object) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) == 1


def _is_log_history(returned: object) -> TypeGuard[list[Mapping[str, object]]]:
    """Return whether this is `state.log_history` of Hugging Face's `Trainer`."""
    return (
        isinstance(returned, list)
        and all(isinstance(each, Mapping) and "step" in each for each in returned)
        and any(str(name).endswith("_runtime") for each in returned for name in each)
    )


def _from_log_history(history: list[Mapping[str, object]]) -> list[dict[str, object]]:
    """Make a report of each evaluation, with the latest training loss, or else of each log."""
    logs: list[dict[str, object]] = []
    evaluations: dict[object, dict[str, object]] = {}
    for entry in history:
        scores = {name: value for name, value in entry.items() if not NO_SCORE.search(name)}
        if any(name.startswith("eval_") for name in entry):
            evaluations.setdefault(entry["step"], dict(logs[-1] if logs else {})).update(scores)
        elif "loss" in entry:
            logs.append(scores)
    summary = [{"train_loss": each["train_loss"]} for each in history if "train_loss" in each]
    reports = list(evaluations.values()) or logs or summary
    shared = set.intersection(*map(set, reports)) if reports else set()
    return [{name: each[name] for name in each if name in shared} for each in reports]


def _as_reports(returned: object) -> Iterable[object]:
    if _is_log_history(returned):
        return _from_log_history(returned)
    if isinstance(returned, Mapping) and returned and all(map(_is_series, returned.values())):
        lengths = {name: len(values) for name, values in returned.items()}
        if len(set(lengths.values())) > 1:
            raise _refusal(
                f"returned lists of unequal lengths, {lengths}", "Give each score at every report."
            )
        return [
            dict(zip(returned, row, strict=True)) for row in zip(*returned.values(), strict=True)
        ]
    if isinstance(returned, Mapping):
        return [returned]
    if isinstance(returned, list | tuple | Iterator):
        return returned
    raise _refusal(
        f"returned {'nothing' if returned is None else type(returned).__name__}, and no scores"
    )


def checked_reports(returned: object) -> Iterator[dict[str, float]]:
    """Yield each report of `train` as a dict of floats, checking that all have the same names.

    `returned` may be a generator or a list of dicts, a dict of lists, one dict, or the
    `log_history` of a `Trainer`.
    """
    names: set[object] = set()
    for number, report in enumerate(_as_reports(returned), 1):
        if not (isinstance(report, Mapping) and report):
            raise _refusal(f"reported {report!r:.40}, and not a dict of scores by name")
        names = names or set(report)
        if missing := sorted(map(str, names ^ report.keys())):
            raise _refusal(
                f"gave {missing[0]!r} in only one of its reports 1 and {number}",
                "Give the same scores in every report.",
            )
        yield {str(name): _number(name, value) for name, value in report.items()}
    if not names:
        raise _refusal("made no report")


def is_loss(name: str) -> bool:
    return "loss" in name.lower()


def _of_training(name: str) -> bool:
    return bool(TRAINING.search(name.lower())) and not HELD_OUT.search(name.lower())


def _vanishes(values: Array) -> bool:
    return bool(abs(values[-1]) < SMALL_SCORE * values.max())


def watched_sizes(found: Estimates) -> dict[str, Array]:
    """Return the scores that decide when the runs are enough, and the size of each by report.

    They are all the losses, or else the scores that are not rates, or else the rates. A training
    loss shows itself by its name, or by how far it falls:

    - One that is named as the training's gives way to one that is named as held out. It is often
      the last batch's, and so noisy.
    - A loss that is lower than another, and has fallen further, need be known only as finely as
      that other.
    - If every loss falls to nearly zero, the rates take their place.
    """
    varying = [name for name, each in found.by_name.items() if each.error_bar.any()]
    amounts = [name for name in varying if name not in found.rates]
    names = list(filter(is_loss, amounts)) or amounts
    if any(HELD_OUT.search(name.lower()) for name in names):
        names = [name for name in names if not _of_training(name)]
    if all(_vanishes(found.by_name[name].value) for name in names):
        names = [name for name in varying if name in found.rates] or names or list(found.by_name)
    sizes = {name: found.size(name) for name in names}
    return {
        name: np.max([other * min(1, own.max() / other.max()) for other in sizes.values()], axis=0)
        for name, own in sizes.items()
    }


def check_bounds_named(bounds: Iterable[str], reported: Collection[str]) -> None:
    if unknown := sorted(set(bounds).difference(reported)):
        raise InputError(
            named("bounds") + f" names {unknown[0]!r}, but the runs report {list(reported)}."
        )


def scale_of(name: str, lowest: float, highest: float, bounds: tuple[float, float] | None) -> Scale:
    """How to extrapolate a score that was seen between these values, within the user's `bounds`."""
    words = name.lower()
    rises = bool(HIGH_RATE.search(words))
    if bounds and not bounds[0] <= lowest <= highest <= bounds[1]:
        raise InputError(
            f"bounds keeps {name!r} within {bounds}, but train reported {lowest:g} to {highest:g}. "
            "Widen the bounds.",
            argument="bounds",
        )
    if (
        not bounds
        and (rises or LOW_RATE.search(words))
        and not NO_RATE.search(words)
        and lowest >= 0
    ):
        # An accuracy above 1 is a percentage.
        bounds = (0.0, 1.0) if highest <= 1 else (0.0, 100.0) if rises and highest <= 100 else None
    if not bounds:
        return usual_scale(lowest, highest, None) if lowest > 0 else Scale()
    low, high = bounds
    if rises and math.isfinite(high - low):  # it is what is still missing that falls with the width
        return Scale(high + RATE_FLOOR * (high - low), low, high)
    return usual_scale(lowest, highest, bounds)
