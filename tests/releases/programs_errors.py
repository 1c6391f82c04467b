"""The kinds and the fields of errors and warnings. Their wording is free to change."""

import sys
import warnings

from programs import NET, add_objects, program, raised, table
from programs_recipes import short_recipe

import widelimit as wl
from widelimit import two_layer

SMALL = wl.MLP("tanh", 1, width=8)
KINDS = (
    *(wl.InputError, wl.MemoryBudgetError, wl.DivergenceError, wl.BackendError),
    *(ValueError, MemoryError, RuntimeError, ImportError),
)


def _describe(error):
    # `needed` is an estimate of our own use of memory, which may fall.
    fields = {name: getattr(error, name, None) for name in ("lr", "step", "epoch", "budget")}
    kinds = [kind.__name__ for kind in KINDS if isinstance(error, kind)]
    return {"kinds": kinds, "argument": error.argument} | {
        name: value for name, value in fields.items() if value is not None
    }


def _cramped():
    with wl.config(memory=1000):
        wl.kernels(NET, table().X)


def _without_torch():
    before = sys.modules.get("torch")
    sys.modules["torch"] = None  # which makes importing it fail
    try:
        SMALL.to_torch(6, 1)
    finally:
        del sys.modules["torch"]
        if before:
            sys.modules["torch"] = before


CALLS = {
    "bad setting": lambda: wl.Recipe("sgd", lr=-1, epochs=3),
    "divergence by epoch": lambda: wl.train(SMALL, table(), recipe=short_recipe("sgd", lr=1e3)),
    "memory error": _cramped,
    "missing package": _without_torch,
    "uncovered model": lambda: two_layer.risk("vanishing", "relu", 0.5),
}


@program()
def fields_of_errors():
    others = {
        "bad dropout": lambda: wl.MLP(width=[8], dropout=2),
        "no recipe": lambda: wl.train(SMALL, table()),
        "steps and a recipe": lambda: wl.forecast(SMALL, table(), 5, recipe=short_recipe()),
        "no test rows": lambda: wl.tune(SMALL, wl.Dataset(table().X, table().y), short_recipe()),
        "all diverged": lambda: wl.tune(SMALL, table(), short_recipe("sgd", lr=1e3)).best,
        "no edge of chaos": lambda: wl.critical_weight_std("relu", 0.5),
        "bad noise": lambda: wl.posterior(NET, table(), noise=-1),
        "bad outputs": lambda: table(classes=3).decode([[1, 2]]),
    }
    return {name: _describe(raised(call)) for name, call in (CALLS | others).items()}


def _warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wl.tune(SMALL, table(), short_recipe("sgd", lr=1e3))
    return next(each.message for each in caught if each.category is wl.RegimeWarning)


def _use_error(error):
    """A stored message must come back as it was stored."""
    return _describe(error), str(error), getattr(error, "needed", None)


add_objects({name: (lambda call=call: raised(call), _use_error) for name, call in CALLS.items()})
add_objects({"issued warning": (_warning, lambda found: [found.argument, str(found)])})
