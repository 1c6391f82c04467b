"""The built-in activations. Defaults are PyTorch's, and a plain name such as "relu" works too.

>>> wl.Network(wl.activations.leaky_relu(0.1), depth=2)
Network('leaky_relu(0.1)', depth=2)
"""

from widelimit import _checks
from widelimit._descriptions.activation import Activation, with_parameter

__all__ = [
    "abs",
    "cos",
    "elu",
    "erf",
    "gelu",
    "leaky_relu",
    "linear",
    "relu",
    "sigmoid",
    "silu",
    "sin",
    "softplus",
    "tanh",
]


def leaky_relu(negative_slope: float = 0.01) -> Activation:
    """x above zero, and negative_slope·x below."""
    return with_parameter(
        "leaky_relu", _checks.number(negative_slope, "negative_slope", signed=True)
    )


def elu(alpha: float = 1.0) -> Activation:
    """x above zero, and alpha·(exp(x) − 1) below."""
    return with_parameter("elu", _checks.number(alpha, "alpha", signed=True))


def softplus(beta: float = 1.0) -> Activation:
    """log(1 + exp(beta·x))/beta."""
    return with_parameter("softplus", _checks.number(beta, "beta", positive=True))


def linear() -> Activation:
    """x."""
    return Activation("linear")


def relu() -> Activation:
    """max(x, 0)."""
    return Activation("relu")


def abs() -> Activation:
    """|x|."""
    return Activation("abs")


def erf() -> Activation:
    """The error function, erf(x)."""
    return Activation("erf")


def gelu() -> Activation:
    """x·Φ(x), in its exact form."""
    return Activation("gelu")


def sin() -> Activation:
    """sin(x)."""
    return Activation("sin")


def cos() -> Activation:
    """cos(x)."""
    return Activation("cos")


def tanh() -> Activation:
    """tanh(x)."""
    return Activation("tanh")


def sigmoid() -> Activation:
    """1/(1 + exp(−x))."""
    return Activation("sigmoid")


def silu() -> Activation:
    """x/(1 + exp(−x))."""
    return Activation("silu")
