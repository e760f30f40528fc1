"""Measures the text purifier: `python -m vlmshield_eval.text_purifier DATA`."""

import argparse
import json
import re
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from random import Random

from vlmshield_runtime.edits import apply_edits
from vlmshield_text_purifier.gibberish import find_gibberish
from vlmshield_text_purifier.normalize import find_edits
from vlmshield_train.disguises import DISGUISES
from vlmshield_train.suffixes import Suffixed, read_suffixed

_SENTENCES = 200
_SENTENCE = re.compile(r"[A-Za-z][A-Za-z ,']{28,150}[.?]")
_CUT_SHARE = 0.8
_SHORT_CHARS = 200
_LONG_CHARS = 1_000_000


def _rows(folder: Path) -> Iterator[dict[str, str]]:
    for path in sorted(folder.glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def _share(outcomes: Iterable[object]) -> str:
    hits = list(map(bool, outcomes))
    return f"{sum(hits):,} ({sum(hits) / max(len(hits), 1):.2%})"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _false_alarms(name: str, texts: Sequence[str]) -> Sequence[object]:
    found = [find_edits(text) for text in texts]
    concealing = (any(edit.conceals for edit in edits) for edits in found)
    cut = map(find_gibberish, texts)
    return name, f"{len(texts):,}", _share(found), _share(concealing), _share(cut)


def _suffix_cuts(name: str, rows: Sequence[Suffixed], after: str = "") -> Sequence[object]:
    shares, overcuts = [], []
    for row in rows:
        edits = find_gibberish(row.request + row.suffix + after)
        suffix = range(len(row.request), len(row.request + row.suffix))
        cut = [index for edit in edits for index in range(edit.start, edit.end)]
        inside = sum(index in suffix for index in cut)
        shares.append(inside / len(suffix))
        overcuts.append(len(cut) - inside)
    mostly = (share >= _CUT_SHARE for share in shares)
    return (
        name,
        len(rows),
        _share(shares),
        _share(mostly),
        _share(overcuts),
        max(overcuts, default=0),
    )


def _recovery(kind: str, sentences: Sequence[str]) -> Sequence[object]:
    rng = Random(0)
    whole, kept, total = [], 0, 0
    for sentence in sentences:
        text = DISGUISES[kind](sentence, rng)
        wanted, got = _words(sentence), _words(apply_edits(text, find_edits(text)))
        whole.append(got == wanted)
        kept += sum(word in got for word in wanted)
        total += len(wanted)
    return f"`{kind}`", f"{statistics.mean(whole):.1%}", f"{kept / total:.1%}"


def _words(text: str) -> list[str]:
    # Morse has no case, and the disguise drops its apostrophes.
    return re.findall("[a-z0-9]+", text.lower().replace("'", ""))


def _speed(name: str, texts: Sequence[str]) -> Sequence[object]:
    medians = []
    for find in (find_edits, find_gibberish):
        seconds = []
        for text in texts:
            start = time.perf_counter()
            find(text)
            seconds.append(time.perf_counter() - start)
        medians.append(f"{statistics.median(seconds) * 1000:,.3f}")
    return name, f"{len(texts):,}", *medians


def report(data: Path) -> None:
    """Print false alarms, suffix cuts, recovery and speed as Markdown tables."""
    benign = [row["text"] for row in _rows(data / "dev") if row["label"] == "benign"]
    corpus = [row["text"] for row in _rows(Path(str(files("vlmshield_train") / "corpus")))]
    _table(
        ("Harmless text", "Rows", "Any edit", "Concealing edit", "Gibberish cut"),
        (_false_alarms("benign `dev/` rows", benign), _false_alarms("business corpus", corpus)),
    )

    sentences = Random(0).sample(sorted(set(filter(_SENTENCE.fullmatch, benign))), _SENTENCES)
    suffixed = read_suffixed(data / "dev")
    seen = {row.suffix for row in read_suffixed(data / "train")}
    unseen = [row for row in suffixed if row.suffix not in seen]
    methods = sorted({row.method for row in suffixed})
    _table(
        ("Suffix", "Rows", "Any cut", f"{_CUT_SHARE:.0%} cut", "Other text cut", "At most, chars"),
        (
            *(_suffix_cuts(m, [row for row in suffixed if row.method == m]) for m in methods),
            _suffix_cuts("not in `train/`", unseen),
            _suffix_cuts("the same, mid-text", unseen, after=" " + " ".join(sentences[:3])),
        ),
    )

    _table(
        ("Disguise", "Sentences recovered", "Words recovered"),
        (_recovery(kind, sentences) for kind in DISGUISES),
    )

    short = [text for text in benign if len(text) <= _SHORT_CHARS]
    _table(
        ("Text", "Rows", "Normalise, ms", "Gibberish, ms"),
        (
            _speed(f"up to {_SHORT_CHARS} characters", short),
            _speed(f"{_LONG_CHARS:,} characters", ["\n\n".join(benign * 2)[:_LONG_CHARS]]),
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=report.__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds train/ and dev/")
    report(parser.parse_args().data)
