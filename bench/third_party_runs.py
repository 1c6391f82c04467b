"""Real runs of the third-party models: python bench/third_party_runs.py [NAME ...]

It gives each model as many steps as take a little over a minute on one thread, runs it once, and
fills data/third_party_runs.json. With --draw SEED it does the same for four models drawn from the
pool, in data/drawn_third_party_runs.json. The runs make no use of widelimit.
"""

import argparse
import contextlib
import functools
import time

import numpy as np
import real_runs
import torch
from third_party_loops import REPORTS
from third_party_pool import drawn
from third_party_programs import PROGRAMS
from torch.optim.optimizer import register_optimizer_step_post_hook

LEAST_SECONDS, AIM_SECONDS = 60, 66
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


def _first_run(program, steps):
    """A few steps can misjudge the time, so a run that falls short is made again, with more."""
    run = _real_run(with_steps(program, steps), seed=0)
    if run["seconds"] < LEAST_SECONDS:
        return _first_run(program, REPORTS * round(steps / REPORTS * AIM_SECONDS / run["seconds"]))
    return {"width": program.width, "steps": steps, "seeds": 1, "runs": [run]}


def record(kind, name, program, again):
    warm_up(program)
    if again:
        found = real_runs.saved(kind)[name]
        found["runs"].append(_real_run(with_steps(program, found["steps"]), seed=found["seeds"]))
        found["seeds"] += 1
    else:
        found = _first_run(program, _steps_for_a_minute(program))
    real_runs.save(kind, name, found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these models")
    parser.add_argument("--again", action="store_true", help="add a run from another seed")
    parser.add_argument("--draw", type=int, metavar="SEED", help="draw four from the pool")
    arguments = parser.parse_args()
    if arguments.draw is None:
        kind, programs = "third_party", PROGRAMS
    else:
        kind, programs = "drawn_third_party", drawn(arguments.draw)
        if real_runs.saved(kind).keys() - programs.keys():
            parser.error(f"data/{kind}_runs.json has another draw. Delete it to draw anew")
        print("Drawn:", ", ".join(programs), flush=True)
    if unknown := set(arguments.names) - programs.keys():
        parser.error(f"{', '.join(sorted(unknown))}: choose among {', '.join(programs)}")
    torch.set_num_threads(1)
    for name in arguments.names or programs:
        record(kind, name, programs[name], arguments.again)


if __name__ == "__main__":
    main()
