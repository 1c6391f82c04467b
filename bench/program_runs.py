"""Real runs of the PyTorch programs, without widelimit: python bench/program_runs.py [NAME ...]

It fills data/further_program_runs.json and data/held_out_program_runs.json. For "resnet" and
"transformer", whose runs at their usual rates are in data/program_runs.json, it puts the runs at
other rates in data/program_rate_runs.json.
"""

import sys

import further_programs
import held_out_programs
import numpy as np
import real_runs
import torch
import torch_programs

RATES = {"resnet": [3e-5, 1e-4, 3e-4, 1e-3, 3e-3], "transformer": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}
RUNS, HELD_OUT_RUNS = 3, 9


def run(program, seed, width=None, **keywords):
    """Each score's values, by name."""
    torch.manual_seed(seed)
    reports = list(program.train(program.build(width or program.width), **keywords))
    return {name: [float(each[name]) for each in reports] for name in reports[0]}


def mean_of_runs(program, count=RUNS):
    runs, found = (
        [run(program, seed) for seed in range(count)],
        {"width": program.width, "seeds": count},
    )
    for name in runs[0]:
        values = np.array([each[name] for each in runs])
        found[name] = values.mean(axis=0).round(5).tolist()
        found[f"{name}_stderr"] = (values.std(axis=0, ddof=1) / count**0.5).round(5).tolist()
    return found


def lowest_losses(program, rates):
    """Of the mean curve at each rate. Those within a tenth of the best get a second run."""
    curves = [[run(program, 0, lr=lr)["test_loss"]] for lr in rates]
    best = np.nanmin(curves)
    for lr, own in zip(rates, curves, strict=True):
        if min(own[0]) < 1.1 * best:
            own.append(run(program, 1, lr=lr)["test_loss"])
    lowest = [round(float(np.mean(own, axis=0).min()), 5) for own in curves]
    return {"rates": rates, "seeds": list(map(len, curves)), "lowest_test_loss": lowest}


if __name__ == "__main__":
    for name in sys.argv[1:] or [*further_programs.PROGRAMS, *held_out_programs.PROGRAMS, *RATES]:
        if name in RATES:
            found = lowest_losses(torch_programs.PROGRAMS[name], RATES[name])
            real_runs.save("program_rate", name, found)
        elif name in held_out_programs.PROGRAMS:
            real_runs.save(
                "held_out_program",
                name,
                mean_of_runs(held_out_programs.PROGRAMS[name], HELD_OUT_RUNS),
            )
        else:
            real_runs.save("further_program", name, mean_of_runs(further_programs.PROGRAMS[name]))
