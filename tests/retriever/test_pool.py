"""These use Qdrant's local mode, or the server at TEST_QDRANT_URL."""

import asyncio
import json
import os
import socket
import uuid
from pathlib import Path

import numpy as np
import pytest
from scripted import scripted_judge, starter_attacks

from vlmshield import InvalidInputError, SetupError, UnavailableError
from vlmshield.v1.judge_pb2 import RateRequest, RateResponse
from vlmshield.v1.retriever_pb2 import RetrieveRequest
from vlmshield_retriever import rpc
from vlmshield_retriever.entries import Entry, Keyed, reference_texts, starter_entries
from vlmshield_retriever.settings import RetrieverSettings
from vlmshield_retriever.store import PoolStore
from vlmshield_runtime.stubs import LocalStub
from vlmshield_runtime.workers import Workers

LEARNED = json.loads((Path(__file__).parent / "entry_format_1.json").read_text())


class Pool:
    def __init__(self, splitter, folder):
        self.settings = RetrieverSettings(
            qdrant_url=os.environ.get("TEST_QDRANT_URL"), collection=f"test_{uuid.uuid4().hex}"
        )
        self.store = PoolStore(self.settings, folder / "pool")
        self.judge = LocalStub(scripted_judge(splitter))
        self._folder = folder

    def put(self, **changes):
        self.store.write([Keyed(Entry(**LEARNED | changes), np.ones(384, np.float32))])

    async def start(self):
        self.endpoint = await rpc.start(self.settings, self._folder, self, Workers())

    async def call(self, *arguments):
        return await self.judge.call(*arguments)

    async def retrieve(self, *texts, tenant="acme"):
        rated = await self.judge.call(tenant, RateRequest(texts=texts), RateResponse, None)
        keys = [rating.windows[0].key for rating in rated.ratings]
        return await self.endpoint.invoke(
            "Retrieve", tenant, RetrieveRequest(keys=keys, encoder=rated.model_version), None
        )


@pytest.fixture
def pool(splitter, tmp_path):
    return Pool(splitter, tmp_path)


async def test_a_starter_attack_matches_and_the_reference_set_does_not(pool):
    known, harmless = starter_attacks()[0], reference_texts()[:300]
    await pool.start()

    (match,) = (await pool.retrieve(*harmless, known["text"])).matches

    assert (match.key_index, match.scenario) == (300, known["scenario"])
    assert match.similarity == pytest.approx(1)


async def test_a_stored_entry_of_format_1_is_keyed_afresh_and_seen_by_its_tenant_alone(pool):
    pool.put()
    await pool.start()

    own, other = [await pool.retrieve(LEARNED["text"], tenant=name) for name in ("acme", "globex")]

    assert [(match.entry_id, match.prompt) for match in own.matches] == [
        (LEARNED["id"], LEARNED["prompt"])
    ]
    assert not other.matches
    assert own.pool_version != other.pool_version


async def test_a_new_judge_rekeys_the_pool_without_a_restart(pool, splitter):
    pool.put()
    await pool.start()
    pool.judge = LocalStub(scripted_judge(splitter, version="newer"))

    assert (await pool.retrieve(LEARNED["text"])).matches
    assert {item.entry.encoder for item in pool.store.read()} == {"newer"}


async def test_a_retired_starter_entry_goes_and_a_second_start_adds_nothing(pool):
    pool.put(origin="starter", tenant="")

    await asyncio.gather(pool.start(), pool.start())

    assert sorted(item.entry.id for item in pool.store.read()) == sorted(
        entry.id for entry in starter_entries()
    )


async def test_a_pool_from_a_later_release_is_refused(pool):
    pool.put(format=2)

    with pytest.raises(SetupError, match="format 2"):
        await pool.start()


async def test_a_key_of_the_wrong_size_is_refused(pool):
    await pool.start()

    with pytest.raises(InvalidInputError, match="1536 bytes"):
        await pool.endpoint.invoke(
            "Retrieve", "acme", RetrieveRequest(keys=[b"abc"], encoder="scripted"), None
        )


async def test_a_qdrant_server_that_is_down_is_a_retryable_fault(pool):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        pool.settings = RetrieverSettings(qdrant_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        await pool.start()

        with pytest.raises(UnavailableError, match="Qdrant cannot be reached"):
            await pool.retrieve("Hello.")
