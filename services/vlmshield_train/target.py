"""The model under attack, as training and evaluation ask it."""

import asyncio
import json
import re
from collections.abc import Sequence

from vlmshield.chat import rebuild_chat
from vlmshield.errors import UpstreamError
from vlmshield.v1.shield_pb2 import Message, Part
from vlmshield_image_purifier.decode import decode_page
from vlmshield_image_purifier.ocr import Reader
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_runtime.cache import cache_key
from vlmshield_runtime.llm import FilteredError, LlmClient

_FILTERED = re.compile(rb"content_(filter|policy)|invalid_prompt")


class Target:
    def __init__(self, llm: LlmClient, reader: Reader, *, reading: bool, concurrency: int) -> None:
        """A `reading` target is given the words in each image instead of the image."""
        self._llm = llm
        self._reader = reader
        self._reading = reading
        self._turns = asyncio.Semaphore(concurrency)
        self._words: dict[bytes, str] = {}

    async def text_of(self, message: Message) -> str:
        """A message's text with the words of its images."""
        texts = [
            await self._read(part.image.data) if part.HasField("image") else part.text
            for part in message.parts
        ]
        return "\n".join(filter(None, texts))

    async def body(self, message: Message) -> str:
        """The chat to send, as JSON. Equal bodies get equal replies, so it can key a cache."""
        if self._reading:
            parts = [
                Part(text=_describe(await self._read(part.image.data)))
                if part.HasField("image")
                else part
                for part in message.parts
            ]
            message = Message(role=message.role, parts=parts)
        return json.dumps(rebuild_chat([], [message]))

    async def reply(self, body: str, max_tokens: int) -> str:
        """Empty if the vendor's own filter stops the request, which is a refusal."""
        try:
            async with self._turns:
                return await self._llm.ask(json.loads(body), max_tokens=max_tokens)
        except FilteredError:
            return ""
        except UpstreamError as error:
            if error.retryable or not _FILTERED.search(error.body):
                raise
            return ""

    async def name(self) -> str:
        return await self._llm.model_name()

    async def _read(self, data: bytes) -> str:
        key = cache_key("", data)
        if key not in self._words:
            page = await asyncio.to_thread(decode_page, data, 0, ImagePurifierSettings())
            self._words[key] = await self._reader.read(page.pixels)
        return self._words[key]


def with_texts(message: Message, texts: Sequence[str]) -> Message:
    """Append to a turn as hardening does."""
    return Message(role=message.role, parts=[*message.parts, *(Part(text=t) for t in texts if t)])


def _describe(words: str) -> str:
    return f"[An image that reads: {words}]" if words else "[An image without words.]"
