"""One step of our training loop, against PyTorch's."""

import numpy as np
import real_runs
from harness import check, race, ratio
from recipe_cases import problem

import widelimit as wl
from widelimit._backends import CPU
from widelimit._training.loop import Loop, Recorder
from widelimit._training.losses import BatchMean
from widelimit._training.optimisers import Adam
from widelimit._training.recipe_runs import RecipeTraining
from widelimit._training.task import checked_task


def _steps(width, count=48):
    """Both start from the same weights, and take the same batches."""
    torch, case = real_runs.import_torch(), real_runs.DEFAULTS | {"data": "fashion", "depth": 3}
    case |= {"width": width, "lr": 3e-4, "batch_size": 128}
    module, data, recipe = problem(case)
    task = checked_task(wl.MLP.from_torch(module), data, recipe)
    model = RecipeTraining(task, 0, np.dtype(np.float32), "cpu").model([0], data, CPU)
    for theirs, own in zip(module.parameters(), model.parameters, strict=True):
        theirs.data = torch.tensor(own.values[0].T.copy()).reshape(theirs.shape)
    batches = np.random.default_rng(0).integers(data.n, size=(count + 1, 1, 128))
    X, y = torch.tensor(data.X, dtype=torch.float32), torch.tensor(data.y.argmax(axis=1))
    optimiser, loss = (
        real_runs.optimiser_of(case, module),
        BatchMean("softmax", data.y, 1, np.float32, CPU),
    )
    loop = Loop(model, loss, Adam(recipe, count), CPU, 1.0, RuntimeError)

    def ours():
        recorder = Recorder(range(count))
        loop.run(count, recorder, batches)
        return recorder.results()["loss"][:, 0]

    def theirs():
        losses = []
        for rows in torch.tensor(batches[:count, 0]):
            optimiser.zero_grad()
            value = torch.nn.functional.cross_entropy(module(X[rows]), y[rows])
            value.backward()
            optimiser.step()
            losses.append(value.detach())
        return torch.stack(losses).numpy()

    check(ours()[:10], theirs()[:10], 1e-3)
    times = (took / count for took in race(theirs, ours, rounds=7, pause=0.2))
    return ratio(f"An Adam step at width {width:,}: PyTorch / ours", *times, ">= 1")


def recipe_step():
    return map(_steps, (64, 256, 1024))


BENCHMARKS = [recipe_step]
