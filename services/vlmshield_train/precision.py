"""The number format that training computes in."""

import torch


def mixed_precision(device: torch.device) -> torch.autocast:
    """Use bfloat16 only where the hardware has it, since emulating it is slow."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=bool(native))
