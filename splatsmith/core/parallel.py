"""Multithreaded NumPy over chunks of rows, each small enough to stay in the CPU cache."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

CHUNK_ROW_COUNT = 8192
THREAD_COUNT = min(8, os.cpu_count() or 1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, with a bounded number of results in memory."""
    from concurrent.futures import Future, ThreadPoolExecutor

    error_state = np.geterr()

    def call_function(item: Item) -> Result:
        with np.errstate(**error_state):
            return function(item)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(call_function, item))
            if len(pending) > 2 * THREAD_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def iter_row_chunks[Result](
    function: Callable[[slice], Result], row_count: int, chunk_row_count: int = CHUNK_ROW_COUNT
) -> Iterator[Result]:
    """Yield, in order, the result of `function` for consecutive slices of `row_count` rows."""
    slices = [
        slice(start, min(start + chunk_row_count, row_count))
        for start in range(0, row_count, chunk_row_count)
    ]
    return map_in_threads(function, slices) if len(slices) > 1 else map(function, slices)


def map_row_chunks[Result](
    function: Callable[[slice], Result], row_count: int, chunk_row_count: int = CHUNK_ROW_COUNT
) -> list[Result]:
    """Return the results of `iter_row_chunks` as a list."""
    return list(iter_row_chunks(function, row_count, chunk_row_count))
