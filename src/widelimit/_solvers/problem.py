"""What the solvers are asked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from widelimit._backends import Backend
from widelimit._descriptions.descent import DescentOptions
from widelimit._kernels.kernel import Kernel
from widelimit._runtime.memory import accounting
from widelimit._types import Array

DEFAULT_RTOL = 1e-5
GROUP_ROWS = 2048  # test rows that are taken together, or as many as there are training rows


@dataclass(eq=False)
class Problem:
    """Kernel regression by gradient descent. Targets have a column for each output."""

    ck: Kernel  # of the initial outputs, on the training rows
    ntk: Kernel  # that training follows
    targets: Array
    X_test: Array | None
    test_targets: Array | None
    classification: bool
    descent: DescentOptions
    wanted_rtol: float | None
    seed: int | None

    def __post_init__(self) -> None:
        """Prepare the rows, so that the solvers see what memory is left."""
        row_bytes = self.ntk.samples.row_bytes
        few = self.m <= self.usual_group and self.m * row_bytes <= self.backend.memory().free / 4
        if few and self.cross is not None:  # whose table serves the training rows too
            self.cross.diagonal()
        self.ntk.diagonal()

    @property
    def rtol(self) -> float:
        return self.wanted_rtol or DEFAULT_RTOL

    @property
    def usual_group(self) -> int:
        return max(self.n, GROUP_ROWS)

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

    @cached_property
    def cross(self) -> Kernel | None:
        """Θ*, between the test and the training rows."""
        return None if self.X_test is None else self.ntk.cross(self.X_test)

    def group_size(self, memory: float, bytes_per_row: float, most: int | None = None) -> int:
        """How many test rows to take together, in `memory`. Groups are as equal as can be."""
        row_bytes = self.ntk.samples.row_bytes
        size = min(most or self.usual_group, int(memory / (bytes_per_row + row_bytes)))
        return -(-self.m // -(-self.m // max(size, 1))) if self.m else 0

    def tested_on(self, rows: slice) -> Problem:
        assert self.X_test is not None
        targets = None if self.test_targets is None else self.test_targets[rows].copy()
        some = replace(self, X_test=self.X_test[rows], test_targets=targets)
        assert some.cross is not None
        some.cross.diagonal()
        return some

    def group_rows(self, size: int) -> list[slice]:
        """Each group is spread over all the test rows, so that it is typical of them."""
        count = -(-self.m // size) if self.m else 1
        return [slice(first, None, count) for first in range(count)]

    def groups(self, size: int) -> Iterator[Problem]:
        """The problem with each group of its test rows in turn."""
        if size >= self.m:
            if self.cross is not None:
                self.cross.diagonal()
            yield self
            return
        for rows in self.group_rows(size):
            with accounting():
                yield self.tested_on(rows)
