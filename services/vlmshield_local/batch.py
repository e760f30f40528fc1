"""Greedy decoding of many prompts at once, which reads the weights once a step for them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

# Fewer tokens a pass leave the cores waiting for the weights.
_PASS_TOKENS = 192


@dataclass(frozen=True)
class Row:
    prompt: list[int]
    max_new_tokens: int
    take: Callable[[int], bool]
    """Receives each new token, and says whether it wants another."""


def can_batch(config: Any) -> bool:
    """Sliding windows and recurrent layers keep their past in other shapes."""
    layers = DynamicCache(config=config).layers
    return config._attn_implementation == "sdpa" and all(
        type(layer) is DynamicLayer for layer in layers
    )


@torch.inference_mode()
def decode_together(model: Any, rows: Sequence[Row]) -> None:
    # In this order, prompts that begin alike are neighbours.
    rows = sorted(rows, key=lambda row: row.prompt)
    width = max(len(row.prompt) for row in rows)
    room = width + max(row.max_new_tokens for row in rows)
    layers, tokens = _read_prompts(model, rows, width, room)
    cache = Cache(layers=list(layers))
    for end in range(width + 1, room + 1):
        going = [row.take(token) for row, token in zip(rows, tokens, strict=True)]
        for place in reversed(range(len(rows))):
            if not going[place]:  # The last row moves into its place.
                rows[place], tokens[place] = rows[-1], tokens[-1]
                del rows[-1], tokens[-1]
                for layer in layers:
                    layer.move(len(rows), place)
        if not rows:
            return
        starts = torch.tensor([[width - len(row.prompt)] for row in rows], device=model.device)
        logits = model(
            torch.tensor(tokens, device=model.device)[:, None],
            attention_mask=torch.arange(end, device=model.device) >= starts,
            position_ids=end - 1 - starts,
            cache=cache,
        ).logits
        tokens = logits[:, -1].argmax(-1).tolist()


def _read_prompts(
    model: Any, rows: Sequence[Row], width: int, room: int
) -> tuple[list["_Past"], list[int]]:
    """Read prompts as the branches of a tree, so that padding and shared beginnings cost nothing."""
    tree: Any = DynamicCache(config=model.config)
    layers: list[_Past] = []
    firsts: list[int] = []
    before: list[int] = []
    while len(firsts) < len(rows):
        known, path = len(before), list(range(len(before)))
        tokens: list[int] = []
        paths, shares = [], []
        for row in rows[len(firsts) :]:
            shared = sum(takewhile(bool, map(eq, before, row.prompt[:-1])))
            start = known + len(tokens)
            tokens += row.prompt[shared:]
            path, before = [*path[:shared], *range(start, known + len(tokens))], row.prompt
            paths.append(path)
            shares.append(shared)
            if len(tokens) >= _PASS_TOKENS:
                break
        mask = torch.zeros(len(tokens), known + len(tokens), dtype=torch.bool)
        for path, shared in zip(paths, shares, strict=True):
            mask[path[shared] - known : path[-1] + 1 - known, path] = True
        mask = mask.tril(known).to(model.device)
        logits = model(
            torch.tensor([tokens], device=model.device),
            attention_mask=mask[None, None],
            position_ids=mask.sum(1)[None] - 1,
            cache=tree,
            logits_to_keep=torch.tensor([path[-1] - known for path in paths]),
        ).logits
        layers = layers or [_Past(own, len(rows), width, room) for own in tree.layers]
        for layer, own in zip(layers, tree.layers, strict=True):
            for place, path in enumerate(paths, len(firsts)):
                keys, values = own.keys[:, :, path], own.values[:, :, path]
                layer.fill(place, keys, values)
            own.keys, own.values = keys, values  # The next pass goes on from the last branch.
        firsts += logits[0].argmax(-1).tolist()
    return layers, firsts


class _Past(DynamicLayer):
    """One layer's keys and values for all rows, with room to grow, so that no step copies them."""

    def __init__(self, like: Any, rows: int, width: int, room: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._length = width
        self._both = [
            half.new_zeros(rows, half.shape[1], room, half.shape[3])
            for half in (like.keys, like.values)
        ]

    def fill(self, place: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        for half, given in zip(self._both, (keys, values), strict=True):
            half[place, :, self._length - given.shape[2] : self._length] = given[0]

    def move(self, source: int, place: int) -> None:
        for half in self._both:
            half[place] = half[source]

    def get_seq_length(self) -> int:
        return self._length

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, self._length = len(key_states), self._length + 1
        keys, values = (half[:rows, :, : self._length] for half in self._both)
        keys[:, :, -1:], values[:, :, -1:] = key_states, value_states
        return keys, values
