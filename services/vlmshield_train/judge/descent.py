"""The optimiser's loop, for both judges."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from rich.progress import Progress
from torch import Tensor, nn

from vlmshield_runtime.devices import mixed_precision

Group = TypeVar("Group")

_LEARNING_RATE = 1e-4
_HEAD_LEARNING_RATE = 1e-3
_WARM_UP_SHARE = 0.06
# Length goes with label and source, so a step mixes groups of several lengths.
_GROUPS_PER_STEP = 4


def descend(
    model: nn.Module,
    heads: Sequence[nn.Parameter],
    groups: Sequence[Group],
    loss: Callable[[int, Group], Tensor],
    pace: float,
    progress: Progress,
) -> None:
    """`loss` takes a group's place in its step, and the group. `pace` scales the learning rates."""
    tuned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    body = [parameter for parameter in tuned if not any(parameter is head for head in heads)]
    optimizer = torch.optim.AdamW(
        [
            {"params": body, "lr": pace * _LEARNING_RATE},
            {"params": heads, "lr": pace * _HEAD_LEARNING_RATE},
        ],
        weight_decay=0.0,
        fused=True,
    )
    starts = range(0, len(groups), _GROUPS_PER_STEP)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (_WARM_UP_SHARE * len(starts)), 1 - step / len(starts)),
    )
    for start in progress.track(starts, description="Fitting the judge"):
        with mixed_precision(tuned[0].device):
            losses = [loss(*item) for item in enumerate(groups[start : start + _GROUPS_PER_STEP])]
        torch.autograd.backward(losses)
        nn.utils.clip_grad_norm_(tuned, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
