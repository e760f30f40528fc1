"""Timing two ways to do the same work."""

import time
from collections.abc import Callable
from statistics import median

Case = Callable[[], Callable[[], object]]
"""Makes a fresh input, and returns the call to time."""

HEADING = (
    "| Work | Calls, ours / baseline | Ours, ms | Baseline, ms | Times as fast |\n"
    "| --- | --- | --- | --- | --- |"
)
_ROUNDS = 4
# Stock libraries' threads spin for a while after a call, which would slow whatever runs next.
_SETTLE_SECONDS = 0.4


def compare(name: str, ours: tuple[Case, int], baseline: tuple[Case, int]) -> None:
    """Take turns, so that a machine whose speed drifts treats both alike."""
    timings: tuple[list[float], list[float]] = ([], [])
    for _ in range(_ROUNDS):
        for (case, calls), taken in zip((ours, baseline), timings, strict=True):
            time.sleep(_SETTLE_SECONDS)
            taken += time_ms(case, calls + 1)[1:]
    fast, slow = map(median, timings)
    print(
        f"| {name} | {len(timings[0])} / {len(timings[1])} | {fast:,.1f} | {slow:,.1f} | {slow / fast:.1f} |",
        flush=True,
    )


def time_ms(case: Case, calls: int) -> list[float]:
    timings = []
    for call in [case() for _ in range(calls)]:
        started = time.perf_counter()
        call()
        timings.append((time.perf_counter() - started) * 1000)
    return timings
