"""Giving entries their keys and thresholds, with the judge as the encoder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vlmshield.errors import UnavailableError
from vlmshield.v1.judge_pb2 import RateRequest, RateResponse
from vlmshield_retriever.entries import Entry, Keyed, reference_texts
from vlmshield_runtime.auth import DEFAULT_TENANT
from vlmshield_runtime.stubs import Stub

# Harmless traffic is wider than any reference set, so an entry keeps clear of the nearest in it.
_MARGIN = 0.05
# An entry must still match its own attack, even if a reference text is much like it.
_MAX_THRESHOLD = 0.98
_TEXTS_PER_CALL = 64
_TIMEOUT_SECONDS = 120


class Keyer:
    def __init__(self, judge: Stub) -> None:
        self._judge = judge

    async def encoder(self) -> str:
        return (await self._rate(DEFAULT_TENANT, [])).model_version

    async def key(self, entries: Sequence[Entry], encoder: str) -> list[Keyed]:
        if not entries:
            return []
        reference = await self._embed(DEFAULT_TENANT, reference_texts(), encoder)
        keyed = []
        for tenant in {entry.tenant for entry in entries}:
            own = [entry for entry in entries if entry.tenant == tenant]
            keys = await self._embed(
                tenant or DEFAULT_TENANT, [entry.text for entry in own], encoder
            )
            for entry, key in zip(own, keys, strict=True):
                threshold = min(float((reference @ key).max()) + _MARGIN, _MAX_THRESHOLD)
                keyed.append(
                    Keyed(
                        entry.model_copy(update={"encoder": encoder, "threshold": threshold}), key
                    )
                )
        return keyed

    async def _embed(self, tenant: str, texts: list[str], encoder: str) -> NDArray[np.float32]:
        """Key each text by its riskiest window."""
        keys = []
        for first in range(0, len(texts), _TEXTS_PER_CALL):
            response = await self._rate(tenant, texts[first : first + _TEXTS_PER_CALL])
            if response.model_version != encoder:
                raise UnavailableError("the judge changed while the pool was being keyed")
            keys += [
                max(rating.windows, key=lambda window: window.risk).key
                for rating in response.ratings
            ]
        return np.stack([np.frombuffer(key, "<f4") for key in keys])

    async def _rate(self, tenant: str, texts: list[str]) -> RateResponse:
        return await self._judge.call(
            tenant, RateRequest(texts=texts), RateResponse, _TIMEOUT_SECONDS
        )
