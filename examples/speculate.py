"""Decodes text from GPT-2 speculatively, with DistilGPT2's greedy guesses as drafts.

softly.verify_draft accepts a draft only if softly.sample would have drawn it, so the text is the same with
and without drafts, in fewer runs of the larger model. It needs PyTorch and transformers, and runs on the CPU.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import torch
import transformers

import softly

TARGET, DRAFTER = "openai-community/gpt2", "distilbert/distilgpt2"
PROMPT = "The history of the city goes back to"
SETTINGS: dict[str, Any] = {"temperature": 0.7, "top_p": 0.9, "frequency_penalty": 0.2, "seed": 7}


class Reader:
    """A model with a cache, which forgets the tokens that turn out to be rejected."""

    def __init__(self, name: str) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
        self.cache, self.runs = transformers.DynamicCache(), 0

    def logits(self, text: list[int], positions: int = 1) -> Any:
        """Those of the text's last few positions. All that comes before them is final."""
        known = min(self.cache.get_seq_length(), len(text) - positions)
        if known < self.cache.get_seq_length():
            self.cache.crop(known - self.cache.get_seq_length())
        self.runs += 1
        return self.model(torch.tensor([text[known:]]), self.cache).logits[0, -positions:]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def decode(target: Reader, drafter: Reader, prompt: list[int], steps: int, drafts: int) -> list[int]:
    new: list[int] = []
    while len(new) < steps:
        draft: list[int] = []
        for _ in range(drafts):
            draft.append(int(softly.sample(drafter.logits(prompt + new + draft)[0], temperature=0)))
        tokens, count = softly.verify_draft(
            target.logits(prompt + new + draft, drafts + 1),
            torch.tensor(draft, dtype=torch.int64),
            history=torch.tensor(new, dtype=torch.int64),
            step=len(new),
            **SETTINGS,
        )
        new += tokens[:count].tolist()
    return new[:steps]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40, help="1 to 1000 new tokens (default: 40)")
    steps = parser.parse_args(arguments).steps
    if not 1 <= steps <= 1000:
        parser.error("--steps must be from 1 to 1000")

    tokenizer = transformers.AutoTokenizer.from_pretrained(TARGET)
    texts = []
    for drafts in (0, 4):
        target = Reader(TARGET)
        texts.append(decode(target, Reader(DRAFTER), tokenizer(PROMPT).input_ids, steps, drafts))
        print(f"{drafts} drafts, {target.runs} runs of GPT-2: {PROMPT + tokenizer.decode(texts[-1])!r}")
    print("the same text" if texts[0] == texts[1] else "DIFFERENT TEXTS")
    return 0 if texts[0] == texts[1] else 1


if __name__ == "__main__":
    sys.exit(main())
