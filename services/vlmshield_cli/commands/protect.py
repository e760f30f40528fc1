"""`vlmshield protect`."""

import hashlib
import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

from vlmshield import InvalidInputError, Verdict
from vlmshield.chat import as_chat, build_request
from vlmshield.v1.shield_pb2 import ProtectRequest, ProtectResponse
from vlmshield_cli import display
from vlmshield_cli.batch import Line, answer_rows
from vlmshield_cli.connection import Shield, connect, run_async
from vlmshield_runtime.rows import Row


def run(args: Namespace) -> int:
    if args.input and (args.text is not None or args.image):
        raise InvalidInputError("give either --input, or TEXT and --image")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    if not args.input:
        return run_async(_protect_one(args))
    answer = partial(_protect_row, args=args)
    return run_async(
        answer_rows(args.input, connect(args, _unused(args)), answer, itemgetter("action"))
    )


async def _protect_one(args: Namespace) -> int:
    if not args.text and not args.image:
        raise InvalidInputError("the request is empty: give TEXT, --image FILE or --input FILE")
    text = (
        sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
        if args.text == "-"
        else args.text
    )
    request = _request(text or "", args.image, args)
    async with connect(args, _unused(args)) as shield:
        verdict = Verdict(await shield.call(request, ProtectResponse))
    images = _write_images(verdict, "image", args.out)
    if args.json:
        print(json.dumps(display.as_json(verdict.request_id, verdict, images)))
    else:
        display.show(verdict, images)
    return 0


async def _protect_row(shield: Shield, row: Row, args: Namespace) -> Line:
    if "text" not in row.fields and "image" not in row.fields:
        raise InvalidInputError("the row has neither a `text` nor an `image` field")
    text, image = row.text("text"), row.text("image")
    request = _request(text, [args.input.parent / image] if image else [], args)
    verdict = Verdict(await shield.call(request, ProtectResponse))
    name = str(row.line if row.id is None else row.id)
    return display.as_json(row.id, verdict, _write_images(verdict, name, args.out))


def _unused(args: Namespace) -> list[str]:
    needs = {"image_purifier": args.input or args.image, "suffix_generator": not args.decide_only}
    return [name for name, needed in needs.items() if not needed]


def _request(text: str, images: Sequence[Path], args: Namespace) -> ProtectRequest:
    request = build_request(as_chat(text), images)
    request.decide_only = args.decide_only
    return request


def _write_images(verdict: Verdict, name: str, out: Path | None) -> list[Path]:
    """A name holds the image's checksum, so that no row and no earlier run is overwritten."""
    if out is None:
        return []
    stem = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:80]
    paths = []
    for message in verdict.response.messages:
        for image in (part.image for part in message.parts if part.HasField("image")):
            paths.append(
                out
                / f"{stem}-{hashlib.sha256(image.data).hexdigest()[:12]}{display.SUFFIXES[image.media_type]}"
            )
            paths[-1].write_bytes(image.data)
    return paths
