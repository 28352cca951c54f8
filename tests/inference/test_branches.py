"""A batch is decoded as each of its prompts would be alone, whatever the model's layers."""

import random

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
# With the most tokens that a step may give a text.
LAYERS = {
    "llama": ({}, 8),
    "mistral": ({"sliding_window": 4}, 8),
    "qwen3": ({"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}, 8),
    "gemma3_text": ({"head_dim": 8, "sliding_window": 6, "query_pre_attn_scalar": 50}, 8),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, 1),
}


def models(family):
    """One as transformers runs it, and the same as we do."""
    import copy

    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from tidemem.inference.backends.branches import prepare

    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SIZES, **LAYERS[family][0])
    plain = AutoModelForCausalLM.from_config(config).eval()
    prepare(ours := copy.deepcopy(plain))
    return plain, ours


@pytest.mark.parametrize("family", LAYERS)
@pytest.mark.parametrize("start", [[], [7, 8, 9]])
def test_each_text_gets_the_logits_of_its_own_tokens(family, start):
    import torch

    from tidemem.inference.backends.branches import read_start

    (plain, ours), draws = models(family), random.Random(0)

    def tokens(count):
        return draws.choices(range(1, 50), k=count)

    # The long one is read over two passes.
    step = {text: tokens(count) for text, count in enumerate([2, 6, 600, 3, 2, 40])}
    texts, ends = {text: [*start] for text in step}, {0: 3, 2: 5, 4: 12}
    with torch.inference_mode():
        fresh = read_start(ours, start)
        fresh().read({0: [5, 6]})  # which must leave no trace in the start
        reader = fresh()
        assert reader.stride == LAYERS[family][1]
        for turn in range(25):
            for text, logits in zip(step, reader.read(step), strict=True):
                texts[text] += step[text]
                alone = plain(torch.tensor([texts[text]])).logits[0, -1:]
                torch.testing.assert_close(logits, alone, atol=1e-3, rtol=0)
            going_on = [text for text in step if ends.get(text) != turn]
            step = {text: tokens(draws.randint(1, reader.stride)) for text in going_on}
    assert list(step) == [1, 3, 5]


@pytest.mark.parametrize("family", LAYERS)
def test_every_token_of_a_text_can_have_its_logits(family):
    import torch

    from tidemem.inference.backends.branches import read_start

    plain, ours = models(family)
    start, endings = [7, 8, 9], {0: [1, 2, 3, 4], 1: [5], 2: [6, 7]}
    with torch.inference_mode():
        found = read_start(ours, start)().read(endings, last=4)
        for logits, ending in zip(found, endings.values(), strict=True):
            alone = plain(torch.tensor([[*start, *ending]])).logits[0, len(start) :]
            torch.testing.assert_close(logits, alone, atol=1e-3, rtol=0)
