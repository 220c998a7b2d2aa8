"""Fine-tunes a small model for a few steps with the stock loss and with softly's, and compares the two runs.

The stock loss holds the logits, their log-softmax, and two more arrays of that size in the backward pass.
After softly's `patch`, the loss comes from the hidden states. It needs PyTorch and transformers.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

import softly.transformers

MODEL = "distilbert/distilgpt2"
TEXT = "A language model's largest softmax is its loss, which weighs every word that might have come next. "
LEARNING_RATE = 1e-3
# Of the stock loss. It leaves room for float32's rounding to grow from step to step.
TOLERANCE = 1e-4


class Run(NamedTuple):
    losses: list[float]
    seconds: float  # of a step
    peak_bytes: int  # of the tensors that a step makes


def make_batch(name: str, batch: int, length: int) -> dict[str, torch.Tensor]:
    """Each sequence starts with a prompt, which the loss ignores."""
    sentence = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids)
    tokens = sentence[(5 * torch.arange(batch)[:, None] + torch.arange(length)) % len(sentence)]
    return {"input_ids": tokens, "labels": tokens.masked_fill(torch.arange(length) < length // 8, -100)}


def train(name: str, is_patched: bool, batch: dict[str, torch.Tensor], steps: int) -> Run:
    device = batch["input_ids"].device
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    model.train()
    if is_patched:
        softly.transformers.patch(model)
    torch.manual_seed(0)  # so that both runs have the same dropout
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)

    def step() -> float:
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())  # which waits for a GPU

    first, peak = (with_gpu_peak if device.type == "cuda" else with_cpu_peak)(step)
    losses = [first]
    times = []
    for _ in range(steps - 1):
        start = time.perf_counter()
        losses.append(step())
        times.append(time.perf_counter() - start)
    return Run(losses, statistics.median(times), peak)


def with_gpu_peak(step: Callable[[], float]) -> tuple[float, int]:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return step(), torch.cuda.max_memory_allocated() - before


def with_cpu_peak(step: Callable[[], float]) -> tuple[float, int]:
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        loss = step()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profile.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    peak = held = 0
    for event in sorted((event for event in events if event["name"] == "[memory]"), key=lambda e: e["ts"]):
        held += event["args"]["Bytes"]
        peak = max(peak, held)
    return loss, peak


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8, help="sequences in a step (default: 8)")
    parser.add_argument("--length", type=int, default=128, help="2 to 1024 tokens (default: 128)")
    parser.add_argument("--steps", type=int, default=5, help="at least 2 (default: 5)")
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder (default: {MODEL})")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    options = parser.parse_args(arguments)
    if options.batch < 1 or options.steps < 2 or not 2 <= options.length <= 1024:
        parser.error("--batch must be positive, --steps at least 2, and --length from 2 to 1024")

    batch = make_batch(options.model, options.batch, options.length)
    batch = {key: tensor.to(options.device) for key, tensor in batch.items()}
    stock = train(options.model, False, batch, options.steps)
    ours = train(options.model, True, batch, options.steps)
    pairs = list(zip(stock.losses, ours.losses, strict=True))
    for index, (theirs, own) in enumerate(pairs):
        print(f"step {index}: stock loss {theirs:.6f}, softly's {own:.6f}")
    for name, run in (("stock", stock), ("softly", ours)):
        print(f"{name}: {run.seconds * 1e3:.1f} ms a step, peak memory {run.peak_bytes / 2**20:.0f} MiB")
    follows = all(abs(own - theirs) <= TOLERANCE * theirs for theirs, own in pairs)
    print(f"the loss {'follows' if follows else 'LEAVES'} the stock curve, to {TOLERANCE:.0e} of its value")
    return 0 if follows else 1


if __name__ == "__main__":
    sys.exit(main())
