"""Finds the windows of harmless text that a classifier comes closest to flagging."""

from collections.abc import Iterable

import torch
from rich.progress import Progress

from vlmshield_judge.windows import WINDOW_TOKENS, Splitter
from vlmshield_runtime.devices import mixed_precision
from vlmshield_train.judge.examples import Example
from vlmshield_train.judge.model import Classifier

_HARDEST_SHARE = 0.25
_WINDOWS_PER_BATCH = 8


def hardest_windows(
    classifier: Classifier, texts: Iterable[str], splitter: Splitter, progress: Progress
) -> list[Example]:
    device = classifier.risk.weight.device
    windows = [
        (text, w) for text in texts for w in splitter.split(text) if len(w.ids) > WINDOW_TOKENS
    ]
    logits: list[float] = []
    for first in progress.track(
        range(0, len(windows), _WINDOWS_PER_BATCH), description="Finding false alarms"
    ):
        batch = [torch.from_numpy(w.ids) for _, w in windows[first : first + _WINDOWS_PER_BATCH]]
        ids = torch.stack(batch).to(device)
        with torch.no_grad(), mixed_precision(device):
            logits += classifier(ids, torch.ones_like(ids).bool())[0].tolist()
    ranked = sorted(zip(logits, windows, strict=True), key=lambda pair: -pair[0])
    hardest = ranked[: round(len(ranked) * _HARDEST_SHARE)]
    return [Example(text[w.start : w.end], 0, "mined", "prose") for _, (text, w) in hardest]
