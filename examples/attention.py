"""Puts softly in the eager attention of DistilGPT2, and compares a training step with the stock model's.

The stock attention scales the scores, adds a mask and takes the softmax, in three passes. softly does
them in one. It needs PyTorch and transformers, and runs on a GPU if there is one.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.masking_utils import eager_mask

import softly

MODEL = "distilbert/distilgpt2"
TEXT = "Attention weighs each earlier word by a softmax of its score, and so the weights add up to one. "
# Of a tensor's largest value. It leaves room for float32's rounding through six layers and back.
TOLERANCE = 1e-4


def attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    position_bias: torch.Tensor | None = None,
    s_aux: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The stock eager attention's output, [batch, queries, heads, features], and its weights.

    Args:
        query: [batch, heads, queries, features].
        key, value: [batch, groups, keys, features]. The heads of a group share them.
        attention_mask: Added to the scores. It holds all that the model knows of causality, padding,
            windows, packed sequences and a cache's empty places. Booleans keep what is true.
        s_aux: A sink for each head.
        sinks: A sink for each row, [batch, heads, queries, 1], which some models give instead.
    """
    if others.get("block_indices") is not None:
        raise ValueError("block_indices is given; this function has no block-sparse attention")

    bias, where = position_bias, None
    if attention_mask is not None and attention_mask.dtype == torch.bool:
        where = attention_mask
    elif attention_mask is not None:
        bias = attention_mask if bias is None else bias + attention_mask
    weights = softly.softmax(
        grouped_product(query, key.mT),
        scale=query.shape[-1] ** -0.5 if scaling is None else scaling,
        softcap=softcap,
        bias=bias,
        where=where,
        sink=sinks if s_aux is None else s_aux.reshape(1, -1, 1),
    )
    weights = torch.nn.functional.dropout(weights.to(value.dtype), dropout, module.training)
    return grouped_product(weights, value).transpose(1, 2).contiguous(), weights


def grouped_product(of_heads: torch.Tensor, of_groups: torch.Tensor) -> torch.Tensor:
    """Each head's matrix times its group's. A group's heads are stacked, so its own matrix is not copied."""
    batch, heads, rows, columns = of_heads.shape
    stacked = of_heads.reshape(batch, of_groups.shape[1], -1, columns)
    return (stacked @ of_groups).view(batch, heads, rows, -1)


transformers.AttentionInterface.register("softly", attention)
transformers.AttentionMaskInterface.register("softly", eager_mask)


def load(random: bool, batch: int, length: int) -> tuple[Any, torch.Tensor]:
    """The model, and [batch, length] tokens."""
    if random:
        torch.manual_seed(0)
        config = transformers.GPT2Config(n_layer=6)
        return transformers.GPT2LMHeadModel(config), torch.randint(config.vocab_size, (batch, length))
    sentence = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT).input_ids)
    places = torch.arange(batch)[:, None] + torch.arange(length)
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL), sentence[places % len(sentence)]


def training_step(model: Any, tokens: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
    """The logits, and then the gradient of each parameter."""
    labels = tokens.masked_fill(mask == 0, -100)
    output = model(tokens, attention_mask=mask, labels=labels, use_cache=False)
    return [output.logits.detach(), *torch.autograd.grad(output.loss, list(model.parameters()))]


def seconds(step: Callable[[], list[torch.Tensor]]) -> float:
    start = time.perf_counter()
    step()[1].sum().item()  # waits for a GPU
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", action="store_true", help="seeded random weights and tokens; no download")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if it works")
    parser.add_argument("--batch", type=int, help="default: 8 on a GPU, and 2 on the CPU")
    parser.add_argument("--length", type=int, default=1024, help="2 to 1024 tokens (default: 1024)")
    parser.add_argument("--repeats", type=int, default=3, help="timed steps of each kind (default: 3)")
    options = parser.parse_args()
    device = options.device or (
        "cuda" if torch.cuda.is_available() and "cuda" in softly.backends() else "cpu"
    )
    batch = options.batch if options.batch is not None else 8 if device == "cuda" else 2
    if batch < 1 or options.repeats < 1 or not 2 <= options.length <= 1024:
        parser.error("--batch and --repeats must be positive, and --length from 2 to 1024")

    model, tokens = load(options.random, batch, options.length)
    model, tokens = model.to(device).eval(), tokens.to(device)  # without dropout, so that the two compare
    lengths = torch.linspace(options.length, options.length / 2, batch, device=device)
    mask = (torch.arange(options.length, device=device) < lengths[:, None]).long()

    def step(implementation: str) -> list[torch.Tensor]:
        model.set_attn_implementation(implementation)
        if model.config._attn_implementation != implementation:
            sys.exit(f"this version of transformers did not switch to {implementation} attention")
        return training_step(model, tokens, mask)

    pairs = zip(step("eager"), step("softly"), strict=True)
    errors = torch.stack([(ours - stock).abs().max() / stock.abs().max() for stock, ours in pairs])
    print(f"{batch} padded sequences of up to {options.length} tokens on {device}")
    print(f"largest difference, relative to a tensor's largest value (allowed: {TOLERANCE:.0e})")
    print(f"  logits: {errors[0]:.1e}\n  gradients: {errors[1:].max():.1e}")

    turns = [
        (seconds(lambda: step("eager")), seconds(lambda: step("softly"))) for _ in range(options.repeats)
    ]
    stock, ours = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"forward and backward: stock {stock * 1e3:.1f} ms, with softly {ours * 1e3:.1f} ms")
    print(f"time saved: {1 - ours / stock:.1%}")
    return 0 if errors.max() <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
