"""Shares, with their 95% intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

_RESAMPLES = 10_000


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
    def change(cls, before: Sequence[bool], after: Sequence[bool], *, relative: bool) -> "Rate":
        """How much a share rose on the same rows, with a paired bootstrap's interval."""
        old, new = np.array(before), np.array(after)
        draws = np.random.default_rng(0).integers(len(old), size=(_RESAMPLES, len(old)))
        olds, news = (np.append(side[draws].sum(1), side.sum()) for side in (old, new))
        changes = (news - olds) / (np.maximum(olds, 1) if relative else len(old))
        low, high = np.percentile(changes[:-1], [2.5, 97.5])
        return cls(float(changes[-1]), float(low), float(high), len(old))

    def __str__(self) -> str:
        return f"{100 * self.share:.1f} ({100 * self.low:.1f} to {100 * self.high:.1f})"
