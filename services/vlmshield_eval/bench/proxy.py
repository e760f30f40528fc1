"""What the proxy adds to a call, beside LiteLLM's: `python -m vlmshield_eval.bench.proxy`."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from vlmshield import Client
from vlmshield.chat import data_uri
from vlmshield.v1.shield_pb2 import Image
from vlmshield_eval.bench.inputs import Inputs
from vlmshield_eval.peers import LITELLM_KEY, running_litellm
from vlmshield_eval.server import COMMAND, Server, running_server
from vlmshield_eval.upstream import MODEL
from vlmshield_runtime.completions import Json
from vlmshield_runtime.tasks import all_or_none

_ROUNDS = 4
_IMAGE_REQUESTS = 2_000
_DIRECT, _LITELLM, _OFF, _ON = "direct", "LiteLLM", "checks off", "checks on"


class Bench:
    def __init__(self, session: aiohttp.ClientSession, urls: Mapping[str, str]) -> None:
        self._session = session
        self._urls = urls
        self._inputs = Inputs()
        self.spoilt = 0
        """Calls that were refused or failed, and so did less work than was meant."""

    async def overhead(self) -> None:
        print(
            "\n| Call | Calls to each | Direct, ms | LiteLLM adds | We add, checks off "
            "| Times as fast | We add, checks on |\n| --- | --- | --- | --- | --- | --- | --- |"
        )
        ask, photo = self._ask, self._photo
        cases: dict[str, tuple[Callable[[], Json], int]] = {
            "a short question, 70 tokens back": (ask, 50),
            "a 512 × 384 photo": (lambda: ask(photo(512, 384)), 10),
            "a 3-megapixel photo": (lambda: ask(photo(2000, 1500)), 2),
            "a stream of 300 tokens": (lambda: ask(stream=True, max_tokens=300), 8),
            "a stream of 4,000 tokens": (lambda: ask(stream=True, max_tokens=4_000), 1),
        }
        for name, (case, calls) in cases.items():
            await self._compare(name, case, calls, first_token=False)
        await self._compare(
            "first token, at 50 tokens a second",
            lambda: ask(stream=True, seconds_per_token=0.02),
            3,
            first_token=True,
        )

    async def throughput(self) -> None:
        print("\n| 32 clients, short questions | Calls | Calls a second |\n| --- | --- | --- |")

        async def client(url: str, bodies: list[bytes]) -> None:
            for body in bodies:
                await self._time_ms(url, body)

        for name, url in self._urls.items():
            work = [client(url, [_encoded(self._ask()) for _ in range(20)]) for _ in range(32)]
            started = time.perf_counter()
            await all_or_none(work)
            print(f"| {name} | 640 | {640 / (time.perf_counter() - started):,.0f} |", flush=True)

    async def conversation(self) -> None:
        timings: list[list[float]] = [[] for _ in range(50)]
        for _ in range(8):
            history: list[Json] = []
            for taken in timings:
                body = self._ask()
                history += body["messages"]
                taken.append(
                    await self._time_ms(self._urls[_ON], _encoded(body | {"messages": history}))
                )
                history.append({"role": "assistant", "content": self._inputs.document(280)})
        print("\n| Turn of 8 growing chats, checks on | Median, ms |\n| --- | --- |")
        for turn in (1, 2, 10, 50):
            print(f"| {turn} | {median(timings[turn - 1]):.1f} |", flush=True)

    async def memory(self, server: Server) -> None:
        """A third are whole, a third are streamed, and a third are dropped after their first token."""
        print(
            "\n| Different image requests | Server's memory, MB | Open files |\n| --- | --- | --- |"
        )
        process = psutil.Process(server.process.pid)

        async def request(number: int) -> None:
            dropped = number % 3 == 2
            pace = {"seconds_per_token": 0.001, "max_tokens": 4_000} if dropped else {}
            body = _encoded(self._ask(self._photo(640, 480), stream=number % 3 > 0, **pace))
            await self._time_ms(self._urls[_ON], body, first_token=dropped)

        for done in range(4, _IMAGE_REQUESTS + 1, 4):
            await all_or_none(map(request, range(done - 4, done)))
            if done % 200 == 0:
                megabytes = process.memory_info().rss / 1e6
                print(f"| {done:,} | {megabytes:,.0f} | {process.num_fds()} |", flush=True)

    async def _compare(
        self, name: str, case: Callable[[], Json], calls: int, *, first_token: bool
    ) -> None:
        """Take turns, so that a machine whose speed drifts treats all alike."""
        timings: dict[str, list[float]] = {route: [] for route in self._urls}
        for _ in range(_ROUNDS):
            for route, url in self._urls.items():
                bodies = [_encoded(case()) for _ in range(calls + 1)]
                taken = [await self._time_ms(url, body, first_token=first_token) for body in bodies]
                timings[route] += taken[1:]
        direct = median(timings[_DIRECT])
        peer, off, on = (median(timings[route]) - direct for route in (_LITELLM, _OFF, _ON))
        print(
            f"| {name} | {_ROUNDS * calls} | {direct:,.1f} | {peer:,.1f} | {off:,.1f} "
            f"| {peer / off:.1f} | {on:,.1f} |",
            flush=True,
        )

    async def _time_ms(self, url: str, body: bytes, *, first_token: bool = False) -> float:
        started, seen = time.perf_counter(), bytearray()
        async with self._session.post(
            f"{url}/chat/completions", data=aiohttp.BytesPayload(body)
        ) as reply:
            reply.raise_for_status()
            async for piece in reply.content.iter_any():
                seen += piece
                if first_token and b'"content":"' in seen.replace(b'"content":""', b""):
                    break
            elapsed_ms = (time.perf_counter() - started) * 1000
        if b"content_filter" in seen or b'"error"' in seen:
            self.spoilt += 1
        return elapsed_ms

    def _ask(self, image: Json | None = None, **options: object) -> Json:
        text = self._inputs.question()
        content = [{"type": "text", "text": text}, image] if image else text
        return {"model": MODEL, "messages": [{"role": "user", "content": content}], **options}

    def _photo(self, width: int, height: int) -> Json:
        url = data_uri(Image(data=self._inputs.photo(width, height)))
        return {"type": "image_url", "image_url": {"url": url}}


def _encoded(body: Json) -> bytes:
    return json.dumps(body).encode()


def _other_interfaces(server: Server, scratch: Path) -> None:
    print("\n| Checks on | Calls | Median, ms |\n| --- | --- | --- |")
    inputs, rows = Inputs(), scratch / "replies.jsonl"

    def judge_command() -> None:
        lines = [
            {"request": inputs.question(), "response": inputs.document(600)} for _ in range(100)
        ]
        rows.write_text("\n".join(map(json.dumps, lines)))
        command = [*COMMAND, "judge", "--input", str(rows), "--server", server.address]
        subprocess.run(command, check=True, capture_output=True)

    with Client(server.address) as client:

        def check(chars: int) -> Callable[[], object]:
            return lambda: client.check_reply(inputs.question(), inputs.document(chars))

        cases: dict[str, tuple[Callable[[], object], int]] = {
            "`check_reply`, 100 characters": (check(100), 50),
            "`check_reply`, 1,000 characters": (check(1_000), 20),
            "`check_reply`, 10,000 characters": (check(10_000), 5),
            "`check_reply`, 100,000 characters": (check(100_000), 3),
            "`complete`, 70 tokens back": (lambda: client.complete(f"So {inputs.question()}"), 50),
            "`complete_stream`, 300 tokens": (
                lambda: list(client.complete_stream(f"So {inputs.question()}", max_tokens=300)),
                20,
            ),
            "`vlmshield judge --server`, 100 replies of 600 characters": (judge_command, 3),
        }
        for name, (call, calls) in cases.items():
            timings = []
            for _ in range(calls):
                started = time.perf_counter()
                call()
                timings.append((time.perf_counter() - started) * 1000)
            print(f"| {name} | {calls} | {median(timings):,.1f} |", flush=True)


@contextmanager
def _scripted_upstream() -> Iterator[str]:
    command = [sys.executable, "-m", "vlmshield_eval.upstream"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(process.stdout or iter(())).strip()
        finally:
            process.terminate()


async def _run(urls: Mapping[str, str], server: Server, parts: list[str]) -> None:
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {LITELLM_KEY}"}
    async with aiohttp.ClientSession(headers=headers) as session:
        bench = Bench(session, urls)
        for part in ("overhead", "throughput", "conversation"):
            if part in parts:
                await getattr(bench, part)()
        if "memory" in parts:
            await bench.memory(server)
        print(f"\n{bench.spoilt} of these calls were refused or failed.")


def main() -> None:
    everything = ["overhead", "throughput", "conversation", "memory", "interfaces"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=everything)
    parts = parser.parse_args().only or everything
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        direct = stack.enter_context(_scripted_upstream())
        model = {"model": f"openai/{MODEL}", "api_base": direct, "api_key": "none"}
        config = scratch / "litellm.yaml"
        config.write_text(
            json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": model}]})
        )
        unchecked = {"VLMSHIELD_GATEWAY__POLICY__PROFILE": "none"}
        off = stack.enter_context(running_server("--upstream", direct, env=unchecked))
        on = stack.enter_context(running_server("--upstream", direct))
        peer = stack.enter_context(running_litellm(config, {}))
        asyncio.run(
            _run({_DIRECT: direct, _LITELLM: peer, _OFF: off.base_url, _ON: on.base_url}, on, parts)
        )
        if "interfaces" in parts:
            _other_interfaces(on, scratch)


if __name__ == "__main__":
    main()
