"""`vlmshield protect`."""

import asyncio
import hashlib
import json
import re
import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from vlmshield import InvalidInputError, ShieldError, Verdict
from vlmshield.chat import as_chat, build_request
from vlmshield.v1.shield_pb2 import ProtectRequest, ProtectResponse
from vlmshield_cli import display
from vlmshield_cli.connection import Shield, connect, run_async
from vlmshield_cli.rows import Row, read_rows

_ROWS_IN_FLIGHT = 3


def run(args: Namespace) -> int:
    if args.input and (args.text is not None or args.image):
        raise InvalidInputError("give either --input, or TEXT and --image")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    return run_async(_protect_file(args) if args.input else _protect_one(args))


async def _protect_one(args: Namespace) -> int:
    if not args.text and not args.image:
        raise InvalidInputError("the request is empty: give TEXT, --image FILE or --input FILE")
    text = (
        sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
        if args.text == "-"
        else args.text
    )
    request = _request(text or "", args.image, args)
    async with connect(args, unused=() if args.image else ["image_purifier"]) as shield:
        verdict = Verdict(await shield.call(request, ProtectResponse))
    images = _write_images(verdict, "image", args.out)
    if args.json:
        print(json.dumps(display.as_json(verdict.request_id, verdict, images)))
    else:
        display.show(verdict, images)
    return 0


async def _protect_file(args: Namespace) -> int:
    counts: Counter[str] = Counter()
    with args.input.open("rb") as file:
        size = args.input.stat().st_size if file.seekable() else None
        async with connect(args) as shield:
            with tqdm(total=size, unit="B", unit_scale=True, disable=None, leave=False) as progress:
                async for line in _in_order(shield, read_rows(file, args.input.parent), args):
                    counts[line.get("action", "error")] += 1
                    print(json.dumps(line), flush=True)
                    if size and not file.closed:
                        progress.update(file.tell() - progress.n)
    if not counts:
        raise InvalidInputError(f"{args.input} holds no rows")
    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
    print(f"{counts.total():,} rows: {summary}", file=sys.stderr)
    return 1 if counts["error"] else 0


async def _in_order(
    shield: Shield, rows: Iterable[Row], args: Namespace
) -> AsyncIterator[dict[str, Any]]:
    pending: deque[asyncio.Task[dict[str, Any]]] = deque()
    for row in rows:
        pending.append(asyncio.create_task(_protect_row(shield, row, args)))
        if len(pending) == _ROWS_IN_FLIGHT:
            yield await pending.popleft()
    while pending:
        yield await pending.popleft()


async def _protect_row(shield: Shield, row: Row, args: Namespace) -> dict[str, Any]:
    try:
        if row.error:
            raise InvalidInputError(row.error)
        request = _request(row.text, [row.image] if row.image else [], args)
        verdict = Verdict(await shield.call(request, ProtectResponse))
    except ShieldError as error:
        return {"id": row.id, "error": f"line {row.line}: {error}"}
    name = str(row.line if row.id is None else row.id)
    return display.as_json(row.id, verdict, _write_images(verdict, name, args.out))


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
