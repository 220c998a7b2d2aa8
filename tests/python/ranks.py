"""Runs a check in real processes that form a group on Gloo. A script takes their number, and a new file."""

import datetime
import os
import sys

import torch
import torch.distributed as dist

SIZE = 301
# Each rank's share of that many classes: uneven, empty, padded, and wholly padding.
SPLITS = {2: [(100, 201), (0, 301), (160, 160)], 3: [(7, 0, 294), (128, 128, 128), (200, 200, 8)]}


def assert_same_on_every_rank(results):
    ours = torch.cat([result.detach().flatten() for result in results])
    first = ours.clone()
    dist.broadcast(first, 0)
    assert torch.equal(ours, first)


def _run_rank(rank, ranks, store, check):
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=120), ranks, rank)
    check()
    dist.barrier()
    dist.destroy_process_group()
    print(f"rank {rank} passed", flush=True)


def run_on_every_rank(check):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    torch.set_num_threads(1)
    count = int(sys.argv[1])
    torch.multiprocessing.start_processes(_run_rank, (count, sys.argv[2], check), count, start_method="fork")
