"""A clock that follows a made-up accelerator, while the CPU does the work."""

import time
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class Device(TorchDispatchMode):
    """Each operation takes a launch, or the time of its arithmetic if that is more."""

    def __init__(self, launch, speed):
        super().__init__()
        self.now, self._launch, self._speed = 0.0, launch, speed

    def read(self):
        return self.now

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        if operation.is_view or (isinstance(result, torch.Tensor) and result.is_meta):
            return result
        count = flop_registry.get(operation.overloadpacket)
        flops = count(*arguments, **(keywords or {}), out_val=result) if count else 0
        self.now += max(self._launch, flops / self._speed)
        return result


@contextmanager
def simulated_device(launch, speed):
    """Make `time.perf_counter` read the device's clock. `speed` is in operations a second."""
    with (
        Device(launch, speed) as device,
        mock.patch.object(time, "perf_counter", device.read),
    ):
        yield
