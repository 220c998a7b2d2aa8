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
    padding: torch.Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Tensors are [batch, heads, tokens, features], and `padding` is [batch, keys] with False for a pad."""
    weights = softly.softmax(
        query @ key.mT,
        scale=query.shape[-1] ** -0.5 if scaling is None else scaling,
        causal=True,
        where=None if padding is None else padding[:, None, None, :],
    )
    weights = torch.nn.functional.dropout(weights.to(value.dtype), dropout, module.training)
    return (weights @ value).transpose(1, 2), weights


def padding_mask(attention_mask: torch.Tensor | None = None, **_: Any) -> torch.Tensor | None:
    """softly needs no [queries, keys] mask, so none is built."""
    return None if attention_mask is None else attention_mask.bool()


transformers.AttentionInterface.register("softly", attention)
transformers.AttentionMaskInterface.register("softly", padding_mask)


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
