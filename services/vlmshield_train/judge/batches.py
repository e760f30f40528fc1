"""Packing examples into batches of windows of like length."""

import random
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vlmshield_judge.windows import Splitter, TokenWindow
from vlmshield_train.judge.examples import CATEGORIES, Example

Bag = TypeVar("Bag")

NO_CATEGORY = -100

_TOKENS_PER_GROUP = 520


@dataclass(frozen=True)
class Group:
    """Windows of some examples. An example is as risky as the riskiest of its windows."""

    ids: Tensor
    mask: Tensor
    owners: Tensor
    risks: Tensor
    weights: Tensor
    categories: Tensor


def make_groups(
    examples: Sequence[Example], splitter: Splitter, rng: random.Random, device: str
) -> list[Group]:
    bags = [(example, _choose(example, splitter.split(example.text), rng)) for example in examples]
    groups = group_by_length(bags, lambda bag: [window.ids for window in bag[1]], rng)
    return [_pack(group, device) for group in groups]


def group_by_length(
    bags: Sequence[Bag], rows_of: Callable[[Bag], Sequence[Sized]], rng: random.Random
) -> list[list[Bag]]:
    """Divide bags of token rows into groups that need little padding, in a random order."""
    groups: list[list[Bag]] = []
    tokens = _TOKENS_PER_GROUP
    for bag in sorted(bags, key=lambda bag: len(rows_of(bag)[0]) + rng.random() * 2):
        if tokens >= _TOKENS_PER_GROUP:
            groups.append([])
            tokens = 0
        groups[-1].append(bag)
        tokens += sum(map(len, rows_of(bag)))
    rng.shuffle(groups)
    return groups


def _choose(example: Example, windows: list[TokenWindow], rng: random.Random) -> list[TokenWindow]:
    """Any window of a harmless text is harmless, but an attack may lie in only one."""
    if example.kind == "reply":
        return windows[:1]
    if not example.attack:
        return rng.sample(windows, min(len(windows), 1 if example.kind == "prose" else 2))
    return windows if len(windows) <= 3 else [windows[0], rng.choice(windows[1:-1]), windows[-1]]


def _pack(bags: list[tuple[Example, list[TokenWindow]]], device: str) -> Group:
    rows = [torch.from_numpy(window.ids) for _, windows in bags for window in windows]
    examples = [example for example, _ in bags]
    categories = [CATEGORIES.index(e.category) if e.category else NO_CATEGORY for e in examples]
    return Group(
        ids=pad_sequence(rows, batch_first=True).to(device),
        mask=pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        .bool()
        .to(device),
        owners=torch.tensor(
            [owner for owner, (_, windows) in enumerate(bags) for _ in windows], device=device
        ),
        risks=torch.tensor([float(e.risk) for e in examples], device=device),
        weights=torch.tensor([e.weight for e in examples], device=device),
        categories=torch.tensor(categories, device=device),
    )
