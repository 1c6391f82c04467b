"""A PyTorch forecast whose model trains on CUDA, or on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import widelimit as wl
from widelimit._backends import backend_name
from widelimit._cli.gpu_check.problems import Answers, Size, generated
from widelimit._errors import MissingExtraError
from widelimit._runtime.extras import import_extra

DEVICES = {"cpu": "cpu", "gpu": "cuda"}


def obstacle() -> str | None:
    try:
        torch = import_extra("torch", "torch", "pytorch.forecast")
    except MissingExtraError as error:
        return str(error)
    if torch.cuda.is_available():
        return None
    return f"PyTorch {torch.__version__} cannot use CUDA. Install a build for this driver's CUDA."


def forecast(size: Size) -> Answers:
    """CUDA draws other random numbers, so the weights are drawn on the host, and nothing else."""
    import torch
    from torch import nn

    device, data = DEVICES[backend_name(None)], generated(size, size.rows)
    X, y, X_test, y_test = (
        torch.tensor(each, dtype=torch.float32).to(device)
        for each in (data.X, data.y, data.X_test, data.y_test)
    )

    def build(width: int) -> Any:
        hidden = nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width), nn.GELU()
        return nn.Sequential(nn.Linear(size.features, width), *hidden, nn.Linear(width, 1))

    def train(model: Any) -> Iterator[Answers]:
        optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=2e-5)
        for _ in range(3):
            for rows, targets in zip(X.chunk(size.steps), y.chunk(size.steps), strict=True):
                optimizer.zero_grad()
                loss = nn.functional.mse_loss(model(rows)[:, 0], targets)
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                test_loss = nn.functional.mse_loss(model(X_test)[:, 0], y_test)
            yield {"train_loss": loss.item(), "test_loss": test_loss.item()}

    # With the runs given, the plan does not depend on the device's speed.
    copies = {size.width // 4: 2, size.width // 2: 2, size.width: 1}
    return dict(wl.pytorch.forecast(build, train, 2 * size.width, copies=copies))
