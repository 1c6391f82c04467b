"""The losses that a recipe can train under. Each says what the rest of the code needs to know.

Their values and gradients are in cpp/formulas/losses.hpp.
"""

from __future__ import annotations

import numpy as np

from widelimit._errors import InputError
from widelimit._types import Array
from widelimit._wording import named


class LossKind:
    """A description of a loss. The defaults suit one that has an output per target column.

    Attributes:
        formula: Its name in `kLossNames`, in the compiled core.
        name: Its name in `Recipe.loss` and `Curve.loss`.
        label: Its name in plots and summaries.
        torch_class: Its class in `torch.nn`.
        needs_classes: Whether the targets must be classes.
        quadratic: Whether it grows with the square of the outputs.
    """

    formula: str
    name: str
    label: str
    torch_class: str
    needs_classes = False
    quadratic = False
    outputs_in_words = "one for each column of data.y"

    def output_count(self, columns: int) -> int:
        """How many outputs a network needs, for targets with this many columns."""
        return columns

    def suits(self, columns: int, outputs: int | None) -> bool:
        """Return whether this variant of the named loss fits a network with this many outputs."""
        return True

    def typical_value(self, targets: Array) -> float:
        """About the loss of a network that outputs zero. Divergence is judged against it."""
        return 1.0

    def as_targets(self, outputs: Array) -> Array:
        """Outputs, on their last axis, in the encoding of `Dataset.y`."""
        return outputs

    def targets_code(self, columns: int) -> str:
        """Code for the targets of `torch_class`, from a float tensor `y` of shape (n, columns)."""
        return "y"


class SquaredError(LossKind):
    formula, name, label, torch_class = "squared", "mse", "mean squared error", "MSELoss"
    quadratic = True

    def typical_value(self, targets: Array) -> float:
        return max(float(np.square(targets).mean()), 1e-30)


class CrossEntropy(LossKind):
    formula, name, label = "softmax", "cross_entropy", "cross-entropy"
    torch_class = "CrossEntropyLoss"
    needs_classes = True
    outputs_in_words = "one for each class"

    def output_count(self, columns: int) -> int:
        return max(columns, 2)  # a data set encodes two classes in one column

    def as_targets(self, outputs: Array) -> Array:
        return np.diff(outputs) if outputs.shape[-1] == 2 else outputs

    def targets_code(self, columns: int) -> str:
        return "(y[:, 0] > 0).long()" if columns == 1 else "y.argmax(1)"


class BinaryCrossEntropy(LossKind):
    """Cross-entropy on two classes, for a network with a single logit."""

    formula, name, label = "logistic", "cross_entropy", "cross-entropy"
    torch_class = "BCEWithLogitsLoss"
    needs_classes = True

    def suits(self, columns: int, outputs: int | None) -> bool:
        return outputs == columns == 1

    def targets_code(self, columns: int) -> str:
        return "(y > 0).float()"


# Among those of one name, the first that suits the network is used.
LOSS_KINDS: tuple[LossKind, ...] = (BinaryCrossEntropy(), CrossEntropy(), SquaredError())
LOSS_LABELS = {kind.name: kind.label for kind in LOSS_KINDS}


def choose_loss(name: str, has_classes: bool, columns: int, outputs: int | None) -> LossKind:
    """The loss that `Recipe.loss` means for these targets. `outputs` is the network's, if fixed."""
    if name == "auto":
        name = CrossEntropy.name if has_classes else SquaredError.name
    kind = next(each for each in LOSS_KINDS if each.name == name and each.suits(columns, outputs))
    if kind.needs_classes and not has_classes:
        raise InputError(
            named("loss", name)
            + " needs classes, but the targets are amounts. Use "
            + named("loss", SquaredError.name)
            + ", or "
            + named("task", "classification")
            + "."
        )
    return kind
