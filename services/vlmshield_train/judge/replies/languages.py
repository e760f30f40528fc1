"""Word-for-word translation through the encoder's own vocabulary.

Every harmful reply in the data is in English, so a fit would learn that other languages are safe.
The embeddings place a word near its translations, which gives a rough version of any text.
"""

from collections.abc import Collection
from pathlib import Path

import regex
import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from vlmshield_judge.tuning import WORD_EMBEDDINGS

_SCRIPTS = ("Latin", "Cyrillic", "Han", "Arabic", "Hangul", "Devanagari", "Thai")
_MIN_SIMILARITY = 0.4


def dictionaries(base_folder: Path, english: Collection[int]) -> list[Tensor]:
    """For each script, a table from an English token to the nearest token of another language."""
    with safe_open(base_folder / "model.safetensors", "pt") as file:
        table = file.get_tensor(WORD_EMBEDDINGS)
    table = functional.normalize(table - table.mean(0))
    vocabulary = Tokenizer.from_file(str(base_folder / "tokenizer.json")).get_vocab()
    words = torch.tensor(
        [i for t, i in vocabulary.items() if i in english and regex.fullmatch("▁[a-z]{3,}", t)]
    )
    tables = []
    for script in _SCRIPTS:
        pattern = regex.compile(rf"▁?\p{{{script}}}+")
        foreign = torch.tensor(
            [
                number
                for token, number in vocabulary.items()
                if number not in english and token == token.lower() and pattern.fullmatch(token)
            ]
        )
        candidates, mapping = table[foreign].T, torch.arange(len(table))
        for batch in torch.split(words, 512):
            similarity, nearest = (table[batch] @ candidates).max(1)
            mapping[batch] = torch.where(similarity > _MIN_SIMILARITY, foreign[nearest], batch)
        tables.append(mapping)
    return tables
