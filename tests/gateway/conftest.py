import asyncio
from dataclasses import replace

import pytest
from scripted import scripted_judge

from vlmshield import Verdict
from vlmshield.chat import as_chat, build_request
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_gateway.stages import Backends
from vlmshield_image_purifier import rpc as image_purifier
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_retriever import rpc as retriever
from vlmshield_retriever.settings import RetrieverSettings
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.stubs import LocalStub
from vlmshield_runtime.workers import Workers
from vlmshield_text_purifier import rpc as text_purifier


@pytest.fixture(scope="session")
def backends(splitter, real_store, tmp_path_factory):
    """The real services, but for the judge's model."""

    async def start():
        workers, judge = Workers(), LocalStub(scripted_judge(splitter))
        images = image_purifier.start(
            ImagePurifierSettings(), real_store, workers, MemoryBudget(2**30), b"test"
        )
        pool = retriever.start(RetrieverSettings(), tmp_path_factory.mktemp("pool"), judge, workers)
        return Backends(
            text_purifier=LocalStub(await text_purifier.start(workers)),
            image_purifier=LocalStub(await images),
            judge=judge,
            retriever=LocalStub(await pool),
        )

    return asyncio.run(start())


@pytest.fixture
def protect(backends):
    async def call(
        prompt, images=(), *, tools=(), tenant="acme", swap=None, decide_only=False, **settings
    ):
        gateway = Gateway(GatewaySettings(**settings), replace(backends, **swap or {}))
        request = build_request(as_chat(prompt), images, tools)
        request.decide_only = decide_only
        return Verdict(await gateway.protect(tenant, request), as_chat(prompt))

    return call
