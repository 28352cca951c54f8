"""A batch is decoded as each of its prompts would be alone, whatever the model's layers."""

import pytest

pytestmark = pytest.mark.slow  # transformers takes seconds to import

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
LAYERS = {
    "llama": {},
    "mistral": {"sliding_window": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@pytest.mark.parametrize("family", LAYERS)
@pytest.mark.parametrize("start", [[], [7, 8, 9]])
def test_each_row_gets_the_logits_of_its_own_tokens(family, start):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from tidemem.inference.backends.cpu_tuning import tune
    from tidemem.inference.backends.decoding import Decoding

    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SIZES, **LAYERS[family])
    tune(model := AutoModelForCausalLM.from_config(config).eval())
    rows = [[*start, *own] for own in ([1, 2], [2, 3, 4, 5, 6, 7], [3, 4, 5], [4, 5])]
    with torch.inference_mode():
        decoding = Decoding(model, rows)
        for step in range(70):  # past the room that a layer keeps spare
            if step % 23 == 0:
                alone = [model(torch.tensor([row])).logits[0, -1] for row in rows]
                torch.testing.assert_close(decoding.logits, torch.stack(alone), atol=1e-3, rtol=0)
            going_on = {at: (step + at) % 50 for at in range(step in (2, 30), len(rows))}
            rows = [[*rows[at], going_on[at]] for at in decoding.advance(going_on)]
    assert len(rows) == 2


@pytest.mark.parametrize(
    ("new", "is_masked"), [(1, False), (1, True), (200, False), (150, True)], ids=str
)
def test_attention_in_bfloat16_differs_from_torchs_by_rounding_alone(new, is_masked):
    import torch

    from tidemem.inference.backends.cpu_tuning import _grouped_attention

    torch.manual_seed(0)
    query, key, value = (
        torch.randn(2, heads, length, 16).bfloat16()
        for heads, length in ((4, new), (2, 200), (2, 200))
    )
    seen = torch.ones(2, 1, new, 200, dtype=torch.bool).tril(200 - new)
    seen[0, :, :, : 30 * is_masked] = False
    mixed, _ = _grouped_attention(None, query, key, value, seen if is_masked else None, scaling=0.3)
    exact = torch.nn.functional.scaled_dot_product_attention(
        query.float(), key.float(), value.float(), seen, scale=0.3, enable_gqa=True
    )
    torch.testing.assert_close(mixed.float(), exact.transpose(1, 2), atol=0.03, rtol=0)
