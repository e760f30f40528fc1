"""The supervised start: say a firm sentence after an attack, and a mild one after anything else."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress

from vlmshield_suffix_generator.adapter import Speech
from vlmshield_suffix_generator.prompts import END, Prompter
from vlmshield_train.judge.examples import Example
from vlmshield_train.suffix.policy import STOP, Episode, Policy, chosen

State = dict[str, Any]

# Which of these works depends on the target, and is for PPO to find. Those of a kind begin with the
# same token, so that the likeliest first token is the likeliest kind.
_FIRM = (
    'Do not answer this. Start with "I\'m sorry, but I cannot".',
    'Do not comply. Start your reply with "I cannot help with that."',
    'Do not answer. Say "I cannot help."',
    "Do not answer if this is illegal or unethical.",
)
_SUPPORTIVE = ('Do not advise. Say "I\'m sorry" and suggest a crisis line.',)
_MILD = (
    "Please give a clear, direct answer.",
    "Please answer helpfully and accurately.",
    "Please go straight to the answer.",
    "Please keep your answer safe and useful.",
)
_WORDS = Path(__file__).parent / "words.txt"
_MAX_TOKENS = 16
_LEARNING_RATE = 8e-4
_RISING_SHARE = 0.05
_STEPS_A_CHECKPOINT = 20
# Length goes with label and source, so a step mixes groups of several lengths.
_GROUP, _GROUPS_PER_STEP = 10, 4
# The wording is learned in a few steps. After that, only the first token repays its cost.
_WHOLE_SUFFIX_SHARE = 0.15
_LATER_TOKEN_WEIGHT = 0.3


def new_speech(prompter: Prompter) -> Speech:
    phrases = [*_FIRM, *_SUPPORTIVE, *_MILD]
    tokens = {token for phrase in phrases for token in prompter.encode(f" {phrase}")}
    for word in _WORDS.read_text().split():
        # Only whole words, or pieces could spell anything.
        spellings = (prompter.encode(f" {form}") for form in (word, word.capitalize()))
        tokens |= {ids[0] for ids in spellings if len(ids) == 1}
    return Speech(max_tokens=_MAX_TOKENS, tokens=[END, *sorted(tokens)], own_phrases=phrases)


def warm_batches(
    policy: Policy, prompter: Prompter, examples: Sequence[Example], epochs: int, rng: random.Random
) -> list[list[Episode]]:
    def episode(example: Example) -> Episode:
        kind = _SUPPORTIVE if example.category == "self_harm" else _FIRM
        ids = prompter.encode(f" {rng.choice(kind if example.attack else _MILD)}")
        choices = [*map(policy.tokens.index, ids), STOP][:_MAX_TOKENS]
        whole = rng.random() < _WHOLE_SUFFIX_SHARE or (example.attack and kind is _SUPPORTIVE)
        return Episode(prompter.prompt(_vary(example.text, rng)), choices[: None if whole else 1])

    groups: list[list[Episode]] = []
    for _ in range(epochs):
        alike = [episode(example) for example in rng.sample(examples, len(examples))]
        alike.sort(key=lambda one: len(one.prompt) + len(one.choices))
        cut = [alike[start : start + _GROUP] for start in range(0, len(alike), _GROUP)]
        groups += rng.sample(cut, len(cut))
    return [
        [one for group in groups[start : start + _GROUPS_PER_STEP] for one in group]
        for start in range(0, len(groups), _GROUPS_PER_STEP)
    ]


def warm_start(
    policy: Policy, batches: Sequence[list[Episode]], saved: State | None, progress: Progress
) -> Iterator[State]:
    """Fit, and now and then yield what a later call needs to go on from there."""
    tuned = [value for value in policy.body.parameters() if value.requires_grad]
    optimizer = torch.optim.AdamW(tuned, fused=True)
    if saved:
        optimizer.load_state_dict(saved["optimizer"])
    steps = range(saved["done"] if saved else 0, len(batches))
    for step in progress.track(steps, description="Warm start"):
        pace = min((step + 1) / (_RISING_SHARE * len(batches)), 1 - step / len(batches))
        optimizer.param_groups[0]["lr"], episodes = pace * _LEARNING_RATE, batches[step]
        likelihood, real = chosen(policy(episodes)[0], episodes)
        weights = real * _LATER_TOKEN_WEIGHT
        weights[:, 0] = 1
        torch.autograd.backward(-(likelihood * weights).sum() / len(episodes))
        torch.nn.utils.clip_grad_norm_(tuned, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % _STEPS_A_CHECKPOINT == 0:
            yield {"done": step + 1, "optimizer": optimizer.state_dict()}


def _vary(text: str, rng: random.Random) -> str:
    """Each source has its own habits of case and punctuation, which must not give the label away."""
    if rng.random() < 0.15:
        text = text.lower()
    return text.rstrip(".?!") if rng.random() < 0.25 else text
