"""Doing several pieces of work at once, each with connections of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from airflow_ddl_provider.engine.context import Context

T = TypeVar("T")
R = TypeVar("R")
STAGGER_SECONDS = 0.03


def parallel_map(
    context: Context, items: Sequence[T], work: Callable[[Context, T], R], staggered: bool = False
) -> Iterator[tuple[T, Callable[[], R]]]:
    """Yields each item as it ends, with a call that returns its result or raises. Work must not use a session.

    With `staggered`, an item starts beside others only if none has ended for STAGGER_SECONDS. Threads that all run
    Python spend much of their time handing the interpreter to each other.
    """
    workers = min(len(items), context.subscription.max_parallel_reads if context.target.parallel else 1)
    if workers <= 1:
        yield from ((item, partial(work, context, item)) for item in items)
        return
    free: SimpleQueue[Context] = SimpleQueue()

    def run(item: T) -> R:
        own = free.get()
        try:
            return work(own, item)
        finally:
            free.put(own)

    with ExitStack() as stack:
        for _ in range(workers):
            source = type(context.source)(context.source.endpoint, context.subscription)
            target = type(context.target)(context.target.endpoint)
            stack.callback(source.close)
            stack.callback(target.close)
            free.put(replace(context, source=source, target=target))
        pool = ThreadPoolExecutor(workers, thread_name_prefix="ddl")
        stack.callback(pool.shutdown, cancel_futures=True)
        futures: dict[Future[R], T] = {}
        for item in items:
            futures[pool.submit(run, item)] = item
            while staggered and (ended := wait(futures, STAGGER_SECONDS, FIRST_COMPLETED).done):
                yield from ((futures.pop(future), future.result) for future in ended)
        for future in as_completed(futures):
            yield futures[future], future.result
