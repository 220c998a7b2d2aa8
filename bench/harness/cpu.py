"""Times a workload on the CPU: the contenders take turns on the same buffers."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import softly
from bench.harness.arrays import aligned_empty, numpy_dtype
from bench.harness.contest import Contender, admit, take_turns
from bench.harness.peers import PEERS
from bench.harness.workload import Measurement, Workload

# Waking a second thread from Python takes longer than copying this.
_LEAST_BYTES_TO_SHARE = 4 << 20
# glibc copies a block that outgrows the last cache by another method, up to twice as fast. Cases of different
# sizes are compared through their copies, so a larger array is copied in blocks of the usual size.
_MOST_BYTES_IN_A_COPY = 128 << 20
_MOST_DISTINCT_LOGITS = 1 << 26


class Timer:
    """It confines its process to `threads` cores, since that is the only limit that JAX obeys."""

    def __init__(self, peers: Sequence[str], threads: int, instruction_set: str = "") -> None:
        if instruction_set:
            os.environ["SOFTLY_CPU_ISA"] = os.environ["ATEN_CPU_CAPABILITY"] = instruction_set
            peers = [name for name in peers if name == "pytorch"]  # the others cannot be held to one
        cores = sorted(os.sched_getaffinity(0))
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores[-threads:])
        softly.set_num_threads(threads)
        self.threads = threads
        self.peers = peers
        self.copiers = ThreadPoolExecutor(threads)
        self.logits = np.empty(0, np.float32)

    def machine(self) -> dict[str, str]:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "")
        versions = {name: version(PEERS["cpu"][name][0]) for name in self.peers}
        return {
            "cpu": model or os.uname().machine,
            "cpu back end": softly._backends.describe("cpu")[1].partition(",")[0],
            **versions,
        }

    def is_usable(self) -> bool:
        return True

    def measure(self, work: Workload, measurement: Measurement) -> None:
        x = aligned_empty(work.shape, numpy_dtype(work.dtype))
        self._fill(x)
        out = aligned_empty(work.out_shape, numpy_dtype(work.out_dtype))
        contenders = admit(work, [(x, out)], self.peers, measurement)
        if not contenders:
            return
        if work.is_beside_a_copy:
            contenders["copy"] = self._copy(
                x, out if out.nbytes == x.nbytes else aligned_empty(x.shape, x.dtype)
            )
        take_turns(contenders, x, out, measurement, lambda: None)

    def _fill(self, x: Any) -> None:
        count = min(x.size, _MOST_DISTINCT_LOGITS)
        if len(self.logits) < count:
            self.logits = 3 * np.random.default_rng(0).standard_normal(count, np.float32)
        for start in range(0, x.size, count):
            x.reshape(-1)[start : start + count] = self.logits[: min(count, x.size - start)]

    def _copy(self, x: Any, out: Any) -> Contender:
        source, target = x.reshape(-1).view(np.uint8), out.reshape(-1).view(np.uint8)
        if x.nbytes < _LEAST_BYTES_TO_SHARE:
            return lambda _x, _out: np.copyto(target, source)
        count = self.threads * math.ceil(x.nbytes / _MOST_BYTES_IN_A_COPY)
        pieces = np.array_split(target, count), np.array_split(source, count)
        each = self.copiers.map if self.threads > 1 else map
        return lambda _x, _out: list(each(np.copyto, *pieces))
