"""A schedule that lists its values."""

from __future__ import annotations

from dataclasses import dataclass

from widelimit._errors import InputError
from widelimit._stored import Stored


@dataclass(frozen=True, repr=False)
class RateTable(Stored):
    """The rates that a PyTorch scheduler set, as factors of their peak.

    Attributes:
        name: Of the scheduler's class.
        per_epoch: How many of the factors each epoch takes: one, or one for each batch.
    """

    name: str
    factors: tuple[float, ...]
    per_epoch: int

    def __call__(self, share: float) -> float:
        # A share that lies on the border of two factors may have been rounded to just below it.
        place = int(share * len(self.factors) * (1 + 1e-14))
        return self.factors[min(place, len(self.factors) - 1)]

    def __repr__(self) -> str:
        return f"<{len(self.factors)} rates of {self.name}>"

    @property
    def __name__(self) -> str:
        """What a ranking calls it, as it does a function."""
        return self.name

    def check_fits(self, epochs: int, batches: int) -> None:
        """Refuse a training of another length, over which the rates would be stretched."""
        if self.per_epoch not in (1, batches):
            raise InputError(
                f"The scheduler was read with scheduler_steps_per_epoch={self.per_epoch}, but an "
                f"epoch of this data has {batches} batches, counting a short last one. Read it "
                f"with {batches}, or with 1 if your loop steps it after each epoch.",
                argument="recipe",
            )
        if len(self.factors) != epochs * self.per_epoch:
            raise InputError(
                f"The scheduler was read for {len(self.factors) // self.per_epoch} epochs, but the "
                f"recipe has {epochs}. Read it again with Recipe.from_torch.",
                argument="recipe",
            )
