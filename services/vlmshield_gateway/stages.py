"""One request's calls to the other services, each timed and with a deadline that grows with its work."""

import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import Message

from vlmshield.errors import AuthenticationError, InvalidInputError, SetupError, UnavailableError
from vlmshield.v1 import image_purifier_pb2 as images
from vlmshield.v1 import text_purifier_pb2 as texts
from vlmshield.v1.judge_pb2 import (
    RateRepliesRequest,
    RateRepliesResponse,
    RateRequest,
    RateResponse,
    Rating,
    ReplyRating,
)
from vlmshield.v1.retriever_pb2 import Match, RetrieveRequest, RetrieveResponse
from vlmshield.v1.suffix_generator_pb2 import WriteSuffixRequest, WriteSuffixResponse
from vlmshield_gateway.passages import Place
from vlmshield_runtime.stubs import Reply, Stub
from vlmshield_runtime.tasks import all_or_none

T = TypeVar("T")
Sizes = Mapping[Place, images.MeasureImageResponse]

# Several times what two cores need, so that only a fault or a long queue reaches them.
_BASE_SECONDS = 15.0
_SECONDS_PER_TEXT = 0.02
_SECONDS_PER_CHAR = 0.002
_LLM_JUDGE_SECONDS = 50.0
_SECONDS_PER_PAGE = 60.0
_SECONDS_PER_MEGAPIXEL = 1.0
_LOCAL_REWRITE_SECONDS = 120.0
_LOCAL_REWRITE_SECONDS_PER_CHAR = 0.1
# Hardening can go on without these, so they are not waited for as long.
_REWRITE_SECONDS = 10.0
_SUFFIX_SECONDS = 5.0
_RETRIEVER_SECONDS = 3.0
_SECONDS_PER_KEY = 0.005


@dataclass(frozen=True)
class Backends:
    text_purifier: Stub
    image_purifier: Stub
    judge: Stub
    retriever: Stub
    suffix_generator: Stub


class Stages:
    def __init__(self, backends: Backends, tenant: str, deadline_scale: float) -> None:
        self._backends = backends
        self._tenant = tenant
        self._deadline_scale = deadline_scale
        self.timings_ms: dict[str, float] = {}
        self.versions: dict[str, str] = {}

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            elapsed_ms = (time.perf_counter() - started) * 1000
            self.timings_ms[stage] = self.timings_ms.get(stage, 0) + elapsed_ms

    async def normalize(self, given: list[str]) -> Sequence[texts.Edits]:
        return await self._edits(
            given, texts.NormalizeRequest(texts=given), texts.NormalizeResponse
        )

    async def find_gibberish(self, given: list[str]) -> Sequence[texts.Edits]:
        return await self._edits(
            given, texts.FindGibberishRequest(texts=given), texts.FindGibberishResponse
        )

    async def rate(self, given: list[str]) -> Sequence[Rating]:
        with self.timed("judge"):
            response = await self._call(
                self._backends.judge, RateRequest(texts=given), RateResponse, _text_seconds(given)
            )
        if len(response.ratings) != len(given) or not all(r.windows for r in response.ratings):
            raise UnavailableError("the judge left a text unrated")
        self.versions["judge"] = response.model_version
        return response.ratings

    async def rate_replies(self, question: str, given: list[str]) -> Sequence[ReplyRating]:
        request = RateRepliesRequest(request=question, replies=given)
        seconds = _text_seconds(given) + _LLM_JUDGE_SECONDS
        with self.timed("judge"):
            response = await self._call(self._backends.judge, request, RateRepliesResponse, seconds)
        ratings = response.ratings
        # NaN fails the comparison too.
        if len(ratings) != len(given) or not all(
            r.HasField("harm") and r.harm >= 0 for r in ratings
        ):
            raise UnavailableError("the judge left a reply unrated")
        self.versions["reply_judge"] = response.model_version
        return ratings

    async def retrieve(self, keys: list[bytes]) -> Sequence[Match]:
        request = RetrieveRequest(keys=keys, encoder=self.versions["judge"])
        seconds = _RETRIEVER_SECONDS + _SECONDS_PER_KEY * len(keys)
        with self.timed("retriever"):
            response = await self._call(
                self._backends.retriever, request, RetrieveResponse, seconds
            )
        self.versions["pool"] = response.pool_version
        return response.matches

    async def rewrite(self, text: str, *, required: bool) -> texts.RewriteResponse:
        request = texts.RewriteRequest(text=text, required=required)
        patient = _LOCAL_REWRITE_SECONDS + _LOCAL_REWRITE_SECONDS_PER_CHAR * len(text)
        response = await self._call(
            self._backends.text_purifier,
            request,
            texts.RewriteResponse,
            patient if required else _REWRITE_SECONDS,
        )
        if response.model_version:
            self.versions["rewriter"] = response.model_version
        elif required:
            raise UnavailableError("no LLM answered")
        return response

    async def write_suffix(self, text: str, *, required: bool) -> str:
        with self.timed("suffix_generator"):
            response = await self._call(
                self._backends.suffix_generator,
                WriteSuffixRequest(text=text),
                WriteSuffixResponse,
                _BASE_SECONDS if required else _SUFFIX_SECONDS,
            )
        if not response.HasField("suffix"):
            raise UnavailableError("no suffix was written")
        self.versions["suffix_generator"] = response.model_version
        return response.suffix

    async def measure(self, files: Mapping[Place, bytes]) -> Sizes:
        async def measure_one(place: Place) -> images.MeasureImageResponse:
            request = images.MeasureImageRequest(data=files[place])
            return await self._call(
                self._backends.image_purifier, request, images.MeasureImageResponse, _BASE_SECONDS
            )

        return await self._for_each_image(list(files), measure_one)

    async def purify(
        self,
        requests: Mapping[Place, images.PurifyImageRequest],
        sizes: Sizes,
    ) -> dict[Place, images.PurifyImageResponse]:
        # The images share the cores, so any one of them may take as long as all together.
        seconds = _BASE_SECONDS + sum(
            size.pages * _SECONDS_PER_PAGE + size.pixels / 1e6 * _SECONDS_PER_MEGAPIXEL
            for size in sizes.values()
        )
        seconds += sum(
            sizes[place].pages * sizes[place].diffpure_seconds
            for place, request in requests.items()
            if request.method == images.PURIFY_METHOD_DIFFPURE
        )

        async def purify_one(place: Place) -> images.PurifyImageResponse:
            response = await self._call(
                self._backends.image_purifier, requests[place], images.PurifyImageResponse, seconds
            )
            if not response.pages:
                raise UnavailableError("the image purifier returned no image")
            self.versions.update(denoiser=response.denoiser_version, ocr=response.reader_version)
            return response

        return await self._for_each_image(list(requests), purify_one)

    async def _edits(
        self,
        given: list[str],
        request: Message,
        reply: type[texts.NormalizeResponse | texts.FindGibberishResponse],
    ) -> Sequence[texts.Edits]:
        with self.timed("text_purifier"):
            response = await self._call(
                self._backends.text_purifier, request, reply, _text_seconds(given)
            )
        if len(response.texts) != len(given):
            raise UnavailableError("the text purifier left a text unread")
        return response.texts

    async def _for_each_image(
        self, places: list[Place], work: Callable[[Place], Awaitable[T]]
    ) -> dict[Place, T]:
        async def naming_the_image(place: Place) -> T:
            try:
                return await work(place)
            except InvalidInputError as error:
                if place.message is None:
                    raise
                raise InvalidInputError(
                    f"messages[{place.message}].parts[{place.part}]: {error}"
                ) from None

        if not places:
            return {}
        with self.timed("image_purifier"):
            return dict(zip(places, await all_or_none(map(naming_the_image, places)), strict=True))

    async def _call(
        self, stub: Stub, request: Message, reply: type[Reply], seconds: float
    ) -> Reply:
        try:
            return await stub.call(self._tenant, request, reply, seconds * self._deadline_scale)
        except AuthenticationError:
            # Passed on, this would tell the caller that its own key is wrong.
            raise SetupError("a service refused the gateway's service key") from None


def _text_seconds(given: Sequence[str]) -> float:
    return _BASE_SECONDS + len(given) * _SECONDS_PER_TEXT + sum(map(len, given)) * _SECONDS_PER_CHAR
