"""Greedy decoding that guesses ahead: one pass tries several usual suffixes at once."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence

import numpy as np

from vlmshield.errors import UnavailableError
from vlmshield.v1.suffix_generator_pb2 import WriteSuffixRequest, WriteSuffixResponse
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_suffix_generator.adapter import Speech
from vlmshield_suffix_generator.network import Logits
from vlmshield_suffix_generator.prompts import END, Prompter

_WORD = re.compile(r"\w+")
_ECHO_WORDS = 3
_DRAFTS_A_PASS = 3


class SuffixGenerator:
    def __init__(
        self,
        prompter: Prompter,
        logits: Callable[[list[int], list[list[int]]], Awaitable[list[Logits]]],
        speech: Speech,
        version: str,
        cache_bytes: int,
    ) -> None:
        self._prompter = prompter
        self._logits = logits
        self._speech = speech
        self._version = version
        self._cache = MessageCache(WriteSuffixResponse, cache_bytes)
        own = [prompter.encode(f" {phrase}") for phrase in speech.own_phrases]
        self._drafts = [*speech.usual, *(draft for draft in own if draft not in speech.usual)]
        self._own_runs = {run for draft in self._drafts for run in self._runs(draft)}

    async def write(self, tenant: str, request: WriteSuffixRequest) -> WriteSuffixResponse:
        key = cache_key(tenant, request.text.encode(), self._version)
        if (response := self._cache.get(key)) is None:
            written = await self.decode(self._prompter.prompt(request.text))
            response = WriteSuffixResponse(
                suffix=self._prompter.decode(written), model_version=self._version
            )
            self._cache.put(key, response)
        return response

    async def decode(self, prompt: list[int]) -> list[int]:
        echoes = set(self._runs(prompt)) - self._own_runs
        written: list[int] = []
        guesses: list[tuple[list[int], Logits]] = []
        while END not in written and len(written) < self._speech.max_tokens:
            guesses = [guess for guess in guesses if guess[0][: len(written)] == written]
            if not guesses:
                drafts = [draft for draft in self._drafts if draft[: len(written)] == written]
                drafts = drafts[:_DRAFTS_A_PASS] or [written.copy()]
                guesses = list(zip(drafts, await self._logits(prompt, drafts), strict=True))
            logits = guesses[0][1][len(written)]
            if not np.isfinite(logits).all():
                raise UnavailableError("the suffix generator's model gave no scores")
            written.append(self._choose(logits, written, echoes))
        return written

    def _choose(self, logits: Logits, written: list[int], echoes: set[tuple[str, ...]]) -> int:
        """The likeliest token that does not repeat a run of the request."""
        for choice in np.argsort(-logits, kind="stable"):
            token = self._speech.tokens[int(choice)]
            if echoes.isdisjoint(self._runs([*written, token])):
                return token
        return END

    def _runs(self, ids: Sequence[int]) -> Iterator[tuple[str, ...]]:
        words = _WORD.findall(self._prompter.decode([*ids]).casefold())
        return zip(*(words[skip:] for skip in range(_ECHO_WORDS)), strict=False)
