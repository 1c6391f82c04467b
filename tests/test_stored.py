import dataclasses
import pickle

import widelimit as wl
from widelimit._stored import Stored


@dataclasses.dataclass(frozen=True)
class Grown(Stored):
    old: int
    plain: str = "default"
    made: dict = dataclasses.field(default_factory=dict)


class Tagged(wl.Network):
    pass


def test_fields_added_later_take_their_defaults():
    value = Grown.__new__(Grown)
    value.__setstate__({"old": 1, "_states": ["a cache of an earlier release"]})
    assert value == Grown(1)
    assert "_states" not in vars(value)


def test_a_subclass_keeps_its_own_attributes():
    net = Tagged("relu", 2)
    net.tag = "mine"
    copy = pickle.loads(pickle.dumps(net))
    assert (type(copy), copy.tag, copy) == (Tagged, "mine", net)


def test_a_memory_error_survives_dasks_way_of_pickling():
    import distributed  # noqa: F401 (which changes how errors are pickled)

    error = pickle.loads(pickle.dumps(wl.MemoryBudgetError("Too large.", needed=2, budget=1)))
    assert (type(error), str(error), error.needed) == (wl.MemoryBudgetError, "Too large.", 2)
