"""Read the next series in other processes, while the caller stores this one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

from hospital_cl.core.machine import cores
from hospital_cl.dicom.pixels import Slice
from hospital_cl.dicom.series import FoundSeries, Series
from hospital_cl.dicom.workers import MAX_PROCESSES, can_fork, process_pool, worker_opener

FEWEST_SERIES, FEWEST_SLICES = 4, 256
SLICES_IN_FLIGHT = 4096

Transform = Callable[[Slice], Slice]

_inherited: tuple[Sequence[FoundSeries], Transform]  # Through the fork, as neither can be pickled.


@contextmanager
def reading_ahead(expected: Sequence[FoundSeries], transform: Transform) -> Iterator[Callable[[FoundSeries], Series]]:
    """Yield a function that reads any series, and is quick for those expected, in that order."""
    global _inherited
    if len(expected) < FEWEST_SERIES or sum(len(found.images) for found in expected) < FEWEST_SLICES or not can_fork():
        yield lambda found: found.read(transform)
        return
    _inherited = expected, transform
    places, processes = {found: place for place, found in enumerate(expected)}, min(cores(), MAX_PROCESSES)
    waiting: deque[int] = deque(range(len(expected)))
    started: dict[int, Future[Series]] = {}

    def read(found: FoundSeries) -> Series:
        place = places.get(found, -1)
        for passed in [earlier for earlier in started if earlier < place]:
            started.pop(passed).cancel()
        while (
            waiting and len(started) <= processes and sum(len(expected[n].images) for n in started) < SLICES_IN_FLIGHT
        ):
            if (later := waiting.popleft()) >= place:
                started[later] = pool.submit(_read, later)
        return started.pop(place).result() if place in started else found.read(transform)

    with process_pool(processes) as pool:
        yield read
    del _inherited


def _read(place: int) -> Series:
    expected, transform = _inherited
    return replace(expected[place], opener=worker_opener()).read(transform)
