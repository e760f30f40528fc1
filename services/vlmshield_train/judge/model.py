"""The judge's network in torch. `vlmshield_judge.graph` builds the same one for serving."""

from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import BertModel

# The embeddings and the lowest layer stay as they are, since most of their words are never seen.
_FROZEN_LAYERS = 1


def load_encoder(base_folder: Path) -> nn.Module:
    encoder: nn.Module = BertModel.from_pretrained(
        base_folder,
        add_pooling_layer=False,
        # On a CPU, dropout and the fused attention's backward pass each cost a third of a step.
        attn_implementation="eager",
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    return encoder.requires_grad_(False)


def mean_state(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class Classifier(nn.Module):
    def __init__(self, base_folder: Path, categories: int) -> None:
        super().__init__()
        self.encoder = load_encoder(base_folder)
        layers: Any = self.encoder.get_submodule("encoder.layer")
        layers[_FROZEN_LAYERS:].requires_grad_(True)
        self._words: Any = self.encoder.get_submodule("embeddings.word_embeddings").forward
        width = self.encoder.get_parameter("embeddings.LayerNorm.weight").numel()
        self.focus = nn.Linear(width, 1)
        self.risk = nn.Linear(width, 1)
        self.category = nn.Linear(width, categories)
        self.key = nn.Linear(width, width)
        nn.init.eye_(self.key.weight)
        nn.init.zeros_(self.key.bias)

    def forward(
        self, ids: Tensor, mask: Tensor, noise: float = 0.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each window's risk logit, category logits and key."""
        embeddings = self._words(ids)
        if noise:  # Stands in for dropout, and teaches that neighbouring words mean much the same.
            embeddings = embeddings + noise * embeddings.std(-1, keepdim=True) * torch.randn_like(
                embeddings
            )
        states = self.encoder(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
        with torch.autocast(ids.device.type, enabled=False):
            states = states.float()
            focus = self.focus(states).masked_fill(~mask[..., None], -torch.inf).softmax(1)
            pooled = (focus * states).sum(1)
            return (
                self.risk(pooled)[:, 0],
                self.category(pooled),
                self.key(mean_state(states, mask)),
            )

    def tuned_tensors(self) -> dict[str, NDArray[Any]]:
        return {
            name.removeprefix("encoder."): parameter.detach().cpu().numpy()
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        }
