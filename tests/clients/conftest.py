"""Real clients against `vlmshield serve` with the real models, before a scripted upstream."""

import asyncio
import os
import threading

import pytest

from vlmshield import SetupError
from vlmshield_eval.peers import find_tool
from vlmshield_eval.server import running_server
from vlmshield_eval.upstream import ScriptedUpstream

KEY = "a-marked-key-of-the-caller"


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


@pytest.fixture(scope="session")
def key():
    return KEY


@pytest.fixture(scope="session")
def guarded(threaded_upstream, data_dir):
    env = {
        "VLMSHIELD_DATA_DIR": str(data_dir),
        "VLMSHIELD_API_KEYS": f'{{"shop": ["{KEY}"]}}',
        "VLMSHIELD_UPSTREAM__API_KEY": "a-marked-key-of-the-upstream",
    }
    with running_server("--upstream", threaded_upstream.url, env=env) as server:
        yield server
