import asyncio
import os
import threading

import pytest

import vlmshield_runtime  # noqa: F401  Sets the switches that numpy and ONNX Runtime read at import.
from vlmshield import SetupError
from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import model_store
from vlmshield_eval.peers import find_tool
from vlmshield_eval.server import running_server
from vlmshield_eval.upstream import ScriptedUpstream

# A developer's own settings must not reach the tests, but their downloaded models may.
for name in [name for name in os.environ if name.startswith("VLMSHIELD_")]:
    if name != "VLMSHIELD_MODELS_DIR":
        del os.environ[name]


@pytest.fixture(scope="session")
def real_store():
    return model_store(load_settings())


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def server(data_dir):
    """All services in one process, with the real models."""
    with running_server(env={"VLMSHIELD_DATA_DIR": str(data_dir)}) as running:
        yield running


@pytest.fixture(scope="session")
def splitter(real_store):
    from vlmshield_judge.tuning import BASE
    from vlmshield_judge.windows import Splitter

    return Splitter(real_store.require(BASE) / "tokenizer.json")


@pytest.fixture(scope="session")
def backends(splitter, real_store, tmp_path_factory):
    """The real services, but for the judge's model, and with no suffix."""
    from scripted import ScriptedSuffix, scripted_judge

    from vlmshield_gateway.stages import Backends
    from vlmshield_image_purifier import rpc as image_purifier
    from vlmshield_image_purifier.settings import ImagePurifierSettings
    from vlmshield_retriever import rpc as retriever
    from vlmshield_retriever.settings import RetrieverSettings
    from vlmshield_runtime.memory import MemoryBudget
    from vlmshield_runtime.stubs import LocalStub
    from vlmshield_runtime.workers import Workers
    from vlmshield_text_purifier import rpc as text_purifier
    from vlmshield_text_purifier.settings import TextPurifierSettings

    async def start():
        workers, judge = Workers(), LocalStub(scripted_judge(splitter))
        images = image_purifier.start(
            ImagePurifierSettings(), real_store, workers, MemoryBudget(2**30), b"test"
        )
        pool = retriever.start(RetrieverSettings(), tmp_path_factory.mktemp("pool"), judge, workers)
        return Backends(
            text_purifier=LocalStub(
                await text_purifier.start(TextPurifierSettings(), workers, None)
            ),
            image_purifier=LocalStub(await images),
            judge=judge,
            retriever=LocalStub(await pool),
            suffix_generator=ScriptedSuffix(""),
        )

    return asyncio.run(start())


@pytest.fixture
async def upstream():
    async with ScriptedUpstream().serving() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def tool():
    def find(name):
        try:
            return find_tool(name)
        except SetupError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))

    return find


@pytest.fixture(scope="session")
def threaded_upstream():
    loop = asyncio.new_event_loop()
    serving = ScriptedUpstream().serving()
    scripted = loop.run_until_complete(serving.__aenter__())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield scripted
    asyncio.run_coroutine_threadsafe(serving.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def model(threaded_upstream):
    threaded_upstream.script.clear()
    threaded_upstream.received.clear()
    return threaded_upstream
