"""The risk of two-layer networks as samples, inputs and units grow in proportion.

After Ba, Erdogdu, Suzuki, Wu and Zhang. The network is f(x) = Σᵢ aᵢ φ(wᵢ·x), with h units and
x ~ N(0, I) in d dimensions, trained on n samples; gamma1 = d/n and gamma2 = h/n.

>>> wl.two_layer.risk("second_layer", "relu", gamma1=0.5, gamma2=[0.5, 1, 2]).total.round(3)
array([1.896,   inf, 1.727])
"""

from widelimit import _stored
from widelimit.two_layer._best import best_ridge, best_time
from widelimit.two_layer._formulas import risk
from widelimit.two_layer._result import Risk
from widelimit.two_layer._simulate import simulate

__all__ = ["Risk", "best_ridge", "best_time", "risk", "simulate"]
_stored.pickle_under_public_names(globals(), *__all__)
