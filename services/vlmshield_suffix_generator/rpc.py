"""The suffix generator as a service."""

import asyncio
from pathlib import Path

from vlmshield.v1 import suffix_generator_pb2
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.files import write_whole
from vlmshield_runtime.models import Model, ModelStore, fitted_model
from vlmshield_runtime.workers import Workers
from vlmshield_suffix_generator.adapter import BASE, read_speech
from vlmshield_suffix_generator.generator import SuffixGenerator
from vlmshield_suffix_generator.network import Network
from vlmshield_suffix_generator.prompts import Prompter
from vlmshield_suffix_generator.settings import SuffixGeneratorSettings

SERVICE = suffix_generator_pb2.DESCRIPTOR.services_by_name["SuffixGeneratorService"]

_GRAPH_FORMAT = 2


def models(settings: SuffixGeneratorSettings) -> list[Model]:
    return [BASE, fitted_model("suffix-adapter", settings.weights_dir)]


def prepare(settings: SuffixGeneratorSettings, store: ModelStore) -> None:
    """Compile the network afresh."""
    _compiled(models(settings)[1], store, afresh=True)


def load(settings: SuffixGeneratorSettings, store: ModelStore, workers: Workers) -> SuffixGenerator:
    base_folder, fitted = store.require(BASE), models(settings)[1]
    network = Network(base_folder, _compiled(fitted, store), workers)
    return SuffixGenerator(
        Prompter(base_folder),
        network.logits,
        read_speech(settings.weights_dir),
        _version(fitted),
        settings.cache_bytes,
    )


async def start(settings: SuffixGeneratorSettings, store: ModelStore, workers: Workers) -> Endpoint:
    generator = await asyncio.to_thread(load, settings, store, workers)
    await generator.write("", suffix_generator_pb2.WriteSuffixRequest(text="Hello."))
    return Endpoint(SERVICE, WriteSuffix=generator.write)


def _version(fitted: Model) -> str:
    return f"{fitted.version}-{_GRAPH_FORMAT}"


def _compiled(fitted: Model, store: ModelStore, *, afresh: bool = False) -> Path:
    folder = store.require(fitted)
    compiled = store.root / "compiled" / f"{fitted.name}-{_version(fitted)}.onnx"
    if afresh or not compiled.exists():
        # Imports onnx, which only a first start needs.
        from vlmshield_suffix_generator.graph import build_graph

        write_whole(compiled, build_graph(store.require(BASE), folder))
    return compiled
