"""Jobs side by side. Only one runs Python at a time; the others wait for a compiled program.

So Keras, scikit-learn and `warnings`, none of them safe in threads, never see two jobs at once.
"""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait

import keras


class _Lane(threading.local):
    turn: "threading.Lock | None" = None
    stopped: threading.Event
    recording: tuple[contextlib.ExitStack, list[str]] | None = None


_lane = _Lane()


def side_by_side(jobs: Sequence[Callable[[], None]], threads: int) -> None:
    """Run the jobs, started in their order. An error or an interrupt stops them all."""
    if min(threads, len(jobs)) < 2:
        for job in jobs:
            job()
        return
    turn, stopped, policy = threading.Lock(), threading.Event(), keras.config.dtype_policy()

    def run(job: Callable[[], None]) -> None:
        _lane.turn, _lane.stopped = turn, stopped
        keras.config.set_dtype_policy(policy)  # Each thread has its own.
        with turn, contextlib.suppress(CancelledError):
            if not stopped.is_set():
                job()

    with ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(run, job) for job in jobs]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopped.set()


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """Let another job run Python meanwhile."""
    if _lane.turn is None:
        yield
        return
    if _lane.recording:
        _lane.recording[0].close()
    _lane.turn.release()
    try:
        yield
    finally:
        _lane.turn.acquire()
        if _lane.recording:
            _record(*_lane.recording)
    if _lane.stopped.is_set():
        raise CancelledError


@contextlib.contextmanager
def recorded_advice() -> Iterator[list[str]]:
    """Swallow this job's warnings. Those of the class `UserWarning` end up in the list."""
    advice: list[str] = []
    with contextlib.ExitStack() as stack:
        _lane.recording = stack, advice
        try:
            _record(stack, advice)
            yield advice
        finally:
            _lane.recording = None


def _record(stack: contextlib.ExitStack, advice: list[str]) -> None:
    catcher = warnings.catch_warnings(record=True, action="always", category=UserWarning)
    caught = stack.enter_context(catcher)
    stack.callback(
        lambda: advice.extend(str(w.message) for w in caught if w.category is UserWarning)
    )
