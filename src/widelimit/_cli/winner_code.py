"""The script that `widelimit tune` prints. It goes from the user's file to a candidate's score."""

from __future__ import annotations

import argparse
import os

from widelimit._cli.prepared import Samples
from widelimit._cli.samples import file_choices
from widelimit._descriptions.dataset import DEFAULT_TEST_FRACTION
from widelimit._descriptions.described import Described, held_out_count, output_count
from widelimit._pytorch import to_torch
from widelimit._results.ranking import Candidate
from widelimit._tables.choices import Choices
from widelimit._training.task import checked_task

PATHS = "labels", "test", "test_labels"


def _data_code(args: argparse.Namespace, loaded: Samples) -> list[str]:
    """Return statements that set `data` to the rows that the command used, encoded alike."""
    data, split = loaded.data, loaded.was_split
    if isinstance(data, Described):
        imports = ["import numpy as np"] if "np." in loaded.code else []
        sample = f"data = described.sample(n_test={held_out_count(data)}, seed={args.seed})"
        return [*imports, *loaded.code.splitlines(), sample]
    arguments = [repr(os.path.abspath(args.file))]
    for name, value in file_choices(args)._asdict().items():
        if value != Choices._field_defaults[name]:
            value = os.path.abspath(value) if name in PATHS else value  # noqa: PLW2901
            arguments.append(f"{name}={list(value) if isinstance(value, tuple) else value!r}")
    lines = [f"data = wl.Dataset.from_file({', '.join(arguments)})"]
    if split and (args.test_fraction is not None or loaded.unlabelled):
        lines.append("data = data.without_test_rows()")
    if split:
        fraction = args.test_fraction or DEFAULT_TEST_FRACTION
        lines.append(f"data = data.split({fraction!r}, seed={args.seed})")
    options = {"common": args.common_scale, "targets": loaded.in_own_units}
    given = [f"{name}=True" for name, value in options.items() if value]
    if not args.no_standardize:
        lines.append(f"data = data.standardized({', '.join(given)})")
    elif args.standardize_target:
        lines.append("data = data.standardized(features=False, targets=True)")
    return lines


def script(candidate: Candidate, args: argparse.Namespace, loaded: Samples) -> str:
    """Return a script that trains the candidate to its best epoch, and prints its test loss."""
    data = loaded.data
    unit = "" if loaded.loss_unit is None else f" * {loaded.loss_unit:.6g}"
    recipe, task = candidate.recipe, checked_task(candidate.net, data, candidate.recipe)
    columns = output_count(data)
    best = candidate.curve.best_epoch if candidate.curve else None
    main = [
        *_data_code(args, loaded),
        "train(*tensors(data.X, data.y))",
        "X_test, y_test = tensors(data.X_test, data.y_test)",
        "with torch.no_grad():",
        f'    print("test loss:", loss_fn(model.eval()(X_test), y_test).item(){unit})',
        "# For new rows: data.decode(model(torch.tensor(data.encode(frame)).float()))",
    ]
    lines = [
        *(["import math", ""] if "cosine" in str(recipe.schedule) else []),
        "import torch",
        "import widelimit as wl",
        "from torch import nn",
        "",
        to_torch.model_code(task.layers, data.p, task.outputs),
        to_torch.training_code(recipe, task.loss, data.n, recipe.epochs if best is None else best),
        "",
        "",
        "def tensors(X, y):",
        "    X, y = torch.tensor(X).float(), torch.tensor(y).float().reshape(len(y), -1)",
        f"    return X, {task.loss.targets_code(columns)}",
        "",
        "",
        'if __name__ == "__main__":',
        *(f"    {line}" for line in main),
    ]
    return "\n".join(lines)
