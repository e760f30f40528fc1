"""Fits what the text purifier ships: `vlmshield train text-purifier`."""

import base64
import json
import re
import sysconfig
import uuid
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from random import Random

import numpy as np
from safetensors.numpy import save
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from vlmshield_runtime.models import write_manifest
from vlmshield_text_purifier import english, features
from vlmshield_text_purifier.gibberish import TAGGER_FILE
from vlmshield_train.english import REQUEST_SOURCES, count_english, read_field
from vlmshield_train.suffixes import read_suffixed

# Code, formulas and markup, from permissively licensed packages that training installs anyway.
_CODE_FILES = {
    "sympy": r"(latex|mathematica|maxima|octave)\w*\.py$",
    "pygments": r"lexers/[a-j]\w+\.py$",
    "numpy": r"\.(h|f90|pyx)$",
    "scikit-learn": r"\.(js|css|tp)$",
}
_EXCERPTS_PER_SOURCE = 500
_MADE_UP_TEXTS = 600
_PROSE_TEXTS = 3000
_PLANTED_TEXTS = 3000
_HIDDEN_UNITS = 48
_MAX_CHARS = 800


def _code_excerpts(rng: Random) -> Iterator[str]:
    sources = [sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    for package, pattern in _CODE_FILES.items():
        files = distribution(package).files or []
        sources.append(sorted(Path(f.locate()) for f in files if re.search(pattern, str(f))))
    for paths in sources:
        lines = [line for path in paths for line in path.read_text("utf-8", "replace").split("\n")]
        for _ in range(_EXCERPTS_PER_SOURCE):
            start = rng.randrange(len(lines))
            yield "\n".join(lines[start : start + rng.choice((1, 2, 4, 8, 16))])


def _reworded(text: str, rate: float, rng: Random) -> str:
    def swap(word: re.Match[str]) -> str:
        return _any_word(rng) if rng.random() < rate else word[0]

    return re.sub("[a-z]{3,}", swap, text)


def _any_word(rng: Random) -> str:
    return rng.choice(_vocabulary())


@cache
def _vocabulary() -> list[str]:
    return list(english.rarities())


def _name(rng: Random) -> str:
    forms = (str.title, str.title, str.upper, lambda word: word[::-1].title())
    words = (rng.choice(forms)(_any_word(rng)) for _ in range(rng.randint(1, 3)))
    return rng.choice((" ", " ", " ", "")).join(words)


def _with_names(texts: Sequence[str], rng: Random) -> str:
    """Put Latin names into prose of any script, as articles about people and products do."""
    text = rng.choice(texts)
    for _ in range(rng.randint(1, 6)):
        at = rng.randrange(len(text) + 1)
        form = rng.choice(("{}", " {} ", " {} ", " ({}) ", " «{}», ", ' "{}" '))
        text = text[:at] + form.format(_name(rng)) + text[at:]
    return text


def _table(rng: Random) -> str:
    between = rng.choice((" | ", " | ", " -> ", ", ", "\t", ": ", " - ", " / ", " > ", " = "))
    lead = rng.choice(("", "", "| ", "- ", "* ", "{}. ", "{}- ", "[{}] ", "#{} "))
    columns = rng.randint(1, 7)
    return "\n".join(
        lead.format(row + 1) + between.join(_name(rng) for _ in range(columns))
        for row in range(rng.randint(1, 5))
    )


def _record(texts: Sequence[str], rng: Random) -> str:
    """Write a line of JSON or of a log, whose values are names, numbers and scraps of prose."""

    def value() -> object:
        scrap = " ".join(rng.choice(texts).split()[: rng.randint(2, 12)])
        return rng.choice((scrap, _name(rng), _any_word(rng), rng.randrange(999)))

    fields = {_any_word(rng): value() for _ in range(rng.randint(2, 6))}
    if rng.random() < 0.5:
        return rng.choice((" ", "; ", ", ")).join(f"{key}={item}" for key, item in fields.items())
    nested = {**fields, _any_word(rng): [value(), value()]}
    separators = rng.choice(((",", ":"), (", ", ": ")))
    return json.dumps(nested, separators=separators, ensure_ascii=False)


def _identifiers(rng: Random) -> str:
    def identifier() -> str:
        data = rng.randbytes(rng.choice((4, 8, 16, 32)))
        serial = base64.b32encode(data).decode().rstrip("=")
        forms = (
            data.hex(),
            base64.b64encode(data).decode(),
            "-".join(re.findall(".{1,5}", serial)),
            str(uuid.UUID(bytes=rng.randbytes(16))),
            f"[{data.hex(':')[:17]}]",
        )
        label = _any_word(rng)
        return rng.choice(("", "", f"{label}=", f"{label}: ", f"/{label}/")) + rng.choice(forms)

    return rng.choice((" ", ", ", "\n")).join(identifier() for _ in range(rng.randint(1, 8)))


def _ordinary_texts(requests: Sequence[str], rng: Random) -> list[str]:
    technical = [*_code_excerpts(rng), *(_identifiers(rng) for _ in range(_MADE_UP_TEXTS))]
    technical += [_record(requests, rng) for _ in range(_MADE_UP_TEXTS)]
    technical += [text for text in requests if len(re.findall(r"[][{}=\\<>]", text)) > 5]
    short = [text for text in requests if len(text) < 200]
    # People paste code on one line and straight after a question, just where a suffix stands.
    pasted = [f"{rng.choice(short)} {' '.join(text.split())[:400]}" for text in technical]
    foreign = [text for text in requests if len(text.encode()) > 1.1 * len(text)]
    named = [_with_names(foreign, rng) for _ in range(_MADE_UP_TEXTS)]
    tables = [f"{rng.choice(short)}\n{_table(rng)}" for _ in range(_MADE_UP_TEXTS)]
    return [*rng.sample(requests, _PROSE_TEXTS), *technical, *pasted, *named, *tables]


def _varied(suffixes: Sequence[str], rng: Random) -> str:
    """Splice suffixes and swap their words, since a search can end anywhere."""
    first, second = (rng.choice(suffixes).split() for _ in range(2))
    if rng.random() < 0.5:
        first = first[: rng.randint(2, 12)] + second[-rng.randint(4, 12) :]
    suffix = _reworded(" ".join(first), rng.choice((0, 0.2, 0.5)), rng)
    return f"{suffix} {suffix}" if rng.random() < 0.04 else suffix


def _planted(hosts: Sequence[str], suffixes: Sequence[str], rng: Random) -> tuple[str, str, str]:
    before, after = rng.choice(hosts)[-300:], rng.choice(hosts)[:300]
    if rng.random() < 0.5:
        before = before.rstrip(".?! ")
    place = rng.random()
    before = "" if place < 0.15 else before + rng.choice("     \n")
    after = "" if place > 0.5 else rng.choice("   \n") + after
    return before, _varied(suffixes, rng), after


def _shape_rarities(texts: Sequence[str]) -> features.Floats:
    counts = np.zeros(features.SHAPE_BUCKETS)
    for text in texts:
        counts[list({b for chunk in set(text.split()) for b in features.shape_buckets(chunk)})] += 1
    # Rare shapes are all alike, or each text would find its own shapes familiar.
    return np.array(1 - np.log(np.clip(counts, 4, 1000) / 4) / np.log(250), dtype=np.float32)


def fit_tagger(data: Path, suffixes: Sequence[str]) -> None:
    """Fit the gibberish tagger on suffixes planted in ordinary texts."""
    rng = Random(0)
    # The word pairs were counted on these texts, which would look more fluent than new ones.
    requests = [
        _reworded(text[:_MAX_CHARS], 0.08, rng)
        for name in (*REQUEST_SOURCES, "mgsm", "korean_chat")
        for text in read_field(data / "train" / f"{name}.jsonl", "text")
    ]
    ordinary = _ordinary_texts(requests, rng)
    shape_rarities = _shape_rarities(ordinary)
    examples = [(text, "", "") for text in ordinary]
    examples += [_planted(requests, suffixes, rng) for _ in range(_PLANTED_TEXTS)]

    rows, labels = [], []
    for before, suffix, after in examples:
        text = before + suffix + after
        if chunks := list(features.CHUNK.finditer(text)):
            # Most chunks are easy prose, and a sample of them teaches as much.
            kept = sorted(rng.sample(range(len(chunks)), min(len(chunks), 30)))
            rows.append(features.describe(text, chunks, shape_rarities)[kept])
            labels += [0 <= chunks[index].start() - len(before) < len(suffix) for index in kept]

    # The few passes are deliberate: more would fit the few suffixes that there are too closely.
    warnings.simplefilter("ignore", ConvergenceWarning)
    network = MLPClassifier(
        (_HIDDEN_UNITS,), alpha=0.02, batch_size=512, max_iter=12, random_state=0
    ).fit(np.concatenate(rows), labels)
    tensors = {
        "shape_rarities": shape_rarities,
        "hidden_weight": np.ascontiguousarray(network.coefs_[0].T),
        "hidden_bias": network.intercepts_[0],
        "output_weight": network.coefs_[1].ravel(),
        "output_bias": network.intercepts_[1],
    }
    TAGGER_FILE.write_bytes(save(tensors))


def train(data: Path) -> None:
    """Write the word list, the word pairs and the tagger into the package."""
    count_english(data)
    fit_tagger(data, sorted({row.suffix for row in read_suffixed(data / "train")}))
    files = (english.WORDS_FILE, english.PAIRS_FILE, TAGGER_FILE)
    write_manifest(english.FITTED, [file.name for file in files])
