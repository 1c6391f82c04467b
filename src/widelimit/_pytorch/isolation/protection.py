"""The one context manager in which the user's `build` and `train` are called."""

from __future__ import annotations

import signal
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import Thread

from widelimit._errors import InputError, WidelimitError
from widelimit._pytorch.isolation.losses import Losses
from widelimit._pytorch.isolation.open_files import close_with_its_files, muting_open_files
from widelimit._pytorch.isolation.overlay import CHECKPOINT_SUFFIXES, CURRENT, Overlay
from widelimit._pytorch.isolation.patches import redirecting
from widelimit._pytorch.isolation.process_state import own_process_state, restore_environment
from widelimit._pytorch.random_state import own_random_state

THREAD_WAIT = 2.0  # seconds, for threads that are still writing a checkpoint when the run ends
START_AFRESH = "A copy must start afresh. Turn resuming off, or give the forecast another folder."


def _wait_for(threads: Sequence[Thread]) -> None:
    deadline = time.monotonic() + THREAD_WAIT
    for thread in threads:
        if not thread.daemon:
            thread.join(max(0, deadline - time.monotonic()))


def _comes_from_signal(leaving: SystemExit) -> bool:
    handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    frames = traceback.walk_tb(leaving.__traceback__)
    # Lightning raises a subclass, some time after its handler has seen SIGTERM.
    return type(leaving) is not SystemExit or any(each.f_code in handlers for each, _ in frames)


@contextmanager
def _explaining_errors(overlay: Overlay) -> Iterator[None]:
    try:
        yield
    except SystemExit as leaving:
        if isinstance(leaving.__context__, KeyboardInterrupt):  # as Lightning answers Ctrl-C
            raise KeyboardInterrupt from None
        if _comes_from_signal(leaving):
            raise
        raise RuntimeError(f"The program called sys.exit({leaving.code!r}).") from leaving
    except Exception as error:
        if isinstance(error, ValueError) and "closed file" in str(error):
            raise InputError(
                "train uses a closed file. One that it opens is closed when its run ends, since it "
                "is that run's own. Open it anew in each call, or else before the forecast.",
                argument="train",
            ) from error
        if loaded := sorted(each for each in overlay.inputs if each.endswith(CHECKPOINT_SUFFIXES)):
            text = f"The program read {loaded[0]}, which was there before the forecast"
            if "size mismatch" in str(error) and not isinstance(error, WidelimitError):
                raise InputError(
                    f"{text}, and its weights do not fit a copy. {START_AFRESH}", argument="train"
                ) from error
            error.add_note(f"widelimit: {text}. If that is a checkpoint: {START_AFRESH}")
        raise


@contextmanager
def protected(seed: int) -> Iterator[Losses]:
    """Run the user's code from this seed, and leave their files and their process as they were.

    One thread at a time is inside. A block within another shares its files. Yields the training
    losses, which fill in as the code runs.
    """
    with own_random_state(seed), ExitStack() as stack:
        losses = Losses()
        stack.enter_context(losses.watching())
        if CURRENT.overlay is not None:
            yield losses
            return
        overlay = Overlay()
        stack.callback(close_with_its_files, overlay)
        stack.callback(restore_environment, overlay.environment)
        with own_process_state(), muting_open_files() as flush, redirecting(overlay) as threads:
            try:
                with _explaining_errors(overlay):
                    yield losses
                _wait_for(threads)
            finally:
                flush()
        if resumed := overlay.rewritten_inputs():
            raise InputError(
                f"The program reads {resumed[0]}, which was there before the forecast, and then "
                f"replaces it, as a run that resumes does. {START_AFRESH}",
                argument="train",
            )
