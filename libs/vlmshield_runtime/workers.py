"""The threads that all CPU-bound work in a process shares."""

import asyncio
import heapq
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    """Runs slices of work on a fixed number of threads, those of the smallest job first.

    A long job awaits one slice at a time. So it can be cancelled between slices, and a small
    request overtakes it.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or usable_cores()
        self._idle = self.threads
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._executor = ThreadPoolExecutor(self.threads, thread_name_prefix="vlmshield")

    async def run(self, work: Callable[[], T], *, job_ms: float) -> T:
        """Run one slice of a job that is expected to take about `job_ms` in all."""
        await self._take_thread(job_ms)
        running = asyncio.get_running_loop().run_in_executor(self._executor, work)
        # A thread cannot be interrupted, so it stays taken even if the caller is cancelled.
        running.add_done_callback(self._finish)
        return await asyncio.shield(running)

    async def _take_thread(self, job_ms: float) -> None:
        if self._idle:
            self._idle -= 1
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (job_ms, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._pass_thread_on()
            raise

    def _finish(self, running: asyncio.Future[T]) -> None:
        if not running.cancelled():
            running.exception()  # Or asyncio logs an abandoned error, whose text may hold a prompt.
        self._pass_thread_on()

    def _pass_thread_on(self) -> None:
        while self._waiting:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                turn.set_result(None)
                return
        self._idle += 1
