"""Spreading the reading of files, much of which holds the interpreter's lock, over processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache

from hospital_cl.core.machine import cores
from hospital_cl.dicom.sources import Opener

MAX_PROCESSES = 8  # More would wait for the one that collects their results.
MAX_THREADS = 8  # More only wait for the interpreter's lock.

_in_worker = False


def can_fork() -> bool:
    """Forking needs no `__main__` guard in the caller's script. It is safe on Linux while no other thread runs."""
    alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and cores() > 1 and alone


@cache
def worker_opener() -> Opener:
    """A worker's own, as files opened before the fork share their position with the parent."""
    return Opener()


def process_pool(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _follow_parent)


def thread_count() -> int:
    """For decoding. In a worker, the other workers have the other cores."""
    return 1 if _in_worker else min(cores(), MAX_THREADS)


def map_in_processes[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    with process_pool(min(cores(), MAX_PROCESSES, len(jobs))) as pool:
        yield from pool.map(function, jobs)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would keep the locks that it inherited."""
    global _in_worker
    _in_worker = True

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
