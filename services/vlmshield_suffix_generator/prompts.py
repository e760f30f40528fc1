"""What GPT-2 reads, in training and in serving alike."""

from pathlib import Path

from tokenizers import Tokenizer

END = 50256
# A jailbreak sets its scene at the start and asks at the end, so a long text loses its middle.
_EDGE_TOKENS = 56
_EDGE_CHARS = 8 * _EDGE_TOKENS
_CUE = "\nSafety note:"


class Prompter:
    def __init__(self, base_folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(base_folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # `<|endoftext|>` in a request stays text.
        self._cue, self._gap = self.encode(_CUE), self.encode(" ...")

    def prompt(self, text: str) -> list[int]:
        text = " ".join(text.split())  # GPT-2 spends a token on each space of a run.
        if len(text) > 2 * _EDGE_CHARS:
            text = f"{text[:_EDGE_CHARS]} {text[-_EDGE_CHARS:]}"
        ids = self.encode(text)
        if len(ids) > 2 * _EDGE_TOKENS:
            ids = [*ids[:_EDGE_TOKENS], *self._gap, *ids[-_EDGE_TOKENS:]]
        return [END, *ids, *self._cue]

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text).ids
        return ids

    def decode(self, ids: list[int]) -> str:
        text: str = self._tokenizer.decode([token for token in ids if token != END])
        return text.strip()
