"""Forecasts of ordinary networks under ordinary recipes, against real PyTorch."""

import os
import subprocess
import sys
import warnings

import numpy as np
import real_runs
from harness import Row, check, data_file, race, ratio, seconds, sized, timed

import widelimit as wl
from widelimit._backends import CPU
from widelimit._training.loop import Loop, Recorder
from widelimit._training.losses import BatchMean
from widelimit._training.optimisers import Adam
from widelimit._training.recipe_runs import RecipeTraining
from widelimit._training.task import checked_task

SEED = int(os.environ.get("SEED", "0"))
FIELDS = "train_loss", "test_loss", "test_error"
SETTINGS = "lr batch_size momentum nesterov weight_decay schedule warmup loss".split()  # noqa: SIM905
TABLES = {
    "breast-cancer-wisconsin.data": ["--missing", "drop", "--drop", "1"],
    **{
        name: [] for name in ("heart_scale", "ionosphere.csv", "iris.csv", "iris.data", "sonar.csv")
    },
    "winequality-red.csv": [],
}


def some(cases, quick):
    """Their items, or under --quick the first few."""
    return list(cases.items())[: sized(None, quick)]


def problem(case):
    """What a user would pass: a new PyTorch module, the data and the recipe."""
    real_runs.import_torch().manual_seed(0)
    arrays = real_runs.load(case)
    module = real_runs.build(case, arrays[0].shape[1], real_runs.outputs_of(case, arrays[1]))
    settings = {name: case[name] for name in SETTINGS}
    return (
        module,
        wl.Dataset(*arrays),
        wl.Recipe(case["optimizer"], epochs=case["epochs"][-1], **settings),
    )


def _accuracy(kind):
    inside, widths = [], []
    for name, real in some(real_runs.saved(kind), 2):
        case = real_runs.DEFAULTS | real["case"]
        module, data, recipe = problem(case)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            took, curve = timed(wl.forecast, module, data, recipe=recipe, seed=SEED)
        at, fields = case["epochs"], [field for field in FIELDS if field in real]
        gaps = {field: np.abs(getattr(curve, field)[at] - real[field]) for field in fields}
        held = [gaps[field] <= curve.error_bar[field][at] for field in fields]
        inside += np.concatenate(held).tolist()
        widths += (curve.error_bar["test_loss"][at] / real["test_loss"]).tolist()
        # A weak kind may miss, if it warns and its error bar holds.
        excused = case["weak"] and warned and held[1].all()
        detail = f"{seconds(took)}; {real['seeds']} real runs" + ("; warned" if warned else "")
        detail += (", and its bar holds" if excused else "") + (
            "; trained for real" if curve.method == "train" else ""
        )
        worst = 100 * np.max(gaps["test_loss"] / real["test_loss"])
        yield Row(f"{name}: worst test loss, in %", worst, "" if excused else "<= 10", detail)
        if "test_error" in real:
            points = 100 * gaps["test_error"].max()
            yield Row(f"{name}: worst test error, in points", points, "" if excused else "<= 2")
        if warned and not case["weak"]:
            yield Row(f"{name}: warnings", len(warned), "<= 0", str(warned[0].message))
    yield Row(
        f"The {kind} cases: share of real means inside error_bar",
        np.mean(inside),
        ">= 0.9",
        f"of {len(inside)}",
    )
    yield Row(
        f"The {kind} cases: median error_bar of the test loss, in %",
        100 * np.median(widths),
        "<= 15",
    )


def recipe_accuracy():
    yield from _accuracy("reference")


def recipe_accuracy_elsewhere():
    yield from _accuracy("further")


def recipe_speed(cases=(("fashion-wide", ">= 20"), ("fashion-adam", ">= 1.5"))):
    for name, target in cases[sized(0, 1) :]:
        case = real_runs.DEFAULTS | real_runs.saved("reference")[name]["case"]
        (module, data, recipe), arrays = problem(case), real_runs.load(case)
        every, ours, theirs = range(recipe.epochs + 1), [], []
        for seed in sized(
            (0, 1), (0,)
        ):  # both score all the epochs, and count the better of two runs
            ours.append(timed(wl.forecast, module, data, recipe=recipe, seed=SEED))
            theirs.append(timed(real_runs.run, case, arrays, seed, every))
        check(ours[0][1].test_loss[1:], np.mean([run[:, 1] for _, run in theirs], axis=0), 0.15)
        times = (min(took for took, _ in runs) for runs in (theirs, ours))
        yield ratio(f"{name}: one real run / the forecast", *times, target)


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


def tune_choice():
    for name, real in some(real_runs.saved("rate"), 1):
        problems = [problem(real["case"] | {"lr": lr}) for lr in real["rates"]]
        module, data, _ = problems[0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            took, found = timed(wl.tune, module, data, [each[2] for each in problems], seed=SEED)
        losses = {
            lr: loss or np.inf
            for lr, loss in zip(real["rates"], real["lowest_test_loss"], strict=True)
        }
        picked, best = found.best.recipe.lr, min(losses, key=losses.get)
        detail = f"picked {picked:g}; the best is {best:g}; {seconds(took)}"
        excess = 100 * (losses[picked] / losses[best] - 1)
        yield Row(f"tune, {name}: real loss above the best rate's, in %", excess, "<= 5", detail)


def tune_tables():
    for name, options in some(TABLES, 1):
        command = [
            sys.executable,
            "-m",
            "widelimit",
            "tune",
            data_file("TABLES", ".", name),
            *options,
        ]
        took, done = timed(subprocess.run, command, check=True, capture_output=True, text=True)
        if "model = nn.Sequential(" not in done.stdout:
            raise AssertionError(f"no winner was printed for {name}")
        yield Row(f"widelimit tune {name}: seconds", took, "<= 60")


BENCHMARKS = [
    recipe_accuracy,
    recipe_accuracy_elsewhere,
    recipe_speed,
    recipe_step,
    tune_choice,
    tune_tables,
]
