"""The quantised GPT-2 on ONNX Runtime, with the passes of concurrent requests batched."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vlmshield_runtime.sessions import open_session
from vlmshield_runtime.tables import map_table
from vlmshield_runtime.workers import Workers
from vlmshield_suffix_generator.prompts import END

Logits = NDArray[np.float32]
_Row = list[tuple[int, int, int]]
"""Each token with its place and its branch. The prompt is branch 0, which all others see."""

# Only rows of one padded length share a batch, so a row's sums are the same in any company.
_PAD_TO = 8
_MAX_BATCH_TOKENS = 512
_JOB_MS = 30


class Network:
    def __init__(self, base_folder: Path, compiled: Path, workers: Workers) -> None:
        weights = base_folder / "model.safetensors"
        self._words, self._places = (map_table(weights, f"{t}.weight") for t in ("wte", "wpe"))
        self._session = open_session(compiled)
        self._workers = workers
        self._waiting: dict[int, list[tuple[_Row, asyncio.Future[Logits]]]] = defaultdict(list)
        self._serving: asyncio.Task[None] | None = None

    async def logits(self, prompt: list[int], drafts: Sequence[list[int]]) -> list[Logits]:
        """For each draft, what may follow the prompt and then each of its tokens, in one pass."""
        row = [(token, place, 0) for place, token in enumerate(prompt)]
        picks = []
        for branch, draft in enumerate(drafts, 1):
            picks.append([len(prompt) - 1, *range(len(row), len(row) + len(draft))])
            row += [(token, place, branch) for place, token in enumerate(draft, len(prompt))]
        row += [(END, 0, -1)] * (-len(row) % _PAD_TO)
        answer: asyncio.Future[Logits] = asyncio.get_running_loop().create_future()
        self._waiting[len(row)].append((row, answer))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        logits = await answer
        return [logits[pick] for pick in picks]

    async def _serve(self) -> None:
        while self._waiting:
            length = next(iter(self._waiting))
            waiting = [item for item in self._waiting.pop(length) if not item[1].cancelled()]
            size = _MAX_BATCH_TOKENS // length or 1
            if waiting[size:]:
                self._waiting[length] = waiting[size:]
            if not waiting:
                continue
            rows, answers = zip(*waiting[:size], strict=True)
            try:
                results = await self._workers.run(partial(self._run, rows), job_ms=_JOB_MS)
            except Exception as error:
                for answer in answers:
                    if not answer.cancelled():
                        answer.set_exception(error)
                continue
            for answer, result in zip(answers, results, strict=True):
                if not answer.cancelled():
                    answer.set_result(result)

    def _run(self, rows: tuple[_Row, ...]) -> Logits:
        ids, places, branches = np.array(rows).transpose(2, 0, 1)
        seen = branches[:, None, :]
        sees = np.tril((seen == 0) | (seen == branches[:, :, None]))
        inputs = {
            "embeddings": self._words[ids] + self._places[places],
            "mask": np.where(sees, np.float32(0), np.float32(-1e30))[:, None],
        }
        logits: Logits = self._session.run(None, inputs)[0]
        return logits
