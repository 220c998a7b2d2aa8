"""Decodes text from DistilGPT2 with softly's sampler, with different settings for each request in the batch.

One call a step draws every request's token. The greedy requests are then checked against the stock
`generate`. It needs PyTorch and transformers, and runs on the CPU.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import transformers

import softly

MODEL = "distilbert/distilgpt2"
PADDING = -1  # softly ignores whatever is not a token's id


class Settings(NamedTuple):
    """Each field is a keyword of softly.sample."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    seed: int = 0

    def __str__(self) -> str:
        changed = (name for name, default in self._field_defaults.items() if getattr(self, name) != default)
        return ", ".join(f"{name}={getattr(self, name)}" for name in changed)


REQUESTS = [
    ("The best way to learn a language is", Settings(temperature=0.0)),
    ("The best way to learn a language is", Settings(temperature=0.0, repetition_penalty=1.3)),
    ("Once upon a time", Settings(temperature=0.8, top_k=50, top_p=0.9, seed=1)),
    ("Once upon a time", Settings(temperature=0.8, top_k=50, top_p=0.9, seed=2)),
    ("On the first day of spring, the river", Settings(top_p=0.8, frequency_penalty=0.5, seed=3)),
    ("My favourite meal is", Settings(temperature=1.3, min_p=0.1, seed=4)),
]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def decode(
    model: Any, prompts: Sequence[list[int]], settings: Sequence[Settings], steps: int
) -> list[list[int]]:
    """Each request's new tokens, up to and with its stop token."""
    stop = model.config.eos_token_id
    width = max(map(len, prompts))
    prompt = torch.tensor([[PADDING] * (width - len(ids)) + ids for ids in prompts])
    history = torch.full((len(prompts), steps), PADDING)
    per_row: dict[str, Any] = {
        name: torch.tensor([getattr(request, name) for request in settings]) for name in Settings._fields
    }

    mask = torch.cat([prompt != PADDING, torch.ones_like(history, dtype=torch.bool)], 1).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    inputs, cache = prompt.clamp(min=0), transformers.DynamicCache()
    for step in range(steps):
        end = width + step
        output = model(
            inputs,
            cache,  # by position, since its keyword differs between versions of transformers
            attention_mask=mask[:, :end],
            position_ids=positions[:, end - inputs.shape[1] : end],
        )
        history[:, step] = softly.sample(
            output.logits[:, -1, :], prompt=prompt, history=history, step=step, invalid_token=stop, **per_row
        )
        inputs = history[:, step, None]
    return [ids[: ids.index(stop) + 1] if stop in ids else ids for ids in history.tolist()]


def stock_greedy(model: Any, prompt: list[int], settings: Settings, steps: int) -> list[int]:
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        repetition_penalty=settings.repetition_penalty,
        max_new_tokens=steps,
        pad_token_id=model.config.eos_token_id,
    )
    return list(output[0, len(prompt) :].tolist())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="1 to 1000 new tokens (default: 30)")
    steps = parser.parse_args(arguments).steps
    if not 1 <= steps <= 1000:
        parser.error("--steps must be from 1 to 1000")

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    prompts = [tokenizer(text).input_ids for text, _ in REQUESTS]
    answers = decode(model, prompts, [settings for _, settings in REQUESTS], steps)

    agreements = []
    for (text, settings), prompt, answer in zip(REQUESTS, prompts, answers, strict=True):
        print(f"{settings}\n  {text + tokenizer.decode(answer, skip_special_tokens=True)!r}")
        if settings.temperature == 0:
            agreements.append(answer == stock_greedy(model, prompt, settings, steps))
            print(f"  {'the same as' if agreements[-1] else 'DIFFERENT FROM'} the stock generate")
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
