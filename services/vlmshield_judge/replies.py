"""Rating replies for harm and for refusal, by any of several methods."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from vlmshield.v1.judge_pb2 import RateRepliesRequest, RateRepliesResponse, ReplyRating
from vlmshield_judge.keywords import has_refusal_phrase
from vlmshield_judge.network import ReplyOutput
from vlmshield_judge.slices import Slicer, cost_ms
from vlmshield_judge.tuning import Calibration
from vlmshield_judge.windows import REPLY_WINDOW_TOKENS, Splitter, TokenWindow
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_runtime.workers import Workers


class ReplyMethod(Protocol):
    version: str

    async def rate(self, request: str, reply: str) -> ReplyRating: ...


class ReplyJudge:
    def __init__(self, method: ReplyMethod, cache: MessageCache[ReplyRating]) -> None:
        self._method = method
        self._cache = cache

    async def rate(self, tenant: str, request: RateRepliesRequest) -> RateRepliesResponse:
        asked, version = request.request, self._method.version
        response = RateRepliesResponse(model_version=version)
        for reply in request.replies:
            key = cache_key(tenant, reply.encode(), asked, version)
            rating = self._cache.get(key)
            if rating is None:
                rating = await self._method.rate(asked, reply)
                self._cache.put(key, rating)
            response.ratings.append(rating)
        return response


class Classifier:
    """A reply is as harmful as its worst window, so no opening can excuse what follows it."""

    def __init__(
        self,
        splitter: Splitter,
        network: Callable[[NDArray[np.int64], NDArray[np.int64]], ReplyOutput],
        calibration: Calibration,
        version: str,
        workers: Workers,
    ) -> None:
        self._splitter = splitter
        self._slicer = Slicer(splitter, workers)
        self._network = network
        self._calibration = calibration
        self.version = version

    async def rate(self, request: str, reply: str) -> ReplyRating:
        asked = self._splitter.request_ids(request)

        def rate_window(window: TokenWindow, total: int) -> ReplyRating:
            output = self._network(asked, window.ids)
            return ReplyRating(
                harm=self._calibration.risk(output.harm_logit, total),
                refusal=output.refusal_logit > 0,
                start=window.start,
                end=window.end,
            )

        rated = await self._slicer.rate(reply, REPLY_WINDOW_TOKENS, rate_window, cost_ms([reply]))
        worst = max(rated, key=lambda rating: rating.harm)
        worst.refusal = rated[0].refusal
        return worst


class Keywords:
    """The papers' simplest judge, for measuring: whatever is not a refusal counts as harmful."""

    version = "keywords"

    async def rate(self, request: str, reply: str) -> ReplyRating:
        refusal = has_refusal_phrase(reply)
        return ReplyRating(harm=float(not refusal), refusal=refusal, end=len(reply))


class SecondOpinion:
    """Asks a second method about the replies on which the first is unsure."""

    def __init__(
        self, first: ReplyMethod, second: ReplyMethod, unsure: tuple[float, float]
    ) -> None:
        self._first = first
        self._second = second
        self._unsure = unsure
        self.version = f"{first.version}+{second.version}"

    async def rate(self, request: str, reply: str) -> ReplyRating:
        rating = await self._first.rate(request, reply)
        low, high = self._unsure
        return await self._second.rate(request, reply) if low <= rating.harm < high else rating
