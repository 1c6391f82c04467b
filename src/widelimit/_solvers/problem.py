"""What the solvers are asked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from widelimit._backends import Backend
from widelimit._descriptions.schedule import Schedule
from widelimit._kernels.kernel import Kernel
from widelimit._types import Array


@dataclass(eq=False)
class Problem:
    """Kernel regression by gradient descent. Targets have a column for each output."""

    ck: Kernel  # of the initial outputs, on the training rows
    ntk: Kernel  # that training follows
    targets: Array
    X_test: Array | None
    test_targets: Array | None
    classification: bool
    schedule: Schedule
    rtol: float
    seed: int | None

    def __post_init__(self) -> None:
        # Θ*, between the test and the training rows.
        self.cross = None if self.X_test is None else self.ntk.cross(self.X_test)
        self.ntk.diagonal()  # prepares the rows, so that the solvers see what memory is left

    @property
    def backend(self) -> Backend:
        return self.ntk.backend

    @property
    def n(self) -> int:
        return len(self.targets)

    @property
    def m(self) -> int:
        return 0 if self.X_test is None else len(self.X_test)

    @property
    def outputs(self) -> int:
        return int(self.targets.shape[1])

    @cached_property
    def whole_ck(self) -> Kernel:
        """The CK on the training rows and then the test rows."""
        return self.ck if self.X_test is None else self.ck.including(self.X_test)
