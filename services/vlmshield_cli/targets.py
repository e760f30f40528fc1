"""The model that `train suffix` and `eval` send attacks to."""

from argparse import Namespace

from vlmshield import SetupError
from vlmshield_cli.settings import Settings, load_settings
from vlmshield_cli.wiring import Running, model_store
from vlmshield_image_purifier.ocr import Reader
from vlmshield_runtime.workers import Workers
from vlmshield_train.target import Target


def load_with_upstream(args: Namespace) -> Settings:
    settings = load_settings(args.config, upstream={"url": args.upstream})
    if not settings.upstream.url:
        raise SetupError("name the model to attack: --upstream URL, or --upstream hf:MODEL")
    return settings


async def open_target(settings: Settings, running: Running, args: Namespace) -> Target:
    return Target(
        await running.connect(settings.upstream, "the upstream"),
        Reader(model_store(settings), Workers(settings.threads)),
        reading=args.reading,
        concurrency=args.concurrency,
    )
