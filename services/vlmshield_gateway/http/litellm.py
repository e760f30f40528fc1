"""LiteLLM's generic guardrail route."""

from itertools import zip_longest
from typing import Any

from aiohttp import web
from cachetools import TTLCache

from vlmshield import Verdict
from vlmshield.chat import rebuild_chat
from vlmshield.errors import InvalidInputError, ShieldError
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.http.edge import admitted
from vlmshield_gateway.proxy.proxy import Proxy
from vlmshield_gateway.proxy.reply import ReplyText
from vlmshield_gateway.replies import is_withheld
from vlmshield_gateway.rollout import Observation, Rollout
from vlmshield_runtime.completions import Json
from vlmshield_runtime.door import Door
from vlmshield_runtime.http import json_response

_NO_CHANGE = {"action": "NONE"}
_QUESTION_CHARS = 4_000_000
_QUESTION_SECONDS = 600
_ENTRY_CHARS = 400


class Guardrail:
    def __init__(self, proxy: Proxy, rollout: Rollout, door: Door) -> None:
        self._proxy = proxy
        self._rollout = rollout
        self._door = door
        # LiteLLM sends a reply without its request, so the question is kept by the call's id.
        self._questions: TTLCache[tuple[str, str], str] = TTLCache(
            _QUESTION_CHARS, _QUESTION_SECONDS, getsizeof=lambda text: len(text) + _ENTRY_CHARS
        )

    async def guard(self, request: web.Request, tenant: str) -> web.StreamResponse:
        gateway = self._rollout.gateway

        async def observer(shadow: Gateway, seen: Observation) -> None:
            await self._decide(shadow, tenant, body, seen)

        observed = None
        try:
            async with admitted(request, self._door, gateway.settings.limits) as (body, grow):
                if not (observed := self._rollout.observes(tenant, _call_id(body))):
                    return json_response(
                        await self._decide(gateway, tenant, body, Observation(grow))
                    )
                self._rollout.observe(tenant, observer, request.content.total_bytes)
        except ShieldError as error:
            if observed is None and self._rollout.observes(tenant):
                self._rollout.drop()
            elif isinstance(error, InvalidInputError):
                # As an error this could be set to fail open, and anyone could then skip the guard.
                return json_response(_blocked(str(error)))
            else:
                raise
        return json_response(_NO_CHANGE)

    async def _decide(self, gateway: Gateway, tenant: str, body: Json, seen: Observation) -> Json:
        call = (tenant, _call_id(body))
        texts, calls = _strings(body, "texts"), body.get("tool_calls")
        if body.get("input_type") == "response":
            if body.get("images"):
                raise InvalidInputError("a reply's images cannot be inspected")
            said = ReplyText()
            # Each in a list of its own, since the calls of several choices share their indices.
            apart = [[one] for one in calls] if isinstance(calls, list) else calls
            said.add({"message": {"tool_calls": apart}})
            checker = gateway.reply_checker(tenant, self._questions.get(call, ""))
            seen.reply = await checker.check([*texts, *said.take(finished=True)])
            return _blocked(seen.reply.replacement) if is_withheld(seen.reply) else _NO_CHANGE
        if body.get("input_type") != "request":
            raise InvalidInputError("`input_type` must be request or response")

        structured = body.get("structured_messages")
        messages = structured or _as_messages(texts, _strings(body, "images"), calls)
        chat = {"messages": messages, "tools": body.get("tools")}
        inspected = await self._proxy.to_inspect(tenant, chat, seen.grow)
        in_messages = {part.text for message in inspected.messages for part in message.parts}
        inspected.extras.extend(text for text in texts if text not in in_messages)
        screened = await gateway.screen(tenant, inspected)
        seen.verdict = verdict = screened.verdict
        if call[1]:
            self._questions[call] = screened.question
        if Verdict(verdict).blocked:
            return _blocked(verdict.refusal)
        protected = rebuild_chat(messages, verdict.messages)
        if protected == messages:
            return _NO_CHANGE
        new_texts = _texts_in_place(messages, protected)
        return {
            "action": "GUARDRAIL_INTERVENED",
            "texts": new_texts if len(new_texts) == len(texts) else None,
            "images": [
                part["image_url"]["url"]
                for message in protected
                for part in _parts(message)
                if part["type"] == "image_url"
            ],
            "structured_messages": protected if structured else None,
        }


def _call_id(body: Json) -> str:
    return str(body.get("litellm_call_id") or "")[:100]


def _blocked(reason: str) -> Json:
    return {"action": "BLOCKED", "blocked_reason": reason}


def _strings(body: Json, name: str) -> list[str]:
    given = body.get(name) or []
    if not isinstance(given, list) or not all(isinstance(item, str) for item in given):
        raise InvalidInputError(f"`{name}` must be a list of strings")
    return given


def _as_messages(texts: list[str], images: list[str], calls: object) -> list[Json]:
    """Without their roles, all the texts count as the newest user turn."""
    urls = [image if ":" in image[:8] else f"data:image/jpeg;base64,{image}" for image in images]
    parts: list[Json] = [
        *({"type": "text", "text": text} for text in texts),
        *({"type": "image_url", "image_url": {"url": url}} for url in urls),
    ]
    return [{"role": "user", "content": parts, "tool_calls": calls}]


def _parts(message: Json) -> list[Any]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _texts_in_place(before: list[Json], after: list[Json]) -> list[str]:
    """LiteLLM writes texts back by position, so a message's last one takes whatever was added."""
    texts = []
    for given, protected in zip(before, after, strict=False):
        old, new = ([p["text"] for p in _parts(m) if "text" in p] for m in (given, protected))
        if old:
            fitted = [*new[: len(old) - 1], "\n\n".join(new[len(old) - 1 :])]
            texts += [text for _, text in zip_longest(old, fitted, fillvalue="")]
    return texts
