"""What the gateway counts. No label holds a tenant or any content, since `/metrics` needs no key."""

import copy
import logging
from typing import Self

from prometheus_client import CollectorRegistry, Counter, Histogram

from vlmshield.errors import ShieldError
from vlmshield.v1.shield_pb2 import Action, ProtectResponse, Reason

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

_log = logging.getLogger(__name__)


def action_name(verdict: ProtectResponse) -> str:
    return Action.Name(verdict.action).removeprefix("ACTION_").lower()


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._mode = "enforce"

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"vlmshield_{name}", meaning, labels, registry=self.registry)

        self._requests = counter("requests", "Verdicts on requests.", "mode", "action", "category")
        self._withheld = counter("withheld_replies", "Replies withheld.", "mode", "category")
        self._fallbacks = counter("fallbacks", "Checks that were gone without.", "mode", "reason")
        self.shadow_drops = counter("shadow_drops", "Shadow requests that were not observed.")
        self._seconds = Histogram(
            "vlmshield_stage_seconds",
            "Time that a request spent in each stage.",
            ["stage"],
            buckets=_BUCKETS,
            registry=self.registry,
        )

    def in_shadow(self) -> Self:
        """The same metrics, for what would have happened."""
        twin = copy.copy(self)
        twin._mode = "shadow"
        return twin

    def decided(self, verdict: ProtectResponse) -> None:
        self._requests.labels(self._mode, action_name(verdict), verdict.category).inc()
        for stage, elapsed_ms in verdict.timings_ms.items():
            self._seconds.labels(stage).observe(elapsed_ms / 1000)

    def withheld(self, category: str) -> None:
        self._withheld.labels(self._mode, category).inc()

    def fall_back(self, code: str, error: ShieldError) -> Reason:
        self._fallbacks.labels(self._mode, code).inc()
        _log.warning("fallback %s: %s", code, error)
        return Reason(code=code)
