"""Distils a small model into a smaller one with the stock loss and with softly's, and compares the two runs.

The stock loss holds both models' logits and log-probabilities, and softly holds neither whole. The student
has the teacher's embeddings and its first layer. It needs PyTorch and transformers.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

import softly

TEACHER = "distilbert/distilgpt2"
TEXT = "A student learns more from all of its teacher's probabilities than from the one word that came next. "
TEMPERATURE = 2.0
LEARNING_RATE = 1e-3
# Of the stock loss. It leaves room for float32's rounding to grow from step to step.
TOLERANCE = 1e-4


def stock_loss(teacher_hidden: Any, teacher_head: Any, hidden: Any, head: Any) -> Any:
    wanted = (teacher_hidden @ teacher_head.T / TEMPERATURE).log_softmax(-1).flatten(0, -2)
    got = (hidden @ head.T / TEMPERATURE).log_softmax(-1).flatten(0, -2)
    return torch.nn.functional.kl_div(got, wanted, reduction="batchmean", log_target=True)


def softly_loss(teacher_hidden: Any, teacher_head: Any, hidden: Any, head: Any) -> Any:
    return softly.linear_kl_divergence(teacher_hidden, teacher_head, hidden, head, temperature=TEMPERATURE)


def distil(teacher: Any, loss_of: Callable[..., Any], tokens: Any, steps: int) -> list[float]:
    config = teacher.config.__class__.from_dict(teacher.config.to_dict() | {"n_layer": 1})
    student = (
        transformers.AutoModelForCausalLM.from_config(config).to(tokens.device).eval()
    )  # with no dropout
    student.load_state_dict(teacher.state_dict(), strict=False)
    optimizer = torch.optim.SGD(student.parameters(), LEARNING_RATE)
    with torch.no_grad():
        taught = teacher.base_model(tokens).last_hidden_state
    losses = []
    for _ in range(steps):
        hidden = student.base_model(tokens).last_hidden_state
        loss = TEMPERATURE**2 * loss_of(taught, teacher.lm_head.weight, hidden, student.lm_head.weight)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step (default: 4)")
    parser.add_argument("--steps", type=int, default=10, help="(default: 10)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    options = parser.parse_args(arguments)
    if options.batch < 1 or options.steps < 1:
        parser.error("--batch and --steps must be positive")

    teacher = transformers.AutoModelForCausalLM.from_pretrained(TEACHER, dtype=torch.float32)
    teacher.to(options.device).requires_grad_(False)
    sentence = torch.tensor(transformers.AutoTokenizer.from_pretrained(TEACHER)(TEXT).input_ids)
    tokens = torch.stack([sentence.roll(3 * k) for k in range(options.batch)]).to(options.device)
    curves = [distil(teacher, loss_of, tokens, options.steps) for loss_of in (stock_loss, softly_loss)]
    pairs = list(zip(*curves, strict=True))
    for index, (theirs, own) in enumerate(pairs):
        print(f"step {index}: stock loss {theirs:.6f}, softly's {own:.6f}")
    follows = all(abs(own - theirs) <= TOLERANCE * theirs for theirs, own in pairs)
    print(f"the loss {'follows' if follows else 'LEAVES'} the stock curve, to {TOLERANCE:.0e} of its value")
    return 0 if follows else 1


if __name__ == "__main__":
    sys.exit(main())
