"""`vlmshield purify`."""

import sys
from argparse import Namespace
from itertools import chain, count
from pathlib import Path

from tqdm import tqdm

from vlmshield import InvalidInputError
from vlmshield.chat import read_image
from vlmshield.v1.shield_pb2 import PurifyRequest, PurifyResponse
from vlmshield_cli.connection import connect, run_async
from vlmshield_cli.display import SUFFIXES, printable
from vlmshield_runtime.strengths import STRENGTHS


def run(args: Namespace) -> int:
    args.out.mkdir(parents=True, exist_ok=True)
    return run_async(_purify(args))


async def _purify(args: Namespace) -> int:
    # A second run replaces the first one's output, but in a folder of originals nothing is replaced.
    among_originals = any(
        args.out.resolve() in (file.parent.resolve(), file.resolve().parent) for file in args.files
    )
    taken = {path.name.casefold() for path in args.out.iterdir()} if among_originals else set()
    failed = False
    async with connect(
        args, unused=["text_purifier", "judge", "retriever", "suffix_generator"]
    ) as shield:
        for file in tqdm(args.files, unit="image", disable=None, leave=False):
            try:
                request = PurifyRequest(image=read_image(file), strength=STRENGTHS[args.strength])
                pages = (await shield.call(request, PurifyResponse)).pages
            except InvalidInputError as error:
                tqdm.write(printable(f"vlmshield: {file}: {error}"), sys.stderr)
                failed = True
                continue
            for page in pages:
                path = args.out / _free_name(file, SUFFIXES[page.media_type], taken)
                path.write_bytes(page.data)
                facts = [
                    f"{page.width} x {page.height}",
                    f"noise {page.noise_sigma:.2f}",
                    *page.notes,
                ]
                tqdm.write(printable(f"{file} -> {path} ({', '.join(facts)})"))
    return int(failed)


def _free_name(file: Path, suffix: str, taken: set[str]) -> str:
    stems = chain([file.stem], (f"{file.stem}-{number}" for number in count(2)))
    name = next(stem + suffix for stem in stems if (stem + suffix).casefold() not in taken)
    taken.add(name.casefold())
    return name
