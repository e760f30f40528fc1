"""Shares, with their 95% intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

_DRAWS = 10_000


@dataclass(frozen=True)
class Rate:
    share: float
    low: float
    high: float
    rows: int

    @classmethod
    def of(cls, outcomes: Iterable[bool]) -> "Rate":
        """With Wilson's interval."""
        hits = [*map(bool, outcomes)]
        low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
        return cls(sum(hits) / len(hits), float(low), float(high), len(hits))

    @classmethod
    def change(
        cls, before: Sequence[bool], after: Sequence[bool], *, relative: bool
    ) -> "Rate | None":
        """How much a share rose on the same rows, as a share of itself or in points.

        The interval is from Jeffreys' posterior over the four kinds of pair, which unlike a
        bootstrap's stays open when no row has changed, or all have.
        """
        old, new = np.array(before), np.array(after)
        counts = np.bincount(2 * old + new, minlength=4)
        drawn = np.random.default_rng(0).dirichlet(counts + 0.5, _DRAWS)
        _, gained, lost, kept = np.vstack([drawn, counts / len(old)]).T
        if relative and not old.any():
            return None
        changes = (gained - lost) / (lost + kept if relative else 1)
        low, high = np.percentile(changes[:-1], [2.5, 97.5])
        share = float(changes[-1])
        return cls(share, min(float(low), share), max(float(high), share), len(old))

    def __str__(self) -> str:
        return f"{100 * self.share:.1f} ({100 * self.low:.1f} to {100 * self.high:.1f})"
