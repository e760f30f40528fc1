"""Linear layers whose weights lie as oneDNN reads them. Otherwise it reorders them on every call."""

import torch

_USUAL_ROWS = 64


class _PackedLinear(torch.nn.Module):
    def __init__(self, plain: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(plain.weight.detach(), _USUAL_ROWS)
        self._bias = plain.bias

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            values, self._weight, self._bias, "none", [], ""
        )
        return result


def pack_linear_layers(model: torch.nn.Module) -> None:
    for name, child in model.named_children():
        if type(child) is torch.nn.Linear:
            setattr(model, name, _PackedLinear(child))
        else:
            pack_linear_layers(child)
