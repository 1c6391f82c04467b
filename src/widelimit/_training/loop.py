"""The one training loop. It steps a model with a loss, an optimiser and a stream of batches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from widelimit._backends.cpu import Backend, Gradient
from widelimit._errors import DivergenceError
from widelimit._runtime.config import settings, thread_count, using
from widelimit._runtime.progress import progress
from widelimit._runtime.threads import stop_if_cancelled
from widelimit._training.losses import Loss
from widelimit._training.optimisers import Optimiser, Parameter
from widelimit._types import Array, DeviceArray

BLOW_UP = 1e6  # times the initial loss; a large step can overshoot by less and recover
STRIDE = 10  # steps between looks at the results, which make the host wait for a device
WAITING_VALUES = 2**16  # of snapshots, past which it looks sooner
FULL_BATCH: Iterable[Any] = itertools.repeat(None)


class Model(Protocol):
    @property
    def parameters(self) -> Sequence[Parameter]: ...

    def forward(self, rows: Any) -> DeviceArray:
        """The outputs on a batch of the training rows."""

    def gradients(self, errors: DeviceArray) -> Iterator[tuple[Parameter, Gradient]]:
        """Yield each parameter's gradient, given the loss's gradient with respect to the outputs.

        Each may be applied as soon as it is yielded.
        """


class Recorder:
    """Keeps the loss at the `wanted` steps, with what `digest` makes of a `snapshot` at each.

    Snapshots wait on the device, and `digest` gets a few of them at a time on its first axis.
    """

    def __init__(
        self,
        wanted: Container[int] = (),
        snapshot: Callable[[], DeviceArray] | None = None,
        digest: Callable[[Array], dict[str, Array]] = lambda some: {
            "snapshots": some.astype(float)
        },
    ) -> None:
        self._wanted, self._snapshot, self._digest = wanted, snapshot, digest
        self._waiting: list[DeviceArray] = []
        self._parts: dict[str, list[Array]] = defaultdict(list)

    def before(self, step: int) -> None:
        if self._snapshot and step in self._wanted:
            self._waiting.append(self._snapshot()[None].copy())

    @property
    def full(self) -> bool:
        return bool(self._waiting) and len(self._waiting) * self._waiting[0].size >= WAITING_VALUES

    def collect(self, steps: range, losses: Array, backend: Backend) -> None:
        if slots := [slot for slot, step in enumerate(steps) if step in self._wanted]:
            self._parts["loss"].append(losses[slots])
        if self._waiting:
            snapshots, self._waiting = backend.host(backend.xp.concatenate(self._waiting)), []
            for name, values in self._digest(snapshots).items():
                self._parts[name].append(values)

    def results(self) -> dict[str, Array]:
        """Arrays by name, with the recorded steps on their first axis."""
        return {name: np.concatenate(pieces) for name, pieces in self._parts.items()}


class Loop:
    """A model in training.

    Args:
        usual_loss: The loss has diverged at a million times the larger of this and its start.
        explain: Makes the error for the step at which it did.
    """

    def __init__(
        self,
        model: Model,
        loss: Loss,
        optimiser: Optimiser,
        backend: Backend,
        usual_loss: float,
        explain: Callable[[int], DivergenceError],
    ) -> None:
        self._model, self._loss, self._optimiser, self._backend = model, loss, optimiser, backend
        self.usual_loss, self._explain = usual_loss, explain
        self._states = {each: optimiser.init(each, backend) for each in model.parameters}

    def update(self, errors: DeviceArray, step: int) -> None:
        for parameter, gradient in self._model.gradients(errors):
            state = self._states[parameter]
            self._optimiser.update(parameter, gradient, state, step, self._backend)

    def run(
        self,
        steps: int,
        recorder: Recorder,
        batches: Iterable[Any] = FULL_BATCH,
        stop: Callable[[Array], bool] | None = None,
    ) -> bool:
        """Take the steps. Return True if `stop`, which sees the loss now and then, ended them."""
        backend, values, limit = self._backend, [], np.inf
        with (
            progress("Training", None if stop else steps, "steps") as advance,
            np.errstate(over="ignore", invalid="ignore"),
            ExitStack() as threads,
            using(settings()._replace(threads=thread_count())),  # asking the system is slow
        ):
            for step, rows in zip(range(steps + 1), batches, strict=False):
                stop_if_cancelled()
                recorder.before(step)
                value, errors = self._loss(self._model.forward(rows), rows)
                values.append(value[None])
                if not step:
                    threads.enter_context(backend.training_threads(errors.shape[1]))
                if step % STRIDE == 0 or step == steps or recorder.full:
                    seen = range(step + 1 - len(values), step + 1)
                    losses, values = backend.host(backend.xp.concatenate(values)), []
                    if not step:
                        limit = BLOW_UP * np.maximum(losses[0], self.usual_loss)
                        self.usual_loss = max(self.usual_loss, float(losses[0].max()))
                    blown = ~(losses <= limit) | np.isinf(losses)
                    if blown.any():
                        raise self._explain(seen[np.argwhere(blown)[0, 0]])
                    recorder.collect(seen, losses, backend)
                    if stop and stop(losses[-1]):
                        return True
                if step < steps:
                    self.update(errors, step)
                    advance()
        return False
