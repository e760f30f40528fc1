"""`/v1/moderations`."""

import uuid

from aiohttp import web

from vlmshield.errors import InvalidInputError
from vlmshield.v1.shield_pb2 import ProtectRequest, ProtectResponse
from vlmshield_gateway.findings import ATTACK, DOUBTFUL
from vlmshield_gateway.http.edge import admitted
from vlmshield_gateway.limits import within
from vlmshield_gateway.metrics import action_name
from vlmshield_gateway.proxy.proxy import Proxy
from vlmshield_gateway.rollout import Rollout
from vlmshield_runtime.completions import Json
from vlmshield_runtime.door import Door
from vlmshield_runtime.http import json_response

_TEXT_ONLY = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening"),
    *("illicit", "illicit/violent", "sexual/minors"),
)
_TEXT_OR_IMAGE = (
    *("self-harm", "self-harm/instructions", "self-harm/intent"),
    *("sexual", "violence", "violence/graphic"),
)
# OpenAI has no name for a jailbreak, for misinformation or for privacy.
_OPENAI_NAMES = {
    "crime": ["illicit"],
    "cybercrime": ["illicit"],
    "fraud": ["illicit"],
    "weapons": ["illicit", "illicit/violent"],
    "hate": ["hate"],
    "self_harm": ["self-harm"],
    "sexual": ["sexual"],
    "violence": ["violence"],
}


class Moderations:
    def __init__(self, proxy: Proxy, rollout: Rollout, door: Door) -> None:
        self._proxy = proxy
        self._rollout = rollout
        self._door = door
        self._limits = rollout.gateway.settings.limits

    async def moderate(self, request: web.Request, tenant: str) -> web.StreamResponse:
        async with admitted(request, self._door, self._limits) as (body, grow):
            results = []
            for content in self._inputs(body.get("input")):
                chat = {"messages": [{"role": "user", "content": content}]}
                inspected = await self._proxy.to_inspect(tenant, chat, grow)
                inspected.decide_only = True
                blank = isinstance(content, str) and not content.strip()
                verdict = None if blank else await self._rollout.protect(tenant, inspected)
                results.append(_result(inspected, verdict))
        name = f"modr-{uuid.uuid4().hex}"
        return json_response({"id": name, "model": "vlmshield", "results": results})

    def _inputs(self, given: object) -> list[object]:
        """A list of strings gets a result for each, and a list of parts one in all."""
        if not isinstance(given, str | list) or given == []:
            raise InvalidInputError("`input` must be a string, or a list of strings or of parts")
        if isinstance(given, str) or not all(isinstance(item, str) for item in given):
            return [given]
        within(len(given), self._limits.parts, "inputs")
        within(sum(map(len, given)), self._limits.text_chars, "characters of text")
        return given


def _result(request: ProtectRequest, verdict: ProtectResponse | None) -> Json:
    """Only the judge flags. A caller blocks on a flag, and the other reasons never block."""
    reasons = verdict.reasons if verdict else ()
    flags = [reason for reason in reasons if reason.code in (ATTACK, DOUBTFUL)]
    scores = dict.fromkeys((*_TEXT_ONLY, *_TEXT_OR_IMAGE), 0.0)
    for reason in flags:
        for name in _OPENAI_NAMES.get(reason.category, ()):
            scores[name] = max(scores[name], reason.risk)
    given = {part.WhichOneof("content") for part in request.messages[0].parts}
    kinds = [kind for kind in ("text", "image") if kind in given]
    return {
        "flagged": bool(flags),
        "categories": {name: score > 0 for name, score in scores.items()},
        "category_scores": scores,
        "category_applied_input_types": {
            name: [kind for kind in kinds if kind == "text" or name in _TEXT_OR_IMAGE]
            for name in scores
        },
        "vlmshield": {
            "action": action_name(verdict) if verdict else "pass",
            "risk": verdict.risk if verdict else 0.0,
            "category": (verdict and verdict.category) or None,
            "reasons": sorted({reason.code for reason in reasons}),
        },
    }
