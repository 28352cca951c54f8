"""What makes a transformers model quicker on a CPU, and changes its answers by rounding alone."""

from typing import Any

import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_USUAL_ROWS = 64
_QUERIES_AT_ONCE = 128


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
    """Attend as transformers does, but without a copy of the keys for each head.

    In bfloat16, plain products are twice as fast as torch's fused kernel, or more.
    """
    rows, heads, new, width = query.shape
    is_fused = query.dtype != torch.bfloat16
    if options.get("position_bias") is not None or (is_fused and new > 1):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scale = options.get("scaling") or width**-0.5
    if new > 1:
        return _attend_in_blocks(query * scale, key, value, mask).transpose(1, 2).contiguous(), None
    grouped = query.reshape(rows, key.shape[1], -1, width)
    if is_fused:
        mixed = scaled_dot_product_attention(grouped, key, value, attn_mask=mask, scale=scale)
    else:
        scores = (key @ (grouped * scale).mT).mT.contiguous()  # oneDNN copies its right side
        if mask is not None:
            scores.masked_fill_(~mask, torch.finfo(scores.dtype).min)
        mixed = scores.softmax(-1) @ value
    return mixed.reshape(rows, 1, heads, -1), None


def _attend_in_blocks(query: Any, key: Any, value: Any, mask: Any) -> torch.Tensor:
    """The queries are those of the last keys, so a block of them skips the keys after it."""
    (rows, heads, new, width), (_, groups, total, _) = query.shape, key.shape
    seen = torch.ones(new, total, dtype=torch.bool).tril(total - new) if mask is None else mask
    bias = query.new_zeros(seen.shape).masked_fill_(~seen, torch.finfo(query.dtype).min)
    blocks = []
    for first in range(0, new, _QUERIES_AT_ONCE):
        last = min(first + _QUERIES_AT_ONCE, new)
        end = total - new + last
        scores = query[:, :, first:last].reshape(rows, groups, -1, width) @ key[:, :, :end].mT
        scores = scores.view(rows, heads, -1, end).add_(bias[..., first:last, :end])
        mixed = scores.softmax(-1).view(rows, groups, -1, end) @ value[:, :, :end]
        blocks.append(mixed.view(rows, heads, last - first, -1))
    return torch.cat(blocks, 2)
