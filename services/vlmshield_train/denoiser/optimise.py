"""The training loop that both networks share."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

_LEARNING_RATE = 2e-3
_WARM_UP_SHARE = 0.01
_COOL_DOWN_SHARE = 0.7


def optimise(
    network: nn.Module, loss: Callable[[], Tensor], ticks: Iterable[int], steps: int
) -> None:
    """Minimise `loss` with Muon on the kernels, which suits short runs, and Adam on the biases."""
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    kernels = [parameter for parameter in network.parameters() if parameter.ndim == 4]
    # Muon takes only matrices. These share the kernels' memory, so it updates them in place.
    matrices = [_as_matrix(kernel.detach()) for kernel in kernels]
    optimisers: tuple[torch.optim.Optimizer, ...] = (
        torch.optim.Muon(matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(parameter for parameter in network.parameters() if parameter.ndim != 4),
    )
    for step in ticks:
        done = (step + 0.5) / steps
        rate = _LEARNING_RATE * min(done / _WARM_UP_SHARE, 1, (1 - done) / _COOL_DOWN_SHARE)
        network.zero_grad()
        torch.autograd.backward(loss())
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        for matrix, kernel in zip(matrices, kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
