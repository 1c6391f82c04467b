"""Real runs of the third-party models: python bench/third_party_runs.py [NAME ...]

It gives each model as many steps as take a little over a minute on one thread, runs it once, and
fills data/third_party_runs.json. With --again, it adds a run from another seed to those there.
"""

import argparse
import contextlib
import functools
import time

import numpy as np
import real_runs
import torch
from third_party_loops import REPORTS
from third_party_programs import PROGRAMS
from torch.optim.optimizer import register_optimizer_step_post_hook

AIM_SECONDS = 66
SMALL_WIDTH = 128


class _EnoughSteps(Exception):
    """Stops a loop that does not yield, as `Trainer`'s does not."""


@contextlib.contextmanager
def _ends_of_steps(clock, most=None):
    """Give a list that gains the time after each step. Leave the block after `most` steps."""
    ends = []

    def note(*_):
        ends.append(clock())
        if len(ends) == most:
            raise _EnoughSteps

    with register_optimizer_step_post_hook(note), contextlib.suppress(_EnoughSteps):
        yield ends


def with_steps(program, steps):
    return program._replace(train=functools.partial(program.train, steps=steps))


def warm_up(program):
    """Load the data, and have the libraries import what they need."""
    with _ends_of_steps(time.perf_counter, most=1):
        list(program.train(program.build(SMALL_WIDTH)))


def seconds_of_a_step(program, count):
    """The median of the real run's first steps by the wall clock, without the very first."""
    with _ends_of_steps(time.perf_counter, most=count + 1) as ends:
        list(program.train(program.build(program.width)))
    return float(np.median(np.diff(ends)))


def _steps_for_a_minute(program):
    model = program.build(program.width)
    with _ends_of_steps(time.process_time) as ends:
        list(program.train(model, steps=5, reports=1))
    step, report = np.median(np.diff(ends)), time.process_time() - ends[-1]
    return REPORTS * round((AIM_SECONDS / REPORTS - report) / step)


def _real_run(program, seed):
    """The test losses, and the CPU seconds of the whole run and of its median step."""
    torch.manual_seed(seed)
    start = time.process_time()
    with _ends_of_steps(time.process_time) as ends:
        reports = list(program.train(program.build(program.width)))
    return {
        "test_loss": [round(report["test_loss"], 5) for report in reports],
        "seconds": round(time.process_time() - start, 1),
        "step_seconds": round(float(np.median(np.diff(ends))), 4),
    }


def record(kind, name, program, again):
    warm_up(program)
    if again:
        found = real_runs.saved(kind)[name]
    else:
        steps = _steps_for_a_minute(program)
        found = {"width": program.width, "steps": steps, "seeds": 0, "runs": []}
    found["runs"].append(_real_run(with_steps(program, found["steps"]), seed=found["seeds"]))
    found["seeds"] += 1
    real_runs.save(kind, name, found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(PROGRAMS)}")
    parser.add_argument("--again", action="store_true", help="add a run from another seed")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.names or PROGRAMS:
        record("third_party", name, PROGRAMS[name], arguments.again)


if __name__ == "__main__":
    main()
