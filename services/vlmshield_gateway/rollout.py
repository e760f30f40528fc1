"""Enforces each tenant's share of traffic, and observes the rest in shadow mode."""

import asyncio
import json
import logging
import random
import uuid
import zlib
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from vlmshield.errors import OverloadedError, ShieldError
from vlmshield.v1.shield_pb2 import (
    CheckReplyRequest,
    CheckReplyResponse,
    ProtectRequest,
    ProtectResponse,
    Reason,
)
from vlmshield_gateway.gateway import Gateway, unchanged
from vlmshield_gateway.metrics import Metrics, action_name
from vlmshield_gateway.replies import is_withheld, released
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_gateway.stages import Backends
from vlmshield_runtime.endpoint import only_shield_errors
from vlmshield_runtime.memory import Grow, MemoryBudget

SHADOW = "shadow"

_FORMAT = 1
_FILE_BYTES = 50_000_000
_OLD_FILES = 4
_MAX_WAITING = 1_000
# Its own budget, so that observing can never get a request refused.
_MEMORY_BYTES = 260_000_000
_DRAIN_SECONDS = 5


@dataclass
class Observation:
    grow: Grow
    verdict: ProtectResponse | None = None
    reply: CheckReplyResponse | None = None


Observer = Callable[[Gateway, Observation], Awaitable[None]]


class Rollout:
    def __init__(
        self, settings: GatewaySettings, backends: Backends, metrics: Metrics, records: Path
    ) -> None:
        self.gateway = Gateway(settings, backends, metrics)
        self.memory = MemoryBudget(_MEMORY_BYTES)
        self._shadow_gateway = Gateway(settings, backends, metrics.in_shadow())
        self._metrics = metrics
        self._file = RotatingFileHandler(records, "a", _FILE_BYTES, _OLD_FILES, "utf-8", delay=True)
        self._tasks: set[asyncio.Task[None]] = set()
        if any(p.enforce_share < 1 for p in (settings.policy, *settings.tenants.values())):
            records.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            records.touch()

    def observes(self, tenant: str, call: str = "") -> bool:
        """Draw whether a request is in shadow mode. Those that name the same `call` draw alike."""
        draw = zlib.crc32(call.encode(errors="ignore")) / 2**32 if call else random.random()
        return draw >= self.gateway.settings.policy_of(tenant).enforce_share

    async def protect(self, tenant: str, request: ProtectRequest) -> ProtectResponse:
        if not self.observes(tenant):
            return await self.gateway.protect(tenant, request)

        async def observer(gateway: Gateway, seen: Observation) -> None:
            seen.verdict = await gateway.protect(tenant, request)

        response = unchanged(request, Reason(code=SHADOW))
        response.request_id = self.observe(tenant, observer, request.ByteSize())
        return response

    async def check_reply(self, tenant: str, request: CheckReplyRequest) -> CheckReplyResponse:
        if not self.observes(tenant):
            return await self.gateway.check_reply(tenant, request)

        async def observer(gateway: Gateway, seen: Observation) -> None:
            seen.reply = await gateway.check_reply(tenant, request)

        response = released(Reason(code=SHADOW))
        response.request_id = self.observe(tenant, observer, request.ByteSize())
        return response

    def observe(
        self, tenant: str, observer: Observer, size_bytes: int, request_id: str | None = None
    ) -> str:
        """Run `observer` in the background and record what it finds. Return the record's id."""
        request_id, room = request_id or uuid.uuid4().hex, ExitStack()
        try:
            if len(self._tasks) >= _MAX_WAITING:
                raise OverloadedError("too many requests wait to be observed")
            seen = Observation(room.enter_context(self.memory.admit(size_bytes)))
        except OverloadedError:
            self.drop()
            return request_id
        task = asyncio.create_task(self._record(tenant, request_id, observer, seen, room))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return request_id

    def drop(self) -> None:
        self._metrics.shadow_drops.inc()

    async def aclose(self) -> None:
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=_DRAIN_SECONDS)
            for task in unfinished:
                task.cancel()
        self._file.close()

    async def _record(
        self, tenant: str, request_id: str, observer: Observer, seen: Observation, room: ExitStack
    ) -> None:
        problem = None
        try:
            with room, only_shield_errors("shadow mode"):
                await observer(self._shadow_gateway, seen)
        except ShieldError as error:
            problem = error.status
        record = {
            "format": _FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "request_id": request_id,
            "tenant": tenant,
            "request": seen.verdict and _summary(seen.verdict, action_name(seen.verdict)),
            "reply": seen.reply
            and _summary(seen.reply, "withhold" if is_withheld(seen.reply) else "release"),
            "error": problem,
        }
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(record)}))


def _summary(verdict: ProtectResponse | CheckReplyResponse, action: str) -> dict[str, Any]:
    return {
        "action": action,
        "risk": round(verdict.risk, 4),
        "category": verdict.category or None,
        "reasons": sorted({reason.code for reason in verdict.reasons}),
        "versions": dict(verdict.versions),
    }
