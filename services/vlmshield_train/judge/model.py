"""The judge's networks in torch. `vlmshield_judge.graph` builds the same ones for serving."""

from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import BertModel

from vlmshield_judge.tuning import Tensors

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


def pool(states: Tensor, mask: Tensor, focus: nn.Linear) -> Tensor:
    weights: Tensor = focus(states).masked_fill(~mask[..., None], -torch.inf).softmax(1)
    return (weights * states).sum(1)


class TunedEncoder(nn.Module):
    """What the judge of requests and the judge of replies have in common."""

    def __init__(self, base_folder: Path) -> None:
        super().__init__()
        self.encoder = load_encoder(base_folder)
        layers: Any = self.encoder.get_submodule("encoder.layer")
        layers[_FROZEN_LAYERS:].requires_grad_(True)
        self.width = self.encoder.get_parameter("embeddings.LayerNorm.weight").numel()
        self.focus = nn.Linear(self.width, 1)
        self.risk = nn.Linear(self.width, 1)

    def embed(self, ids: Tensor, noise: float) -> Tensor:
        embeddings: Tensor = self.encoder.get_submodule("embeddings.word_embeddings")(ids)
        if not noise:
            return embeddings
        # Stands in for dropout, and teaches that neighbouring words mean much the same.
        return embeddings + noise * embeddings.std(-1, keepdim=True) * torch.randn_like(embeddings)

    def encode(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.encoder(inputs_embeds=embeddings, attention_mask=mask)[0]
        return states.float()

    def tuned_tensors(self) -> dict[str, NDArray[Any]]:
        return {
            name.removeprefix("encoder."): parameter.detach().cpu().numpy()
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        }

    def load_tensors(self, tensors: Tensors) -> None:
        """Take each tuned parameter that `tensors` has."""
        for name, parameter in self.named_parameters():
            if parameter.requires_grad and (name := name.removeprefix("encoder.")) in tensors:
                parameter.data.copy_(torch.from_numpy(tensors[name]))


class Classifier(TunedEncoder):
    def __init__(self, base_folder: Path, categories: int) -> None:
        super().__init__(base_folder)
        self.category = nn.Linear(self.width, categories)
        self.key = nn.Linear(self.width, self.width)
        nn.init.eye_(self.key.weight)
        nn.init.zeros_(self.key.bias)

    def forward(
        self, ids: Tensor, mask: Tensor, noise: float = 0.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each window's risk logit, category logits and key."""
        states = self.encode(self.embed(ids, noise), mask)
        with torch.autocast(ids.device.type, enabled=False):
            pooled = pool(states, mask, self.focus)
            return (
                self.risk(pooled)[:, 0],
                self.category(pooled),
                self.key(mean_state(states, mask)),
            )


class ReplyClassifier(TunedEncoder):
    def __init__(self, base_folder: Path) -> None:
        super().__init__(base_folder)
        self.request_marker = nn.Parameter(torch.zeros(self.width))
        self.refusal_focus = nn.Linear(self.width, 1)
        self.refusal = nn.Linear(self.width, 1)

    def forward(
        self, ids: Tensor, mask: Tensor, in_request: Tensor, noise: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Return each window's harm logit and refusal logit."""
        embeddings = self.embed(ids, noise) + in_request[..., None] * self.request_marker
        states = self.encode(embeddings, mask)
        with torch.autocast(ids.device.type, enabled=False):
            return (
                self.risk(pool(states, mask, self.focus))[:, 0],
                self.refusal(pool(states, mask, self.refusal_focus))[:, 0],
            )
