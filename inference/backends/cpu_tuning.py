"""What makes a transformers model quicker on a CPU, and leaves its answers as they were."""

from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_USUAL_ROWS = 64


def fastest_type() -> torch.dtype:
    """bfloat16 is twice as fast where the CPU has it, and far slower where it is emulated."""
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def tune(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":
        transformers.AttentionInterface.register("grouped", _grouped_attention)
        transformers.AttentionMaskInterface.register("grouped", sdpa_mask)
        model.set_attn_implementation("grouped")
    if model.dtype == torch.bfloat16:
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                _pack(layer)


def _pack(layer: Any) -> None:
    """Lay the weights out for oneDNN once, where torch would at every call."""
    onednn = torch.ops.mkldnn
    packed = onednn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
    layer.forward = lambda rows: onednn._linear_pointwise(rows, packed, layer.bias, "none", [], "")


def _grouped_attention(
    module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """Attend as transformers does, but for one new token, without a copy of the keys per head."""
    rows, heads, new, width = query.shape
    if new > 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    grouped = query.reshape(rows, key.shape[1], -1, width)
    mixed = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attn_mask=mask, scale=options.get("scaling")
    )
    return mixed.reshape(rows, 1, heads, -1), None
