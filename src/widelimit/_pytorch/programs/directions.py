"""Which way a score improves, by its name, and when it has blown up."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from widelimit._errors import DivergenceError, InputError, RegimeWarning, warn
from widelimit._wording import named

FALLING = re.compile(
    r"\w*loss(es)?|err|errors?|r?msl?e|mae|s?mape|nll|b?ce|xent|crossentropy|perplexity|ppl|bp[bcd]"
    r"|wer|cer|fid|brier"
)
RISING = re.compile(
    r"acc\d*|accuracy|auc|auroc|auprc|f1|precision|recall|top\d+|r2|bleu\d*|rouge\w*|m?iou|dice"
    r"|psnr|ssim|m?ap\d*|ndcg\d*|mrr|mcc|reward|pearsonr?|spearmanr?|correlation|likelihood"
)
# These can turn either kind around, as in "neg_log_loss" and "accuracy_drop".
TURNING = re.compile(r"neg|negative|minus|inv|inverse|drop|gap|gain|reduction|improvement|scale")
# A loss has blown up if it rose to the first of these times its first report, and ends above the
# second. One that was already far off by its first report shows in the training loss.
PEAK, END, FROM_THE_START = 10, 2, 100


def sign_of(name: str) -> int | None:
    """Return 1 if a lower score is better, -1 if a higher one is, or None if the name is silent."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[a-z0-9]+", re.sub(r"cross.entropy", "crossentropy", spaced))
    # A loss or an error decides before the other words, as in "dice_loss" and "top5_error".
    for pattern, sign in (TURNING, None), (FALLING, 1), (RISING, -1):
        if any(map(pattern.fullmatch, words)):
            return sign
    return None


def sign_to_rank_by(name: str, maximize: bool | None) -> int:
    usual = sign_of(name)
    if maximize is None:
        if usual is None:
            raise InputError(
                f"The name {name!r} does not tell whether a higher score is better. Give "
                + named("maximize", True)
                + " or "
                + named("maximize", False)
                + ".",
                argument="maximize",
            )
        return usual
    sign = -1 if maximize else 1
    if usual == -sign:
        warn(
            RegimeWarning,
            f"This ranks the {'highest' if maximize else 'lowest'} {name!r} first. For the "
            "reverse, give " + named("maximize", not maximize) + ".",
            "maximize",
        )
    return sign


def blow_up(
    reports: Sequence[Mapping[str, float]], width: int, training: Sequence[float]
) -> DivergenceError | None:
    """Return an error if a run's loss blew up, though it stayed finite.

    Only the largest of the losses counts, since a small term of a sum may well grow.

    Args:
        training: The first training loss and the last, if they are known.
    """
    names = [name for name in reports[0] if sign_of(name) == 1]
    if not names or min(each[name] for each in reports for name in names) < 0:
        return None
    largest = [max(each[name] for name in names) for each in reports]
    first, last = training or (0, 0)
    if 0 < PEAK * largest[0] < max(largest) and largest[-1] > END * largest[0]:
        start, place = largest[0], next(k for k, x in enumerate(largest) if x > PEAK * largest[0])
    elif 0 < FROM_THE_START * first < min(last, largest[-1]):
        start, place = first, len(reports) - 1
    else:
        return None
    name = max(names, key=reports[place].__getitem__)
    return DivergenceError(
        f"Training diverged: at width {width}, report {place + 1} has {name}={largest[place]:.3g}, "
        f"where the loss began at {start:.3g}. Try a lower rate.",
        argument="train",
        epoch=place + 1,
    )
