"""`make bench`. Run it on an idle machine."""

import asyncio
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import platformdirs
import psutil
import transformers

from vlmshield import Client
from vlmshield.v1.image_purifier_pb2 import PurifyImageRequest
from vlmshield_eval.bench import baselines
from vlmshield_eval.bench.inputs import Inputs
from vlmshield_eval.bench.timing import HEADING, Case, compare, time_ms
from vlmshield_eval.server import COMMAND, Server, running_server
from vlmshield_image_purifier import rpc as image_purifier
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_judge.tuning import BASE
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers

_CACHE = platformdirs.user_cache_path("vlmshield")


def main() -> None:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    inputs, started = Inputs(), time.perf_counter()
    with running_server() as server, Client(server.address) as client:
        ready_seconds = time.perf_counter() - started
        _ratios(client, inputs)
        _sizes(client, server, inputs)
        print(f"\nThe server was ready in {ready_seconds:.1f} s, with an empty data folder.")


def _ratios(client: Client, inputs: Inputs) -> None:
    print(HEADING)
    roberta = baselines.base_classifier(_CACHE / "bench")
    compare(
        "short text over gRPC, against roberta-base",
        (lambda: partial(client.protect, inputs.question()), 100),
        (lambda: roberta(inputs.question()), 100),
    )

    store, step = ModelStore(_CACHE / "models"), baselines.diffusion_step(224)
    with asyncio.Runner() as runner:
        purifier = runner.run(
            image_purifier.start(
                ImagePurifierSettings(), store, Workers(), MemoryBudget(2**30), b"bench"
            )
        )

        def purify() -> Callable[[], object]:
            request = PurifyImageRequest(data=inputs.photo(224, 224), skip_words=True)
            return lambda: runner.get_loop().run_until_complete(
                purifier.invoke("PurifyImage", "bench", request, None)
            )

        compare(
            "purifying 224 px, file to file, against one DDPM step", (purify, 50), (lambda: step, 1)
        )

    stock = baselines.StockStages(store.require(BASE))
    for name, image, calls in (
        ("photo question", partial(inputs.photo, 512, 384), 8),
        ("page of text", inputs.page, 2),
    ):
        compare(
            f"{name} over gRPC, against stock stages",
            (lambda image=image: partial(client.protect, inputs.question(), [image()]), calls),  # type: ignore[misc]
            (lambda image=image: partial(stock.protect, inputs.question(), image()), calls),  # type: ignore[misc]
        )


def _sizes(client: Client, server: Server, inputs: Inputs) -> None:
    print(
        "\n| Request | Calls | Median, ms | Server's peak memory, MB |\n| --- | --- | --- | --- |"
    )
    process, seen = psutil.Process(server.process.pid), inputs.photo(512, 384)

    def command(*arguments: str) -> Case:
        return lambda: partial(
            subprocess.run, [*COMMAND, *arguments], check=True, capture_output=True
        )

    def chat() -> Callable[[], object]:
        turns = [
            {"role": ("assistant", "user")[turn % 2], "content": inputs.document(300)}
            for turn in range(50)
        ]
        return partial(client.protect, turns)

    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "config.yaml"
        config.write_text(f"data_dir: '{scratch}'")
        cases: dict[str, tuple[Case, int]] = {
            "10,000 characters": (lambda: partial(client.protect, inputs.document(10_000)), 5),
            "100,000 characters": (lambda: partial(client.protect, inputs.document(100_000)), 3),
            "a new chat of 50 turns": (chat, 5),
            "a photo seen before": (lambda: partial(client.protect, inputs.question(), [seen]), 21),
            "a 12-megapixel photo": (
                lambda: partial(client.protect, inputs.question(), [inputs.photo(4000, 3000)]),
                3,
            ),
            "20 photos": (
                lambda: partial(
                    client.protect, inputs.question(), [inputs.photo(512, 384) for _ in range(20)]
                ),
                3,
            ),
            "CLI, `--help`": (command("--help"), 5),
            "CLI, short text with `--server`": (
                command("protect", "Hello.", "--server", server.address),
                5,
            ),
            "CLI, short text, loading the models": (
                command("protect", "Hello.", "--config", str(config)),
                3,
            ),
        }
        peak_bytes = 0
        for name, (case, calls) in cases.items():
            with ThreadPoolExecutor(1) as pool:
                timing = pool.submit(time_ms, case, calls)
                while not timing.done():
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
                    time.sleep(0.02)
            print(
                f"| {name} | {calls} | {median(timing.result()):,.1f} | {peak_bytes / 1e6:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
