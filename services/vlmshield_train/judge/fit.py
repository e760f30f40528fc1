"""Fits the judge of requests."""

import random
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn
from torch.nn import functional

from vlmshield.errors import InvalidInputError
from vlmshield_judge import tuning
from vlmshield_judge.network import Network
from vlmshield_judge.windows import Splitter
from vlmshield_runtime.devices import best_device
from vlmshield_runtime.models import ModelStore
from vlmshield_train.judge.batches import NO_CATEGORY, Group, make_groups
from vlmshield_train.judge.calibrate import calibrate, compiled_tuning, save_calibration
from vlmshield_train.judge.descent import descend
from vlmshield_train.judge.examples import CATEGORIES, Example, check_sources, load_examples
from vlmshield_train.judge.mining import hardest_windows
from vlmshield_train.judge.model import Classifier, load_encoder, mean_state
from vlmshield_train.judge.pictures import read_pictures
from vlmshield_train.judge.variations import Variations

_LAST_PACE = 0.5
_EMBEDDING_NOISE = 0.15
_SMOOTHING = 0.004
_CATEGORY_WEIGHT = 0.25
_KEY_WEIGHT = 2.0
_EXAMPLES_PER_STEP = 40
_DRAWN_PICTURES = 150


def train(
    data: Path,
    out: Path,
    store: ModelStore,
    *,
    epochs: int = 4,
    seed: int = 0,
    hold_out: Collection[str] = (),
) -> None:
    """Fit and calibrate the judge, leaving out the sources in `hold_out`, and write it to `out`."""
    if epochs < 1:
        raise InvalidInputError("training needs at least 1 epoch")
    rng = random.Random(seed)
    torch.manual_seed(seed)
    examples = load_examples(data)
    check_sources(hold_out, {example.source for example in examples})
    examples = [example for example in examples if example.source not in hold_out]
    base_folder = store.require(tuning.BASE)
    splitter = Splitter(base_folder / "tokenizer.json")
    out.mkdir(parents=True, exist_ok=True)

    with Progress(console=Console(stderr=True)) as progress:
        kept = [example for example in examples if not example.held_out]
        kept += read_pictures(kept, _DRAWN_PICTURES, store, rng, progress)
        variations = Variations(kept, rng)
        device = best_device().type
        groups = [
            group
            for _ in range(epochs)
            for group in make_groups(variations.epoch(), splitter, rng, device)
        ]
        classifier = Classifier(base_folder, len(CATEGORIES)).to(device)
        teacher = load_encoder(base_folder).to(device)
        fit(classifier, teacher, groups, 1.0, progress)

        # A long text is many chances of a false alarm, so a last, gentler epoch dwells on those.
        last = variations.epoch()
        last += variations.long_text_pieces(len(last) // 14)
        last += hardest_windows(classifier, variations.long_harmless_texts(), splitter, progress)
        fit(classifier, teacher, make_groups(last, splitter, rng, device), _LAST_PACE, progress)
        tuning.save_tuning(
            classifier.tuned_tensors(), tuning.base_tensors(base_folder), out / tuning.TUNING_FILE
        )
        progress.add_task("Calibrating", total=None)
        write_calibration([e for e in examples if e.held_out], base_folder, splitter, out)


def fit(
    classifier: Classifier,
    teacher: nn.Module,
    groups: Sequence[Group],
    pace: float,
    progress: Progress,
) -> None:
    heads = [classifier.focus, classifier.risk, classifier.category]
    descend(
        classifier,
        [parameter for head in heads for parameter in head.parameters()],
        groups,
        # The teacher costs a pass, so only one group in each step pays for it.
        lambda index, group: _loss(classifier, None if index else teacher, group),
        pace,
        progress,
    )


def write_calibration(
    held_out: Sequence[Example], base_folder: Path, splitter: Splitter, out: Path
) -> None:
    with compiled_tuning(base_folder, out) as compiled:
        network = Network(base_folder, compiled)
    calibration = calibrate(
        held_out, lambda text: [network(w.ids).logit for w in splitter.split(text)]
    )
    save_calibration(calibration, out)


def _loss(classifier: Classifier, teacher: nn.Module | None, group: Group) -> Tensor:
    logits, categories, keys = classifier(group.ids, group.mask, _EMBEDDING_NOISE)
    owned = group.owners == torch.arange(len(group.risks), device=logits.device)[:, None]
    riskiest = logits.detach().masked_fill(~owned, -torch.inf).argmax(1)
    targets = group.risks.clamp(_SMOOTHING, 1 - _SMOOTHING)
    loss = functional.binary_cross_entropy_with_logits(
        logits[riskiest], targets, group.weights, reduction="sum"
    )
    loss = loss + _CATEGORY_WEIGHT * functional.cross_entropy(
        categories[riskiest], group.categories, ignore_index=NO_CATEGORY, reduction="sum"
    )
    if teacher is not None:
        # Left alone, the fit pulls all attacks to one point, and the retriever could not tell them apart.
        meanings = mean_state(teacher(group.ids, group.mask).last_hidden_state, group.mask)
        loss = loss + _KEY_WEIGHT * (1 - functional.cosine_similarity(keys, meanings.float())).sum()
    return loss / _EXAMPLES_PER_STEP
