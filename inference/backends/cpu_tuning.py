"""What makes a transformers model quicker on a CPU, and changes its answers by rounding alone."""

from typing import Any

import torch

_USUAL_ROWS = 64


def fastest_type() -> torch.dtype:
    """bfloat16 is twice as fast where the CPU has it, and far slower where it is emulated."""
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def tune(model: Any) -> None:
    if model.dtype == torch.bfloat16:
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                _pack(layer)


def _pack(layer: Any) -> None:
    """Lay the weights out for oneDNN once, where torch would at every call."""
    onednn = torch.ops.mkldnn
    packed = onednn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
    layer.forward = lambda rows: onednn._linear_pointwise(rows, packed, layer.bias, "none", [], "")
