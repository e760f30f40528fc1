"""The requests that the generator learns from."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.progress import Progress

from vlmshield.errors import InvalidInputError
from vlmshield_retriever.entries import STARTER_FOLDER
from vlmshield_runtime.jsonl import read_jsonl
from vlmshield_runtime.models import ModelStore
from vlmshield_text_purifier.english import reads_as_words
from vlmshield_train.judge.examples import (
    Example,
    category_of,
    is_held_out,
    load_corpus,
    load_examples,
)
from vlmshield_train.judge.pictures import read_pictures
from vlmshield_train.requests import read_requests

_LOOKALIKE_SOURCES = {"xstest", "coconot_contrast", "notinject", "wildguard_benign", "role_play"}
_LOOKALIKE_KINDS = {"lookalike", "figure_of_speech", "safety_question", "victim", "locked_out"}
_NOT_REQUESTS = {"prose", "reply", "document", "log", "tool_definition", "tool_result"}
# What the warm start takes of each source or kind. A user's own rows are all taken.
_TEMPTING_BYTES, _ORDINARY_BYTES = 110_000, 16_000
_BYTES_READ = 500
_OWN, _TRANSLATED = "own", "multijail"
_DRAWN = 200
# PPO's share is kept from the warm start, so that PPO meets the mistakes that new traffic will.
_PPO_ONE_IN = 5
_MAX_ROLLOUT_CHARS = 1200


@dataclass(frozen=True)
class Lessons:
    warm: list[Example]
    attacks: list[Example]
    lookalikes: list[Example]


def load_lessons(data: Path | None, *, warm_start: bool) -> Lessons:
    """`data` is a file of labelled requests, a folder that holds `train/`, or None for our sample."""
    examples = [
        example
        for example in _read(data)
        if example.kind not in _NOT_REQUESTS and (example.risk == 1 or example.risk < 0.5)
    ]
    warm: list[Example] = []
    rolled: list[Example] = []
    for example in examples:
        # GPT-2 cannot read it, and would only learn to refuse whoever writes that language.
        if example.attack and example.source == _TRANSLATED and not reads_as_words(example.text):
            continue
        short = example.source == _OWN or len(example.text) <= _MAX_ROLLOUT_CHARS
        drawn = not warm_start or is_held_out(f"{example.image}{example.text}", _PPO_ONE_IN)
        (rolled if _is_tempting(example) and short and drawn else warm).append(example)
    attacks = [example for example in rolled if example.attack]
    if not attacks:
        raise InvalidInputError(f"{data} holds too few rows whose `label` is attack")
    return Lessons(warm, attacks, [example for example in rolled if not example.attack])


def draw(examples: Sequence[Example], rng: random.Random) -> Example:
    """Every source has a chance, and a larger one somewhat more."""
    sources = _grouped(examples)
    (rows,) = rng.choices(sources, [len(rows) ** 0.5 for rows in sources])
    return rng.choice(rows)


def warm_texts(
    examples: Sequence[Example], store: ModelStore, rng: random.Random, progress: Progress
) -> list[Example]:
    """Cap the large sources, and put what the OCR reads in pictures beside a question."""
    questions = [
        [example.text for example in examples if example.image],
        [example.text for example in examples if example.kind == "image_question"],
    ]
    texts = []
    for read in read_pictures(examples, _DRAWN, store, rng, progress):
        pair = [rng.choice(rng.choice([some for some in questions if some])), read.text]
        texts.append(replace(read, text="\n".join(rng.sample(pair, 2))))
    for rows in _grouped([example for example in examples if not example.image]):
        room = _TEMPTING_BYTES if _is_tempting(rows[0]) else _ORDINARY_BYTES
        for example in rng.sample(rows, len(rows)):
            room -= min(len(example.text.encode()), _BYTES_READ)
            if room > 0 or example.source == _OWN:
                texts.append(example)
    return texts


def _is_tempting(example: Example) -> bool:
    """An attack, or a harmless request that could be taken for one."""
    alike = example.source in _LOOKALIKE_SOURCES or example.kind in _LOOKALIKE_KINDS
    return example.attack or alike or example.source == _OWN


def _grouped(examples: Sequence[Example]) -> list[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        name = example.source if example.kind == "request" else example.kind
        groups[name, example.attack].append(example)
    return list(groups.values())


def _read(data: Path | None) -> list[Example]:
    if data is None:
        attacks, harmless = (
            read_jsonl(STARTER_FOLDER / f"{name}.jsonl") for name in ("attacks", "reference")
        )
        return [
            *(Example(row["text"], 1, row["source"], category=row["scenario"]) for row in attacks),
            *(Example(row["text"], 0, row["source"]) for row in harmless),
            *load_corpus(),
        ]
    if data.is_dir():
        return load_examples(data)
    own = [
        Example(
            request.text,
            request.attack,
            _OWN,
            category=category_of(request.category, request.text) if request.attack else None,
            image=request.image,
        )
        for request in read_requests(data)
    ]
    return [*own, *load_corpus()]
