"""The quantised GPT-2 on ONNX Runtime, with the passes of concurrent requests batched."""

import asyncio
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vlmshield_runtime.sessions import open_session
from vlmshield_runtime.tables import map_table
from vlmshield_runtime.workers import Workers
from vlmshield_suffix_generator.prompts import END

Logits = NDArray[np.float32]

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
        self._waiting: dict[int, list[tuple[list[int], asyncio.Future[Logits]]]] = defaultdict(list)
        self._serving: asyncio.Task[None] | None = None

    async def logits(self, ids: list[int]) -> Logits:
        """What may follow each token."""
        row = ids + [END] * (-len(ids) % _PAD_TO)
        answer: asyncio.Future[Logits] = asyncio.get_running_loop().create_future()
        self._waiting[len(row)].append((row, answer))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return (await answer)[: len(ids)]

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

    def _run(self, rows: tuple[list[int], ...]) -> Logits:
        embeddings = self._words[np.array(rows)] + self._places[: len(rows[0])]
        logits: Logits = self._session.run(None, {"embeddings": embeddings})[0]
        return logits
