"""Real clients against `vlmshield serve` with the real models, before a scripted upstream."""

import pytest

from vlmshield_eval.server import running_server

KEY = "a-marked-key-of-the-caller"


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
