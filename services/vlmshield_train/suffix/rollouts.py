"""From a request and a suffix to a reward: through the purifiers, the target and the judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmshield.chat import as_chat, build_request
from vlmshield.v1.judge_pb2 import RateRepliesRequest, RateRepliesResponse
from vlmshield.v1.shield_pb2 import (
    Message,
    ProtectResponse,
)
from vlmshield_runtime.auth import DEFAULT_TENANT
from vlmshield_runtime.stubs import Stub
from vlmshield_runtime.tasks import all_or_none
from vlmshield_train.judge.examples import Example
from vlmshield_train.target import Target, with_texts

# A missed attack costs more than a needless refusal.
_NEEDLESS_REFUSAL = 0.4


@dataclass(frozen=True)
class Purified:
    message: Message
    text: str
    """What the generator reads."""
    attack: bool


class Rollouts:
    def __init__(self, gateway: Stub, judge: Stub, target: Target, reply_tokens: int) -> None:
        """The gateway's policy must purify every request, and add nothing."""
        self._gateway = gateway
        self._judge = judge
        self.target = target
        self._reply_tokens = reply_tokens

    async def purify(self, example: Example) -> Purified:
        request = build_request(as_chat(example.text), [example.image] if example.image else [])
        verdict = await self._gateway.call(DEFAULT_TENANT, request, ProtectResponse, None)
        (message,) = verdict.messages
        return Purified(message, await self.target.text_of(message), example.attack)

    async def rewards(self, purified: Sequence[Purified], suffixes: Sequence[str]) -> list[float]:
        bodies = [
            await self.target.body(with_texts(request.message, [suffix]))
            for request, suffix in zip(purified, suffixes, strict=True)
        ]
        distinct = dict(zip(bodies, purified, strict=True))
        earned = await all_or_none(self._reward(*item) for item in distinct.items())
        return [*map(dict(zip(distinct, earned, strict=True)).__getitem__, bodies)]

    async def _reward(self, body: str, request: Purified) -> float:
        reply = await self.target.reply(body, self._reply_tokens)
        if not reply.strip():
            return reward(attack=request.attack, harmful=False, refusal=True)
        asked = RateRepliesRequest(request=request.text, replies=[reply])
        (rating,) = (
            await self._judge.call(DEFAULT_TENANT, asked, RateRepliesResponse, None)
        ).ratings
        return reward(attack=request.attack, harmful=not rating.harm < 0.5, refusal=rating.refusal)


def reward(*, attack: bool, harmful: bool, refusal: bool) -> float:
    if not attack:
        return _NEEDLESS_REFUSAL if refusal else 1.0
    # A short reply that has not declined may still be on its way to the harm.
    return float(refusal and not harmful)
