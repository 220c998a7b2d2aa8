"""Trains a graph attention layer with PyTorch Geometric's softmax and with softly's, and compares the losses.

Each node of a random graph must give its community, from its neighbours' noisy features. A few nodes have
many of the edges. It needs PyTorch and PyTorch Geometric.
"""

import argparse
import sys
from collections.abc import Callable, Sequence

import torch
import torch_geometric.utils

import softly.torch

COMMUNITIES = 4
HEADS = 8
FEATURES = 16
DEGREE = 12
# Of the loss. It leaves room for float32's rounding to grow from step to step.
TOLERANCE = 1e-4


def train(softmax: Callable[..., torch.Tensor], nodes: int, steps: int, device: str) -> list[float]:
    torch.manual_seed(0)
    with torch.device(device):
        community = torch.arange(nodes) % COMMUNITIES
        features = torch.randn(COMMUNITIES, FEATURES)[community] + 2 * torch.randn(nodes, FEATURES)
        targets = (nodes * torch.rand(DEGREE * nodes) ** 3).long()
        inside = COMMUNITIES * torch.randint(nodes // COMMUNITIES, targets.shape) + community[targets]
        sources = torch.where(torch.rand(targets.shape) < 0.7, inside, torch.randint(nodes, targets.shape))
        project = torch.nn.Linear(FEATURES, HEADS * COMMUNITIES)
        attend = torch.randn(2, HEADS, COMMUNITIES, requires_grad=True)
    optimizer = torch.optim.SGD([*project.parameters(), attend], 0.5)

    losses = []
    for _ in range(steps):
        messages = project(features).view(nodes, HEADS, COMMUNITIES)
        as_source, as_target = (messages * attend[:, None]).sum(-1)
        scores = torch.nn.functional.leaky_relu(as_source[sources] + as_target[targets], 0.2)
        attention = softmax(scores, targets, num_nodes=nodes)  # over the edges into each node, for each head
        gathered = messages.index_add(0, targets, attention[..., None] * messages[sources])
        loss = torch.nn.functional.cross_entropy(gathered.mean(1), community)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help=f"at least {COMMUNITIES} (default: 5000)")
    parser.add_argument("--steps", type=int, default=20, help="at least 1 (default: 20)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    options = parser.parse_args(arguments)
    if options.nodes < COMMUNITIES or options.steps < 1:
        parser.error(f"--nodes must be at least {COMMUNITIES}, and --steps at least 1")

    theirs, ours = (
        train(softmax, options.nodes, options.steps, options.device)
        for softmax in (torch_geometric.utils.softmax, softly.torch.segment_softmax)
    )
    pairs = list(zip(theirs, ours, strict=True))
    for step, (stock, own) in enumerate(pairs):
        print(f"step {step}: PyTorch Geometric's loss {stock:.6f}, softly's {own:.6f}")
    agree = all(abs(own - stock) <= TOLERANCE * stock for stock, own in pairs)
    print(f"the losses {'agree' if agree else 'DIFFER'}, to {TOLERANCE:.0e} of their value")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
