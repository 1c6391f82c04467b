"""The last part of a forecast or a training: warnings of what may make its answer mislead."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from widelimit._assessment import missing_bias, regime
from widelimit._descriptions.dataset import Dataset
from widelimit._descriptions.layers import Layer, Layers, Scale
from widelimit._descriptions.network import Network
from widelimit._errors import DivergenceError, InputError, RegimeWarning, warn
from widelimit._methods.method import Data, Method
from widelimit._tables.scaling import mean_and_scale
from widelimit._training.epochs import LARGE_TARGETS
from widelimit._training.task import Task
from widelimit._wording import RESCALE_TARGETS, named

FAR_OFF = 20  # standard deviations of the targets, between their mean and zero


@contextmanager
def then(judge: Callable[[], None]) -> Iterator[None]:
    """Judge after the block's computation, even if that diverges or overflows.

    A warning, such as one of the features' scale, may then be what explains the error.
    """
    try:
        yield
    except (DivergenceError, InputError):
        judge()
        raise
    judge()


def judge_descent(method: Method, layers: Layers, data: Data) -> None:
    """Warn of what this method's theory of full-batch descent does not fit."""
    regime.check_samples(layers, data)
    if method.infinite_width:
        regime.check_width(layers, data.n, method.counts_readout and not isinstance(data, Dataset))


def judge_recipe(net: object, task: Task, infinite_width: bool = False) -> None:
    """Warn of a scale of the features or a network that is unlikely to be what is meant."""
    data = task.data
    if isinstance(net, Network):
        regime.check_samples(task.layers, data)
    elif isinstance(data, Dataset) and regime.check_scale(data.X):
        _check_biases(task, data)
    if infinite_width:
        regime.check_width(task.layers, data.n)


def judge_prediction(method: Method, layers: Layers, data: Data) -> None:
    """Also warn of targets whose mean is so large that the network cannot learn much else."""
    judge_descent(method._replace(counts_readout=False), layers, data)
    if isinstance(data, Dataset) and data.classes is None:
        mean, scale = mean_and_scale(data.y)
        if (far := (np.abs(mean) / scale)[np.ptp(data.y, axis=0) > 0].max(initial=0)) > FAR_OFF:
            warn(
                RegimeWarning,
                f"The targets' mean is {far:.3g} standard deviations from zero, and a network fits "
                "such an offset poorly: " + RESCALE_TARGETS + ".",
                "data",
            )


def judge_best_loss(data: Data, test_loss: float) -> None:
    """Warn if regression targets lie so far from zero that even the best loses to their mean."""
    if isinstance(data, Dataset) and data.classes is None:
        variance, offset = data.y.var(axis=0).mean(), np.square(data.y.mean(axis=0)).mean()
        if min(offset / LARGE_TARGETS**2, test_loss) > variance:
            warn(
                RegimeWarning,
                "Even the best does worse than the targets' mean, since they lie far from zero: "
                + RESCALE_TARGETS
                + ".",
                "data",
            )


def _check_biases(task: Task, data: Dataset) -> None:
    """Warn if a network without biases cannot fit this data.

    What it can express does not depend on its scales, so they are set to 1. A norm's shift counts
    as a bias.
    """
    if not any(layer.bias.multiplier or layer.norm for layer in task.layers.dense):
        dense = (
            Layer(Scale(1.0, 1.0), Scale(1.0, 0.0), each.activation) for each in task.layers.dense
        )
        fix = named("biases", spelt="bias=True")
        missing_bias.check_bias(
            Layers(tuple(dense), None), data.X, data.y, classes=data.classes is not None, fix=fix
        )
