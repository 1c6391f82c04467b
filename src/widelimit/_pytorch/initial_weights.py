"""What a PyTorch layer's weights say of how it was initialised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from widelimit._descriptions.initial_scales import SCHEMES, Init, initial_scales
from widelimit._pytorch.tracing import Link, refusal
from widelimit._types import Array

if TYPE_CHECKING:
    from torch import Tensor

DEVIATIONS = 4.5  # standard errors, within which a scale counts as the one expected
UNIFORM_SCATTER, NORMAL_SCATTER = 0.45, 0.71  # of a root mean square, times √count
MOST_WEIGHTS = 2**20  # about as many of a layer's are read, in evenly spaced rows


def values_of(tensor: Tensor) -> Array:
    result: Array = tensor.detach().cpu().float().numpy()
    return result


def _root_mean_square(values: Array) -> float:
    return math.sqrt(
        float(np.einsum("...i,...i->...", values, values).sum(dtype=float)) / values.size
    )


def _fits(values: Array, deviation: float, uniform: bool) -> bool:
    """Return whether the values could be a zero-mean draw with this standard deviation."""
    if not deviation or not values.any():
        return not deviation and not values.any()
    if uniform and max(values.max(), -values.min()) > 1.01 * math.sqrt(3) * deviation:
        return False
    scatter = (UNIFORM_SCATTER if uniform else NORMAL_SCATTER) / math.sqrt(values.size)
    return abs(_root_mean_square(values) / deviation - 1) <= DEVIATIONS * scatter


class Linear:
    def __init__(self, link: Link) -> None:
        self.name, module = link.name, link.module
        self.fan_out, self.fan_in = module.weight.shape
        self.weights = values_of(module.weight[:: -(-module.weight.numel() // MOST_WEIGHTS)])
        self.bias = None if module.bias is None else values_of(module.bias)

        size = _root_mean_square(self.weights)
        if not math.isfinite(size + (0 if self.bias is None else _root_mean_square(self.bias))):
            raise refusal(f"{self.name} holds NaN or infinity", "Build it anew.")
        if abs(self.weights.mean()) > size * max(
            0.5, 1.01 * min(DEVIATIONS / math.sqrt(self.weights.size), 1)
        ):
            raise refusal(f"the weights of {self.name} are not centred on zero", "Draw them so.")
        if 0 < np.count_nonzero(self.weights) <= self.weights.size / 2:
            raise refusal(f"most weights of {self.name} are zero", "Draw them all at random.")
        self.gain = size * math.sqrt(self.fan_in)

    def _weights_fit(self, scheme: str) -> bool:
        gain = initial_scales(scheme, self.fan_in, self.fan_out)[0]
        return _fits(self.weights, gain / math.sqrt(self.fan_in), scheme == "torch")

    def _bias_fits(self, scheme: str) -> bool:
        deviation = initial_scales(scheme, self.fan_in, self.fan_out)[1]
        constant = self.bias is not None and len(self.bias) > 1 and np.ptp(self.bias) == 0
        return self.bias is None or (
            _fits(self.bias, deviation, uniform=True) and not (constant and deviation)
        )

    def schemes(self) -> list[str]:
        """Return the initialisation schemes that could have drawn this layer, likeliest first."""
        found = [each for each in SCHEMES if self._weights_fit(each) and self._bias_fits(each)]
        gains = {each: initial_scales(each, self.fan_in, self.fan_out)[0] for each in found}
        return sorted(found, key=lambda each: abs(gains[each] - self.gain))

    def measured(self, readout: bool) -> Init:
        """Return the measured scales of the weights and bias, for a layer that fits no scheme."""
        gain = float(f"{self.gain:.4g}")
        if self.bias is None or not self.bias.any():
            return gain, 0.0
        if self._bias_fits("torch"):
            return gain, float(f"{initial_scales('torch', self.fan_in, self.fan_out)[1]:.4g}")
        if readout and np.ptp(self.bias):  # such as the classes' log-odds, which are no random draw
            return gain, 0.0, tuple(float(f"{value:.6g}") for value in self.bias)
        mean, deviation = float(self.bias.mean()), float(self.bias.std())
        if abs(mean) * math.sqrt(len(self.bias)) > DEVIATIONS * deviation:
            return (
                gain,
                float(f"{deviation:.4g}") if deviation > 1e-6 * abs(mean) else 0.0,
                float(f"{mean:.4g}"),
            )
        return gain, float(f"{_root_mean_square(self.bias):.4g}")


def read_inits(linears: Sequence[Linear]) -> list[Init]:
    """Return each layer's initialisation, as a named scheme if the weights fit one.

    A name is preferred because a small layer has too few values to measure its scale well.
    """
    fitting = [linear.schemes() for linear in linears]
    for scheme in max(zip(linears, fitting, strict=True), key=lambda x: x[0].weights.size)[1]:
        if all(scheme in each for each in fitting):
            return [scheme] * len(linears)
    return [
        own[0] if own else each.measured(each is linears[-1])
        for each, own in zip(linears, fitting, strict=True)
    ]
