import os

import numpy as np
import pytest

from vlmshield_image_purifier.ocr import Reader
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers
from vlmshield_train.drawing import find_fonts


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    return Reader(ModelStore(tmp_path_factory.mktemp("models"), offline=True), Workers())


@pytest.fixture
def read(reader):
    return lambda image: reader.read(np.asarray(image))


@pytest.fixture(scope="session")
def font():
    installed = {path.stem: path for path in find_fonts()}

    def find(name):
        if name not in installed and not os.environ.get("CI"):
            pytest.skip(f"the font {name} is absent; install fonts-noto-core and fonts-noto-cjk")
        return installed[name]

    return find
