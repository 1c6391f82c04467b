"""A case of `real_runs.py`, as a user would pass it to widelimit."""

import functools

import real_runs
from harness import sized, timed

import widelimit as wl

SETTINGS = "lr batch_size momentum nesterov eps weight_decay warmup loss".split()  # noqa: SIM905


def some(cases, quick):
    """Their items, or under --quick the first few."""
    return list(cases.items())[: sized(None, quick)]


def problem(case):
    """A new PyTorch module, the data and the recipe."""
    real_runs.import_torch().manual_seed(0)
    arrays = real_runs.load(case)
    module = real_runs.build(case, arrays[0].shape[1], real_runs.outputs_of(case, arrays[1]))
    settings = {name: case[name] for name in SETTINGS} | {"betas": tuple(case["betas"])}
    named = case["schedule"] != "step"
    settings["schedule"] = case["schedule"] if named else real_runs.SCHEDULES["step"]
    recipe = wl.Recipe(case["optimizer"], epochs=case["epochs"][-1], **settings)
    return module, wl.Dataset(*arrays), recipe


@functools.cache
def seconds_of_real_run(kind, name):
    """PyTorch's, with its fused optimiser. Like a forecast, it scores every epoch."""
    case = real_runs.DEFAULTS | real_runs.saved(kind)[name]["case"]
    arrays = real_runs.load(case)
    real_runs.run(case | {"epochs": [1], "width": 8}, [each[:64] for each in arrays], 0)  # warm-up
    return timed(real_runs.run, case, arrays, 0, range(case["epochs"][-1] + 1))[0]
