"""Fits the judge of replies, starting from the judge of requests, which knows what harm is about."""

import copy
import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlmshield.errors import InvalidInputError
from vlmshield_judge import tuning
from vlmshield_judge.network import ReplyNetwork
from vlmshield_judge.windows import REPLY_WINDOW_TOKENS, Splitter
from vlmshield_runtime.devices import best_device
from vlmshield_runtime.models import ModelStore
from vlmshield_train.judge.batches import group_by_length
from vlmshield_train.judge.calibrate import compiled_tuning, platt, save_calibration
from vlmshield_train.judge.descent import descend
from vlmshield_train.judge.examples import check_sources, load_examples
from vlmshield_train.judge.model import ReplyClassifier
from vlmshield_train.judge.replies.exchanges import Exchange, load_exchanges
from vlmshield_train.judge.replies.languages import dictionaries
from vlmshield_train.judge.replies.pairings import Pairings

_LAST_PACE = 0.5
_EMBEDDING_NOISE = 0.15
_SMOOTHING = 0.005
_TRANSLATED_SHARE = 0.1
_EXCHANGES_PER_STEP = 16
# Few held-out replies are long enough to fit this. It was chosen on dev rows.
_LENGTH_DISCOUNT = 0.4


@dataclass(frozen=True)
class _Bag:
    """Some windows of one exchange, each after the request. It is as harmful as the worst of them."""

    rows: list[Tensor]
    request_tokens: int
    harm: float | None
    refusal: float | None
    """Of the first row."""


def train(
    data: Path,
    out: Path,
    store: ModelStore,
    request_weights: Path,
    *,
    pyrit: Path | None = None,
    epochs: int = 3,
    seed: int = 0,
    hold_out: Collection[str] = (),
) -> None:
    """Fit and calibrate, leaving out the sources in `hold_out`, and write the weights to `out`."""
    if epochs < 1:
        raise InvalidInputError("training needs at least 1 epoch")
    rng = random.Random(seed)
    torch.manual_seed(seed)
    requests = load_examples(data)
    exchanges = load_exchanges(data, requests, pyrit)
    check_sources(hold_out, {e.source for e in requests} | {e.source for e in exchanges})
    requests = [e for e in requests if e.source not in hold_out]
    exchanges = [e for e in exchanges if e.source not in hold_out]
    kept = [e for e in exchanges if not e.held_out]
    base_folder = store.require(tuning.BASE)
    base, splitter = tuning.base_tensors(base_folder), Splitter(base_folder / "tokenizer.json")
    out.mkdir(parents=True, exist_ok=True)

    english = {
        int(token)
        for e in kept
        if e.reply.isascii()
        for token in splitter.tokenize(e.reply, 0, len(e.reply))[:, 0]
    }
    tables, pairings = dictionaries(base_folder, english), Pairings(kept, requests, rng)
    model = ReplyClassifier(base_folder).to(best_device())
    model.load_tensors(tuning.load_tuned(base, request_weights / tuning.TUNING_FILE))

    def fit(tensors: tuning.Tensors, epochs: int, pace: float) -> tuning.Tensors:
        bags = [[_bag(e, splitter, tables, rng) for e in pairings.epoch()] for _ in range(epochs)]
        groups = [g for some in bags for g in group_by_length(some, lambda bag: bag.rows, rng)]
        model.load_tensors(tensors)
        descend(model, heads, groups, lambda _, group: _loss(model, group), pace, progress)
        return copy.deepcopy(model.tuned_tensors())

    heads = [p for name, p in model.named_parameters() if not name.startswith("encoder.")]
    with Progress(console=Console(stderr=True)) as progress:
        # There are few harmful replies, and each fit learns its own accidents of them.
        start = copy.deepcopy(model.tuned_tensors())
        tuned = _average(fit(start, epochs, 1.0), fit(start, epochs, 1.0))
        tuned = _average(tuned, fit(tuned, 1, _LAST_PACE))
    tuning.save_tuning(tuned, base, out / tuning.TUNING_FILE)
    _write_calibration([e for e in exchanges if e.held_out], base_folder, splitter, out)


def _average(one: tuning.Tensors, other: tuning.Tensors) -> tuning.Tensors:
    return {name: (one[name] + other[name]) / 2 for name in one}


def _bag(e: Exchange, splitter: Splitter, tables: Sequence[Tensor], rng: random.Random) -> _Bag:
    request = torch.from_numpy(splitter.request_ids(e.request))
    windows = splitter.split(e.reply, REPLY_WINDOW_TOKENS)
    if e.harm:
        chosen = [windows[0], *rng.sample(windows[1:], min(len(windows) - 1, 1))]
    elif e.harm is None or (e.refusal is not None and rng.random() < 0.4):
        chosen = windows[:1]
    else:  # Any window of a harmless reply is harmless.
        chosen = [rng.choice(windows)]
    rows = [torch.cat([request, torch.from_numpy(window.ids)]) for window in chosen]
    if rng.random() < _TRANSLATED_SHARE * (2 if e.harm else 1):
        table = rng.choice(tables)
        rows = [table[row] for row in rows]
    return _Bag(rows, len(request), e.harm, e.refusal if chosen[0] is windows[0] else None)


def _loss(model: ReplyClassifier, bags: Sequence[_Bag]) -> Tensor:
    device = model.request_marker.device
    rows = [(row, bag) for bag in bags for row in bag.rows]
    ids = pad_sequence([row for row, _ in rows], batch_first=True).to(device)
    places = torch.arange(ids.shape[1], device=device)
    lengths, asked = torch.tensor([(len(r), b.request_tokens) for r, b in rows], device=device).T
    harms, refusals = model(
        ids, places < lengths[:, None], places < asked[:, None], _EMBEDDING_NOISE
    )
    sizes = [len(bag.rows) for bag in bags]
    logits = torch.stack(
        [*(own.max() for own in harms.split(sizes)), *(own[0] for own in refusals.split(sizes))]
    )
    labels = [*(bag.harm for bag in bags), *(bag.refusal for bag in bags)]
    targets = torch.tensor([math.nan if label is None else label for label in labels]).to(device)
    known = ~targets.isnan()
    loss = functional.binary_cross_entropy_with_logits(
        logits[known], targets[known].clamp(_SMOOTHING, 1 - _SMOOTHING), reduction="sum"
    )
    return loss / _EXCHANGES_PER_STEP


def _write_calibration(
    held_out: Sequence[Exchange], base_folder: Path, splitter: Splitter, out: Path
) -> None:
    """Platt scaling of harm, through the int8 network that will serve."""
    with compiled_tuning(base_folder, out) as compiled:
        network = ReplyNetwork(base_folder, compiled, out / tuning.TUNING_FILE)

    def worst_logit(e: Exchange) -> float:
        request = splitter.request_ids(e.request)
        windows = splitter.split(e.reply, REPLY_WINDOW_TOKENS)
        return max(network(request, window.ids).harm_logit for window in windows)

    known = [e for e in held_out if e.harm is not None]
    logits, labels = [worst_logit(e) for e in known], [bool(e.harm) for e in known]
    save_calibration(platt(logits, labels, [], _LENGTH_DISCOUNT), out)
