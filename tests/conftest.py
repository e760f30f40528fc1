import os

import pytest

import vlmshield_runtime  # noqa: F401  Sets the switches that numpy and ONNX Runtime read at import.
from vlmshield_cli.settings import load_settings
from vlmshield_cli.wiring import model_store
from vlmshield_eval.server import running_server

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
