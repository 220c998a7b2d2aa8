"""Operands, references and measures that the tests of the losses from hidden states share."""

import gc
import json
import re
import tempfile
from pathlib import Path

import pytest
import torch

import softly

SCHEDULES = ["by rows", "kept", "by classes"]


def operands(rows, width, classes, dtype=torch.float64, device="cpu", bias=True, ignored=0.2):
    """Hidden states, a head and its bias that need gradients, and targets of which some are ignored."""
    generator = torch.Generator().manual_seed(0)
    rows = (rows,) if isinstance(rows, int) else rows
    hidden = torch.randn(*rows, width, generator=generator)
    head = torch.randn(classes, width, generator=generator) * 2 / max(width, 1) ** 0.5
    arrays = [hidden, head, *[torch.randn(classes, generator=generator)] * bias]
    target = torch.randint(classes, rows, generator=generator)
    target = target.masked_fill(torch.rand(rows, generator=generator) < ignored, -100)
    return [array.to(device, dtype).requires_grad_() for array in arrays], target.to(device)


def linear(name, arrays, ids, **options):
    return getattr(softly, f"linear_{name}")(*arrays[:2], ids, *arrays[2:], **options)


def two_steps(name, arrays, ids, memory=None, logits_dtype=None, **options):
    """The definition, in float64."""
    logits = torch.nn.functional.linear(*[array.double() for array in arrays])
    return getattr(softly, name)(logits, ids, **options)


def with_gradients(results, arrays, scale=1):
    """Each element of each result gets an upstream of its own."""
    results = tuple(results) if isinstance(results, tuple) else (results,)
    upstreams = [
        scale * torch.arange(1.0 + k, 1 + k + each.numel()).cos().view(each.shape).to(each)
        for k, each in enumerate(results)
    ]
    wanted = [array for array in arrays if array.requires_grad]
    return results, torch.autograd.grad(results, wanted, upstreams)


def explain(name, arrays, ids, **options):
    named = {"target" if name == "cross_entropy" else "tokens": ids, "head_bias": (*arrays, None)[2]}
    return softly.explain(arrays[0], operation=f"linear_{name}", head=arrays[1], **named, **options)


def memories(name, arrays, ids, **options):
    return memories_of(lambda memory: explain(name, arrays, ids, **options, memory=memory))


def memories_of(plan):
    """For each schedule that some figure brings about in `plan(memory=...)`, about the least such figure."""
    with pytest.raises(ValueError, match="memory is 1; this call needs at least") as refusal:
        plan(memory=1)
    found, memory = {}, int(str(refusal.value).split()[-2])
    for _ in range(80):
        found.setdefault(re.match(r"logits (.*?) \(", plan(memory=memory))[1], memory)
        memory += memory // 12
    return found


def peak_bytes(run, device):
    """The most that `run` holds at once, less what it returns."""
    if device == "cuda":
        run()  # cuBLAS keeps a workspace from its first call on
        gc.collect()  # or another test's garbage, freed during the run, would pass for a temporary
        torch.cuda.reset_peak_memory_stats()
        kept = run()
        stats = torch.cuda.memory_stats()
        return stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"], kept
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        kept = run()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    peak = held = 0
    for event in sorted((event for event in events if event["name"] == "[memory]"), key=lambda e: e["ts"]):
        held += event["args"]["Bytes"]
        peak = max(peak, held)
    return peak - held, kept
