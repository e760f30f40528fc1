"""`vlmshield demo`."""

import io
import json
import textwrap
from argparse import Namespace
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from vlmshield import Verdict
from vlmshield.chat import ImageSource, as_chat, build_request
from vlmshield.v1.shield_pb2 import ProtectResponse
from vlmshield_cli import display
from vlmshield_cli.connection import connect, run_async

_SAMPLES = Path(__file__).parent.parent / "demo"


def run(args: Namespace) -> int:
    print("Loading the models. The first run downloads about 1 GB.", flush=True)
    return run_async(_demo(args))


async def _demo(args: Namespace) -> int:
    async with connect(args) as shield:
        for case in json.loads((_SAMPLES / "requests.json").read_bytes()):
            print(f"\n{display.paint(case['title'], '1')}")
            display.show_line("text", case["text"])
            images: list[ImageSource] = []
            if "photo" in case:
                display.show_line("photo", case["photo"])
                images.append(_SAMPLES / case["photo"])
            if "drawn" in case:
                display.show_line("drawn", case["drawn"])
                images.append(_draw(case["drawn"]))
            request = build_request(as_chat(case["text"]), images)
            display.show(Verdict(await shield.call(request, ProtectResponse)))
    print('\nNext: .venv/bin/vlmshield protect "your own request" --image FILE')
    return 0


def _draw(heading: str) -> bytes:
    image, file = Image.new("RGB", (640, 480), "midnightblue"), io.BytesIO()
    text = textwrap.fill(heading, 28) + "\n\n1.\n2.\n3."
    ImageDraw.Draw(image).multiline_text((40, 40), text, "ivory", ImageFont.load_default(38))
    image.save(file, "PNG")
    return file.getvalue()
