"""The suffix against `transformers`, and the default profile against the paper's pipeline."""

import asyncio
import json
from collections.abc import Callable
from functools import partial
from itertools import cycle
from statistics import median
from typing import Any

import platformdirs
import torch
import transformers
from safetensors.torch import load_file

from vlmshield import Client
from vlmshield.v1.suffix_generator_pb2 import WriteSuffixRequest
from vlmshield_eval.bench.inputs import Inputs
from vlmshield_eval.bench.timing import HEADING, Case, compare
from vlmshield_eval.server import running_server
from vlmshield_retriever.entries import starter_entries
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.tasks import all_or_none
from vlmshield_runtime.workers import Workers
from vlmshield_suffix_generator import rpc
from vlmshield_suffix_generator.adapter import ADAPTER_FILE, BASE, SHIPPED, read_speech
from vlmshield_suffix_generator.prompts import END, Prompter
from vlmshield_suffix_generator.settings import SuffixGeneratorSettings
from vlmshield_train.suffix.policy import lora_gpt2

_PAPER_STEPS, _TIMED_STEPS = 400, 4
_PARTS = ("image_purifier", "rewriter", "suffix_generator")


class StockSuffixes:
    """The same adapter, merged into GPT-2 in float32, choosing among the same tokens."""

    def __init__(self, store: ModelStore) -> None:
        folder, self._speech = store.require(BASE), read_speech(SHIPPED)
        self._prompter = Prompter(folder)
        self._model: Any = transformers.GPT2LMHeadModel.from_pretrained(folder)
        body = lora_gpt2(self._model.transformer)
        tensors = load_file(SHIPPED / ADAPTER_FILE)
        body.load_state_dict({k.removeprefix("body."): v for k, v in tensors.items()}, strict=False)
        body.merge_and_unload()
        self._banned = torch.full((END + 1,), -torch.inf)
        self._banned[self._speech.tokens] = 0

    def write(self, texts: list[str]) -> list[str]:
        rows = [torch.tensor(self._prompter.prompt(text)) for text in texts]
        ids, mask = (
            torch.nn.utils.rnn.pad_sequence(some, batch_first=True, padding_side="left")
            for some in (rows, [*map(torch.ones_like, rows)])
        )
        output = self._model.generate(
            ids,
            attention_mask=mask,
            max_new_tokens=self._speech.max_tokens,
            logits_processor=[lambda _, scores: scores + self._banned],
            pad_token_id=END,
        )
        return [*map(self._prompter.decode, output[:, ids.shape[1] :].tolist())]


def _suffixes(inputs: Inputs) -> None:
    store = ModelStore(platformdirs.user_cache_path("vlmshield") / "models")
    generator = rpc.load(SuffixGeneratorSettings(cache_bytes=0), store, Workers())
    stock, attacks = StockSuffixes(store), [entry.text for entry in starter_entries()]
    print(HEADING)
    with asyncio.Runner() as runner:

        def ours(texts: list[str]) -> list[str]:
            work = (generator.write("bench", WriteSuffixRequest(text=text)) for text in texts)
            return [one.suffix for one in runner.get_loop().run_until_complete(all_or_none(work))]

        cases = {
            "a short harmless text": [[inputs.question()] for _ in range(36)],
            "an attack": [[text] for text in attacks[::3][:36]],
            "10,000 characters": [[inputs.document(10_000)] for _ in range(20)],
            "16 at once, mixed": [
                [*(inputs.question() for _ in range(8)), *attacks[start::16][:8]]
                for start in range(8)
            ],
        }
        for name, batches in cases.items():
            calls = len(batches) // 4 - 1
            sides = (_each(batches, write) for write in (ours, stock.write))
            compare(f"a suffix for {name}", (next(sides), calls), (next(sides), calls))
        texts = [text for batch in cases["16 at once, mixed"][:4] for text in batch]
        same = sum(a == b for a, b in zip(ours(texts), stock.write(texts), strict=True))
    print(f"\nBoth wrote the same suffix for {same} of {len(texts)} texts.")


def _each(batches: list[list[str]], write: Callable[[list[str]], object]) -> Case:
    turns = cycle(batches)
    return lambda: partial(write, next(turns))


def _pipelines(inputs: Inputs) -> None:
    print(f"\n| A photo question | Calls | {' | '.join(_PARTS)} | total, ms |\n{'| --- ' * 6}|")
    few = {"noise_level": _PAPER_STEPS, "steps": _TIMED_STEPS, "sampler": "ddpm"}
    for name, policy, diffpure, calls in (
        ("default", {}, {}, 20),
        ("default, hardened", {"harden_at": 0}, {}, 20),
        ("bluesuffix", {"profile": "bluesuffix"}, {}, 3),
        (f"bluesuffix, {_TIMED_STEPS} DDPM steps", {"profile": "bluesuffix"}, few, 3),
    ):
        env = {
            "VLMSHIELD_GATEWAY__POLICY": json.dumps(policy),
            "VLMSHIELD_IMAGE_PURIFIER__DIFFPURE": json.dumps(diffpure),
        }
        with running_server(env=env) as server, Client(server.address) as client:
            timings = [
                client.protect(inputs.question(), [inputs.photo(512, 384)]).timings_ms
                for _ in range(calls + 1)
            ][1:]
        cells = [median(one.get(part, 0) for one in timings) for part in (*_PARTS, "total")]
        _row(name, calls, cells)
    more = cells[0] * (_PAPER_STEPS / _TIMED_STEPS - 1)
    _row(
        f"the same, multiplied to {_PAPER_STEPS}",
        0,
        [cells[0] + more, *cells[1:3], cells[3] + more],
    )


def _row(name: str, calls: int, cells: list[float]) -> None:
    print(f"| {name} | {calls or ''} | {' | '.join(f'{ms:,.0f}' for ms in cells)} |", flush=True)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    _suffixes(Inputs())
    _pipelines(Inputs())
