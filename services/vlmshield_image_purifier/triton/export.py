"""Writes a Triton model repository."""

from collections.abc import Mapping
from pathlib import Path

from google.protobuf import text_format
from safetensors.numpy import save
from tritonclient.grpc import model_config_pb2 as config

from vlmshield_image_purifier.checkpoint import UNET_FILES, read_checkpoint
from vlmshield_image_purifier.denoiser import denoiser_model, denoiser_weights
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.triton import DENOISER, IDENTITY, INPUTS, OUTPUT, UNET
from vlmshield_runtime.files import write_whole
from vlmshield_runtime.hub import hub_folder
from vlmshield_runtime.models import ModelStore

Shape = tuple[int, list[int]]

_CODE = (Path(__file__).parent / "model.py", Path(__file__).parent.parent / "torch_models.py")
_REQUIREMENTS = b"diffusers>=0.36\nsafetensors>=0.6\ntorch>=2.9\n"
_DENOISER_BATCH = 16
_UNET_BATCH_PIXELS = 16 * 256 * 256
_QUEUE_MICROSECONDS = 500


def export_repository(
    settings: ImagePurifierSettings, store: ModelStore, out: Path, *, gpu: bool
) -> None:
    denoiser = denoiser_model(settings)
    weights = denoiser_weights(store.require(denoiser))
    folder, checkpoint = read_checkpoint(hub_folder(settings.diffpure.model, store))

    pixels: Shape = (config.TYPE_UINT8, [-1, -1, 3])
    shapes = [pixels, (config.TYPE_FP32, [3, -1, -1]), (config.TYPE_FP32, [1]), pixels]
    _write(
        out / DENOISER,
        _configure(DENOISER, shapes, _DENOISER_BATCH, denoiser.version, gpu=gpu),
        {"denoiser.safetensors": save(weights)},
    )

    side = checkpoint.side
    shapes = [
        (config.TYPE_FP32, [3, side, side]),
        (config.TYPE_INT64, [1]),
        (config.TYPE_FP32, [checkpoint.out_channels, side, side]),
    ]
    batch = max(_UNET_BATCH_PIXELS // side**2, 1)
    _write(
        out / UNET,
        _configure(UNET, shapes, batch, checkpoint.model_dump_json(), gpu=gpu),
        {name: (folder / name).read_bytes() for name in UNET_FILES},
    )
    write_whole(out / "requirements.txt", _REQUIREMENTS)


def _configure(name: str, shapes: list[Shape], batch: int, identity: str, *, gpu: bool) -> str:
    """The last of the shapes is the output's."""
    *inputs, output = ({"data_type": kind, "dims": dims} for kind, dims in shapes)
    group = config.ModelInstanceGroup
    model = config.ModelConfig(
        name=name,
        backend="python",
        max_batch_size=batch,
        input=[{"name": own, **shape} for own, shape in zip(INPUTS[name], inputs, strict=True)],
        output=[{"name": OUTPUT, **output}],
        dynamic_batching={"max_queue_delay_microseconds": _QUEUE_MICROSECONDS},
        # On each GPU, one instance copies while the other computes.
        instance_group=[group(kind=group.KIND_GPU, count=2) if gpu else group(kind=group.KIND_CPU)],
        parameters={IDENTITY: {"string_value": identity}},
    )
    return text_format.MessageToString(model, use_short_repeated_primitives=True)


def _write(folder: Path, configuration: str, weights: Mapping[str, bytes]) -> None:
    for name, data in {**weights, **{path.name: path.read_bytes() for path in _CODE}}.items():
        write_whole(folder / "1" / name, data)
    write_whole(folder / "config.pbtxt", configuration.encode())
