"""Running the user's code from a seed of ours, and then giving their random state back."""

from __future__ import annotations

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

import numpy as np
import torch

# A process has one random state, which its threads, such as a Dask worker's, would share.
_ONE_AT_A_TIME = threading.RLock()


def seed_everything(seed: int) -> None:
    """Seed PyTorch on every device, and also NumPy and Python, which data loaders draw from."""
    # torch.manual_seed takes milliseconds for each kind of device, even one that is not there.
    torch.default_generator.manual_seed(seed)
    for device in torch.cuda, torch.xpu:
        if device.device_count():
            device.manual_seed_all(seed)
    if torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002 (the user's code draws from this one)
    random.seed(seed)


@contextmanager
def _own_device_state(device: ModuleType) -> Iterator[None]:
    """Keep the state of `torch.cuda` or `torch.xpu`. Reading it would start an idle device."""
    if device.is_initialized():
        states = device.get_rng_state_all()
        try:
            yield
        finally:
            device.set_rng_state_all(states)
        return
    # Until a device starts, its state is the seeding that PyTorch has put off until then.
    waiting = copy.copy(vars(device)["_lazy_seed_tracker"])
    try:
        yield
    finally:
        vars(device)["_lazy_seed_tracker"] = waiting
        if device.is_initialized():
            device.seed_all()
            for seed_as_asked, _ in filter(None, waiting.get_calls()):
                seed_as_asked()


@contextmanager
def own_random_state(seed: int) -> Iterator[None]:
    with _ONE_AT_A_TIME, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for device in torch.cuda, torch.xpu:
            undo.enter_context(_own_device_state(device))
        if torch.backends.mps.is_available():
            undo.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        seed_everything(seed)
        yield
