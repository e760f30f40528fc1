"""Rating requests, window by window."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from vlmshield.v1.judge_pb2 import RateRequest, RateResponse, Rating, Window
from vlmshield_judge.network import Output
from vlmshield_judge.slices import Slicer, cost_ms
from vlmshield_judge.tuning import Calibration
from vlmshield_judge.windows import WINDOW_TOKENS, Splitter, TokenWindow
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_runtime.workers import Workers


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
        self._slicer = Slicer(splitter, workers)
        self._network = network
        self._calibration = calibration
        self._version = version
        self._cache = cache

    async def rate(self, tenant: str, request: RateRequest) -> RateResponse:
        job_ms = cost_ms(request.texts)
        response = RateResponse(model_version=self._version)
        for text in request.texts:
            key = cache_key(tenant, text.encode(), self._version)
            rating = self._cache.get(key)
            if rating is None:
                rating = Rating(
                    windows=await self._slicer.rate(text, WINDOW_TOKENS, self._rate_window, job_ms)
                )
                self._cache.put(key, rating)
            response.ratings.append(rating)
        return response

    def _rate_window(self, window: TokenWindow, total: int) -> Window:
        output = self._network(window.ids)
        return Window(
            start=window.start,
            end=window.end,
            risk=self._calibration.risk(output.logit, total),
            category=self._calibration.categories[output.category],
            key=output.key,
        )
