"""Compare each GPU feature with the CPU, time both, and write a report."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
from collections.abc import Sequence

from widelimit._cli.gpu_check import machine, report
from widelimit._cli.gpu_check.checks import CHECKS, Check
from widelimit._cli.gpu_check.problems import FULL, Size
from widelimit._cli.gpu_check.trial import FAILED, NOT_RUN, SKIPPED, Outcome, run_check
from widelimit._cli.gpu_check.worker import Worker, WorkerLost
from widelimit._errors import BackendError, MissingExtraError, NoDeviceError
from widelimit._output import check_destinations, write_whole
from widelimit._wording import printable

STEM = "widelimit-gpu-report"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=f"for the report, in Markdown (default: {STEM}.md, with a number if that exists)",
    )


def _unused_name() -> str:
    names = (f"{STEM}-{count}.md" if count > 1 else f"{STEM}.md" for count in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _start_device(worker: Worker) -> dict[str, str] | BackendError:
    try:
        return worker.call(machine.device_facts)
    except WorkerLost as error:
        return BackendError(f"The GPU cannot start. Check nvidia-smi. {error}")


def _outcome(worker: Worker, check: Check, size: Size) -> Outcome:
    if check.alone:
        worker.close()
    try:
        outcome = worker.call(run_check, check, size)
    except WorkerLost as error:
        return Outcome(check, FAILED, notes=[str(error)])
    if outcome.status == FAILED:  # which may have spoilt the device's state or memory
        worker.close()
    return outcome


def run(args: argparse.Namespace, checks: Sequence[Check] = CHECKS, size: Size = FULL) -> int:
    """Returns the exit status, which is 1 if a check failed."""
    name = _unused_name() if args.out is None else args.out
    check_destinations({"--out": name})
    outcomes = [Outcome(check, NOT_RUN) for check in checks]
    with contextlib.closing(Worker()) as worker:
        device = _start_device(worker)
        if isinstance(device, MissingExtraError | NoDeviceError):
            raise device
        facts, fault = machine.host_facts(), None
        try:
            if isinstance(device, BackendError):
                fault = str(device)
                raise device
            facts |= device
            print(report.facts_list(facts), report.table_head(), sep="\n\n", flush=True)
            for place, check in enumerate(checks):
                outcomes[place] = _outcome(worker, check, size)
                print(report.row(outcomes[place]), flush=True)
        finally:  # so that Ctrl-C keeps the rows so far
            write_whole(name, report.markdown(facts, outcomes, fault).encode(errors="replace"))
            print()
            for each in outcomes:
                if each.status == SKIPPED:
                    print(printable(f"Skipped {each.check.name}: {each.notes[0]}"))
            print(printable(f"{report.totals(outcomes)} The report is in {name}."), flush=True)
    return int(any(each.status == FAILED for each in outcomes))
