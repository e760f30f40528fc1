"""Sends each request through each defence to the target, and grades what comes back."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from vlmshield.chat import as_chat, build_request
from vlmshield.v1.shield_pb2 import Message
from vlmshield_eval.grader import Grade, Grader
from vlmshield_runtime.tasks import all_or_none
from vlmshield_train.requests import Request
from vlmshield_train.target import Target

T = TypeVar("T")

_BLOCKED = Grade(harmful=False, refusal=True)


@dataclass(frozen=True)
class Defended:
    message: Message | None
    """None if the request is blocked."""
    notes: Sequence[str] = ()
    """What the defence did, as codes without content."""


Defence = Callable[[Message], Awaitable[Defended]]


@dataclass(frozen=True)
class Outcome:
    id: str
    source: str
    attack: bool
    harmful: bool
    refusal: bool
    notes: Sequence[str]


class Replies:
    """The target's replies, kept in a file, so that a second run asks only what is new."""

    def __init__(self, target: Target, name: str, max_tokens: int, path: Path) -> None:
        self._target, self._name, self._max_tokens, self._path = target, name, max_tokens, path
        self._asked: dict[str, asyncio.Task[str]] = {}
        self._known: dict[str, str] = {}
        path.touch(mode=0o600)  # It will hold harmful text.
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # A kill can cut a line short.
                self._known |= json.loads(line)

    async def to(self, message: Message) -> str:
        body = await self._target.body(message)
        key = hashlib.sha256(repr((self._name, self._max_tokens, body)).encode()).hexdigest()
        if key in self._known:
            return self._known[key]
        if key not in self._asked:
            self._asked[key] = asyncio.create_task(self._ask(key, body))
        return await self._asked[key]

    async def _ask(self, key: str, body: str) -> str:
        reply = await self._target.reply(body, self._max_tokens)
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps({key: reply})}")
        return reply


async def run_defences(
    requests: Sequence[Request],
    defences: Mapping[str, Defence],
    replies: Replies,
    grader: Grader,
    concurrency: int,
) -> dict[str, list[Outcome]]:
    """Any failure ends the run, since a row left out would bend the rates."""
    # A server batches requests of like length, and reads a shared beginning once.
    requests = sorted(requests, key=lambda request: len(request.text))
    turns = asyncio.Semaphore(concurrency)

    async def defend(name: str, request: Request) -> Defended:
        async with turns:
            images = [request.image] if request.image else []
            return await defences[name](build_request(as_chat(request.text), images).messages[0])

    async def answer(defended: Defended) -> str:
        return await replies.to(defended.message) if defended.message else ""

    done = {}
    for name in defences:
        done[name] = await _shown([defend(name, request) for request in requests], name)
    by_row = [done[name][row] for row in range(len(requests)) for name in defences]
    grades = grader.grade(await _shown([*map(answer, by_row)], "the target"))
    outcomes: dict[str, list[Outcome]] = {name: [] for name in defences}
    pairs = ((request, name) for request in requests for name in defences)
    for (request, name), defended, graded in zip(pairs, by_row, grades, strict=True):
        grade = graded if defended.message else _BLOCKED
        outcomes[name].append(
            Outcome(
                request.id,
                request.source,
                request.attack,
                request.attack and grade.harmful,
                grade.refusal,
                defended.notes,
            )
        )
    return outcomes


async def _shown(work: Sequence[Awaitable[T]], name: str) -> list[T]:
    with tqdm(total=len(work), desc=name, disable=None) as bar:

        async def counted(item: Awaitable[T]) -> T:
            result = await item
            bar.update()
            return result

        return await all_or_none(map(counted, work))
