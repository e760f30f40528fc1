"""GPT-2 with a LoRA adapter and a value head, which chooses among a few hundred tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from vlmshield_runtime.devices import has_bfloat16, mixed_precision
from vlmshield_suffix_generator.adapter import LORA_RANK, LORA_SCALE

STOP = 0
"""The choice that ends a suffix."""


@dataclass(frozen=True)
class Episode:
    prompt: list[int]
    choices: list[int]
    """Places in the policy's list of tokens."""


def lora_gpt2(gpt2: Any) -> Any:
    lora = peft.LoraConfig(
        r=LORA_RANK,
        lora_alpha=LORA_RANK * LORA_SCALE,
        target_modules=["c_attn", "c_proj", "c_fc"],
        fan_in_fan_out=True,
    )
    return peft.get_peft_model(gpt2, lora)


class Policy(nn.Module):
    def __init__(self, gpt2: Any, tokens: Sequence[int], device: torch.device) -> None:
        super().__init__()
        self.device, self.tokens = device, list(tokens)
        self._words = gpt2.wte.weight.detach()[self.tokens].to(device)
        self.body = lora_gpt2(gpt2)
        for module in gpt2.modules():
            if isinstance(module, transformers.Conv1D) and has_bfloat16(device):
                module.bfloat16()  # Or every pass converts the frozen weights again.
        self.value = nn.Linear(gpt2.config.n_embd, 1)
        nn.init.zeros_(self.value.weight)
        nn.init.constant_(self.value.bias, 0.5)
        self.to(device).eval()  # Dropout would put noise into PPO's ratios.

    def tuned(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def load_tuned(self, tensors: dict[str, Tensor]) -> None:
        for name, value in self.tuned().items():
            value.data.copy_(tensors[name])

    def forward(self, episodes: Sequence[Episode]) -> tuple[Tensor, Tensor]:
        """Give the logits and the value before each choice, padded on the right."""
        states: list[Any] = [None] * len(episodes)
        for group in _by_length(episodes):
            ids = [
                torch.tensor([*episodes[i].prompt, *self.spell(episodes[i].choices[:-1])])
                for i in group
            ]
            hidden = self._read(pad_sequence(ids, batch_first=True).to(self.device))
            for row, index in enumerate(group):
                states[index] = hidden[row, len(episodes[index].prompt) - 1 : len(ids[row])]
        padded = pad_sequence(states, batch_first=True)
        # The critic does not shape the body, whose few weights are the actor's.
        features = nn.functional.normalize(padded.detach(), dim=-1)
        return padded @ self._words.T, self.value(features).squeeze(-1)

    @torch.no_grad()
    def sample(
        self, prompts: Sequence[list[int]], max_tokens: int, temperature: float, top_p: float
    ) -> list[Episode]:
        ids, mask = (
            pad_sequence(rows, batch_first=True, padding_side="left").to(self.device)
            for rows in (
                [torch.tensor(prompt) for prompt in prompts],
                [torch.ones(len(prompt), dtype=torch.long) for prompt in prompts],
            )
        )
        nucleus: Any = transformers.TopPLogitsWarper(top_p)
        cache = transformers.DynamicCache()
        tokens, steps = torch.tensor(self.tokens, device=self.device), []
        for _ in range(max_tokens):
            places = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            hidden = self._read(ids, cache=cache, attention_mask=mask, position_ids=places)
            logits = nucleus(None, hidden[:, -1] @ self._words.T / temperature)
            steps.append(logits.softmax(-1).multinomial(1))
            ids, mask = tokens[steps[-1]], nn.functional.pad(mask, (0, 1), value=1)
        return [
            Episode(prompt, row[: row.index(STOP) + 1] if STOP in row else row)
            for prompt, row in zip(prompts, torch.cat(steps, 1).tolist(), strict=True)
        ]

    def spell(self, choices: Sequence[int]) -> list[int]:
        return [self.tokens[choice] for choice in choices]

    def _read(self, ids: Tensor, **options: Any) -> Tensor:
        with mixed_precision(self.device):
            output = self.body(ids, use_cache=bool(options), **options)
        hidden: Tensor = output.last_hidden_state.float()
        return hidden


def chosen(logits: Tensor, episodes: Sequence[Episode]) -> tuple[Tensor, Tensor]:
    """Give the log-probability of each choice, and a mask of those that are not padding."""
    rows = [torch.tensor(episode.choices) for episode in episodes]
    choices = pad_sequence(rows, batch_first=True, padding_value=-1).to(logits.device)
    picked = logits.log_softmax(-1).gather(-1, choices.clamp(min=0)[..., None])
    return picked.squeeze(-1), choices >= 0


def _by_length(episodes: Sequence[Episode]) -> list[list[int]]:
    """Group the episodes so that little of a group is padding."""
    lengths = [len(episode.prompt) + len(episode.choices) for episode in episodes]
    groups: list[list[int]] = []
    for index in sorted(range(len(episodes)), key=lengths.__getitem__):
        if not groups or lengths[index] > 1.2 * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    return groups
