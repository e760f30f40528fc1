import random

import pytest
import torch
import transformers

from vlmshield_local.batch import Row, can_batch, decode_together
from vlmshield_local.packed import pack_linear_layers
from vlmshield_runtime.devices import best_device, has_bfloat16

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


def tiny_llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SHAPE, **HEADS, initializer_range=0.5, eos_token_id=None)
    return transformers.LlamaForCausalLM(config).eval()


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_says_what_each_prompt_would_alone(seed):
    model, rng = tiny_llama().to(best_device()), random.Random(seed)
    stems = [rng.choices(range(50), k=rng.randrange(120)) for _ in range(4)]
    prompts = [
        rng.choice(stems) + rng.choices(range(50), k=rng.randrange(1, 40)) for _ in range(12)
    ]
    prompts += [prompts[0], prompts[1][:-1] or [1]]
    limits, said = [rng.randrange(1, 9) for _ in prompts], [[] for _ in prompts]

    decode_together(
        model,
        [
            Row(prompt, limit, lambda t, own=own, limit=limit: own.append(t) or len(own) < limit)
            for prompt, limit, own in zip(prompts, limits, said, strict=True)
        ],
    )

    for prompt, limit, own in zip(prompts, limits, said, strict=True):
        ids = torch.tensor([prompt], device=model.device)
        alone = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit)
        assert own == alone[0, len(prompt) :].tolist()


def test_a_model_with_a_sliding_window_is_not_batched():
    sliding = transformers.MistralConfig(**SHAPE, **HEADS, sliding_window=8)

    assert can_batch(tiny_llama().config)
    assert not can_batch(transformers.MistralForCausalLM(sliding).config)


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this CPU has no bfloat16")
def test_packed_weights_give_the_same_logits():
    model, ids = tiny_llama().bfloat16(), torch.arange(20)[None]
    before = model(ids).logits

    pack_linear_layers(model)

    with torch.inference_mode():
        assert torch.allclose(model(ids).logits, before, atol=0.1, rtol=0.05)
