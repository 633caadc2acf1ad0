"""Work on the next items in threads, while the caller uses this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice


def map_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Like `map`, holding at most `ahead` results beyond the one in use."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2:  # Not worth a thread.
        yield from map(function, first)
        return
    remaining = chain(first, remaining)
    with ThreadPoolExecutor(ahead) as pool:
        pending = deque(pool.submit(function, item) for item in islice(remaining, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, item) for item in islice(remaining, 1))
            yield result
