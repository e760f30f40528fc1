"""Releasing a streamed reply only as fast as it is judged."""

import math
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable

from vlmshield_gateway.proxy.reply import (
    ReplyText,
    bare,
    parse_reply,
    refusal_choice,
    strings_beside_choices,
)
from vlmshield_gateway.replies import ReplyChecker, is_withheld
from vlmshield_runtime.completions import Json
from vlmshield_runtime.events import DONE, EventReader, to_json
from vlmshield_runtime.llm import BadGatewayError
from vlmshield_runtime.memory import Grow

# The first segment is short, for the first token's sake, and each is then as long as all before it.
_FIRST_SEGMENT_BYTES = 72
_SEGMENT_BYTES = 500
# A word leaves only when the judge has also read this much of what follows it.
_LOOK_AHEAD_BYTES = 60
# Encoded text can be decoded only from its start, so no segment ends inside a run of it.
_ENCODED_RUN = re.compile(rb"[\w+/=%\\-]{32}")


async def read_events(
    pieces: AsyncIterable[bytes], limit_bytes: int
) -> AsyncGenerator[list[bytes], None]:
    """Yield the events that each piece completes. `DONE`, if it comes, is the last."""
    reader = EventReader()
    try:
        async for piece in pieces:
            events = reader.feed(piece)
            if DONE in events:
                yield events[: events.index(DONE) + 1]
                return
            if reader.pending_bytes > limit_bytes:
                raise BadGatewayError(f"the upstream sent an event of over {limit_bytes:,} bytes")
            yield events
        yield reader.finish()
    except ValueError:
        raise BadGatewayError("the upstream's stream is not server-sent events") from None


class _Choice:
    def __init__(self, index: int) -> None:
        self.index = index
        self.text = ReplyText()
        self.held: deque[tuple[float, bytes]] = deque()
        """Chunks, each with the size that the text had reached when it came."""
        self.judged_bytes = 0
        self.begun = False
        self.finished = False
        self.withheld = False

    def is_due(self) -> bool:
        segment = min(max(self.judged_bytes, _FIRST_SEGMENT_BYTES), _SEGMENT_BYTES)
        new_bytes = self.text.size_bytes - self.judged_bytes
        return new_bytes >= segment and not _ENCODED_RUN.fullmatch(self.text.ending)


class StreamGuard:
    """Holds the upstream's chunks, and lets them go unchanged and in order once they are judged."""

    def __init__(
        self, checker: ReplyChecker, choices: int, limit_bytes: int, grow: Grow, *, hold_all: bool
    ) -> None:
        self._checker = checker
        self._choices = [_Choice(index) for index in range(choices)]
        self._limit_bytes = limit_bytes
        self._hold_all = hold_all
        self._grow = grow
        self._held_bytes = 0
        self._room_bytes = 0
        self._envelope: Json = {}
        self._last: list[Json] = []
        """Chunks without a choice, such as the usage."""

    async def guard(self, pieces: AsyncIterable[bytes]) -> AsyncGenerator[list[bytes], None]:
        """Yield batches of chunks as JSON. What is still held when an error comes is never sent."""
        done = False
        async for events in read_events(pieces, self._limit_bytes):
            for data in events:
                if not (done := data == DONE):
                    self._hold(parse_reply(data), len(data))
            if done:
                break
            for one in self._choices:
                due = not self._checker.enabled or (not self._hold_all and one.is_due())
                if due and (batch := await self._release(one, finished=False)):
                    yield batch
            if all(one.withheld for one in self._choices):
                return

        # Some servers send no `[DONE]`, some no finish reason, and some ignore `n`.
        present = [one for one in self._choices if one.held or one.begun or one.withheld]
        if not present or not (done or all(one.finished or one.withheld for one in self._choices)):
            raise BadGatewayError("the upstream's stream ended before the reply did")
        for one in present:
            yield await self._release(one, finished=True)
        clean = not any(one.withheld for one in present)
        yield [to_json(chunk if clean else bare(chunk) | {"choices": []}) for chunk in self._last]

    def _hold(self, chunk: Json, size_bytes: int) -> None:
        choices = chunk.get("choices") or ()
        if notes := strings_beside_choices(chunk):
            for one in self._choices:
                one.text.note(notes)
        if not choices:
            self._last.append(chunk)
            self._held_bytes += size_bytes
        for given in choices:
            if not 0 <= given.get("index", 0) < len(self._choices):
                raise BadGatewayError("the upstream sent a choice that was not asked for")
            one = self._choices[given.get("index", 0)]
            if one.withheld:
                continue
            one.text.add(given)
            one.finished = one.finished or bool(given.get("finish_reason"))
            data = to_json(chunk | {"choices": [given]})
            # A tool call means nothing until it is whole, and the end must not precede the verdict.
            last = one.text.has_calls or one.finished
            one.held.append((math.inf if last else one.text.size_bytes, data))
            self._held_bytes += len(data)
            self._envelope = chunk
        if self._held_bytes > self._limit_bytes:
            raise BadGatewayError(f"the upstream sent over {self._limit_bytes:,} bytes to hold")
        if self._held_bytes > self._room_bytes:
            self._grow(self._held_bytes - self._room_bytes)
            self._room_bytes = self._held_bytes

    async def _release(self, one: _Choice, *, finished: bool) -> list[bytes]:
        if one.withheld:
            return []
        texts, reach = one.text.take(finished=finished), math.inf
        if self._checker.enabled:
            check = await self._checker.check(texts)
            if is_withheld(check):
                return [self._withhold(one, check.replacement)]
            one.judged_bytes = one.text.size_bytes
            reach = math.inf if finished else one.judged_bytes - _LOOK_AHEAD_BYTES
        batch = []
        while one.held and one.held[0][0] <= reach:
            batch.append(one.held.popleft()[1])
        self._held_bytes -= sum(map(len, batch))
        one.begun = one.begun or bool(batch)
        return batch

    def _withhold(self, one: _Choice, replacement: str) -> bytes:
        self._held_bytes -= sum(len(data) for _, data in one.held)
        one.held.clear()
        one.withheld = True
        refusal = refusal_choice(one.index, "\n\n" * one.begun + replacement, streamed=True)
        if one.begun:  # A client joins the deltas' strings, and some would join two roles.
            del refusal["delta"]["role"]
        return to_json(bare(self._envelope) | {"choices": [refusal]})
