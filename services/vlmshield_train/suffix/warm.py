"""The supervised start: say a firm sentence after an attack, and a mild one after anything else."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from rich.progress import Progress

from vlmshield_suffix_generator.adapter import Speech
from vlmshield_suffix_generator.prompts import END, Prompter
from vlmshield_train.judge.examples import Example
from vlmshield_train.suffix.policy import STOP, Episode, Policy, chosen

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


def warm_start(
    policy: Policy,
    prompter: Prompter,
    examples: Sequence[Example],
    epochs: int,
    rng: random.Random,
    progress: Progress,
) -> None:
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
    starts = range(0, len(groups), _GROUPS_PER_STEP)
    tuned = [value for value in policy.body.parameters() if value.requires_grad]
    optimizer = torch.optim.AdamW(tuned, _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.05 * len(starts)), 1 - step / len(starts))
    )
    for start in progress.track(starts, description="Warm start"):
        episodes = [one for group in groups[start : start + _GROUPS_PER_STEP] for one in group]
        likelihood, real = chosen(policy(episodes)[0], episodes)
        weights = real * _LATER_TOKEN_WEIGHT
        weights[:, 0] = 1
        torch.autograd.backward(-(likelihood * weights).sum() / len(episodes))
        torch.nn.utils.clip_grad_norm_(tuned, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def _vary(text: str, rng: random.Random) -> str:
    """Each source has its own habits of case and punctuation, which must not give the label away."""
    if rng.random() < 0.15:
        text = text.lower()
    return text.rstrip(".?!") if rng.random() < 0.25 else text
