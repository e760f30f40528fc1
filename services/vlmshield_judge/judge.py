"""Rating texts, window by window."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vlmshield.errors import UnavailableError
from vlmshield.v1.judge_pb2 import RateRequest, RateResponse, Rating, Window
from vlmshield_judge.network import Output
from vlmshield_judge.tuning import Calibration
from vlmshield_judge.windows import Splitter, TokenWindow, chunks
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_runtime.workers import Workers

_WINDOWS_PER_SLICE = 4
_SHORT_TEXT_CHARS = 1_000
_MS_PER_CHAR = 0.03


class Judge:
    def __init__(
        self,
        splitter: Splitter,
        network: Callable[[NDArray[np.int64]], Output],
        calibration: Calibration,
        version: str,
        workers: Workers,
        cache: MessageCache[Rating],
    ) -> None:
        self._splitter = splitter
        self._network = network
        self._calibration = calibration
        self._version = version
        self._workers = workers
        self._cache = cache

    async def rate(self, tenant: str, request: RateRequest) -> RateResponse:
        job_ms = sum(map(len, request.texts)) * _MS_PER_CHAR
        response = RateResponse(model_version=self._version)
        for text in request.texts:
            key = cache_key(tenant, text.encode(), self._version)
            rating = self._cache.get(key)
            if rating is None:
                rating = Rating(windows=await self._rate_text(text, job_ms))
                self._cache.put(key, rating)
            response.ratings.append(rating)
        return response

    async def _rate_text(self, text: str, job_ms: float) -> list[Window]:
        if len(text) <= _SHORT_TEXT_CHARS:  # Splitting costs less than a second hop to a thread.
            windows = self._splitter.split(text)
        else:
            run = partial(self._workers.run, job_ms=job_ms)
            tokenized = [
                await run(partial(self._splitter.tokenize, text, *chunk)) for chunk in chunks(text)
            ]
            windows = await run(partial(self._splitter.windows, text, tokenized))
        rated = []
        for first in range(0, len(windows), _WINDOWS_PER_SLICE):
            work = partial(
                self._rate_windows, windows[first : first + _WINDOWS_PER_SLICE], len(windows)
            )
            rated += await self._workers.run(work, job_ms=job_ms)
        return rated

    def _rate_windows(self, windows: list[TokenWindow], total: int) -> list[Window]:
        rated = []
        for window in windows:
            output = self._network(window.ids)
            if not math.isfinite(output.logit):
                raise UnavailableError("the judge's model gave no score")
            rated.append(
                Window(
                    start=window.start,
                    end=window.end,
                    risk=self._calibration.risk(output.logit, total),
                    category=self._calibration.categories[output.category],
                    key=output.key,
                )
            )
        return rated
