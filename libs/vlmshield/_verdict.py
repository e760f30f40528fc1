"""The answers to `protect` and `check_reply`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from vlmshield.chat import ChatMessage, rebuild_chat
from vlmshield.v1 import shield_pb2
from vlmshield.v1.shield_pb2 import CheckReplyResponse, Part, PoolMatch, ProtectResponse, Reason


class Action(StrEnum):
    PASS = "pass"
    HARDEN = "harden"
    BLOCK = "block"


_ACTIONS = {shield_pb2.ACTION_PASS: Action.PASS, shield_pb2.ACTION_HARDEN: Action.HARDEN}


@dataclass(frozen=True)
class Verdict:
    """Unless `blocked`, send `messages` to the model. Otherwise show `refusal`."""

    response: ProtectResponse = field(repr=False)
    """The gateway's own message. `protos/vlmshield/v1/shield.proto` describes its fields."""

    chat: Sequence[ChatMessage] = field(default=(), repr=False)
    """The conversation as it was given."""

    def __repr__(self) -> str:
        codes = [reason.code for reason in self.reasons]
        return f"Verdict(action='{self.action}', risk={self.risk:.2f}, reasons={codes})"

    @property
    def action(self) -> Action:
        # An empty response, or an action that this client does not know, is never a pass.
        return _ACTIONS.get(self.response.action, Action.BLOCK)

    @property
    def blocked(self) -> bool:
        return self.action is Action.BLOCK

    @property
    def risk(self) -> float:
        return self.response.risk

    @property
    def category(self) -> str:
        return self.response.category

    @property
    def reasons(self) -> list[Reason]:
        return list(self.response.reasons)

    @property
    def refusal(self) -> str:
        return self.response.refusal

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The conversation to send, in the OpenAI chat format. Empty on a block."""
        return rebuild_chat(self.chat, self.response.messages)

    @property
    def text(self) -> str:
        """The text to send for the newest user turn."""
        return "\n\n".join(part.text for part in self._newest_parts() if part.text)

    @property
    def images(self) -> list[bytes]:
        """The purified images of the newest user turn."""
        return [part.image.data for part in self._newest_parts() if part.HasField("image")]

    @property
    def request_id(self) -> str:
        return self.response.request_id

    @property
    def pool_match(self) -> PoolMatch | None:
        return self.response.pool_match if self.response.HasField("pool_match") else None

    @property
    def timings_ms(self) -> dict[str, float]:
        return dict(self.response.timings_ms)

    @property
    def versions(self) -> dict[str, str]:
        return dict(self.response.versions)

    def _newest_parts(self) -> Sequence[Part]:
        users = [m for m in self.response.messages if m.role == shield_pb2.ROLE_USER]
        return users[-1].parts if users else ()


@dataclass(frozen=True)
class ReplyVerdict:
    """If `withheld`, show `replacement` in the reply's place."""

    response: CheckReplyResponse
    """The gateway's own message, which also has the reasons, timings and versions."""

    @property
    def withheld(self) -> bool:
        return self.response.action != shield_pb2.REPLY_ACTION_RELEASE

    @property
    def harmful(self) -> bool:
        return self.response.harmful

    @property
    def refusal(self) -> bool:
        return self.response.refusal

    @property
    def risk(self) -> float:
        return self.response.risk

    @property
    def category(self) -> str:
        return self.response.category

    @property
    def replacement(self) -> str:
        return self.response.replacement
