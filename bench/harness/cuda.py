"""Times a workload on the GPU: the median of graph replays, over buffers too large for the L2 cache."""

import itertools
import math
import os
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch

from bench.harness.arrays import LONG_NAMES
from bench.harness.contest import Contender, Slot, admit, one_line, run_once, take_turns
from bench.harness.workload import SIZES, Measurement, View, Workload

_ROTATING_BYTES = 500 << 20  # x and out together
_MOST_SLOTS = 4096
_SLOT_ALIGNMENT = 256  # elements
_LEAST_CALLS = 4  # in a graph, so that launching it costs little beside them
_REPLAYS = 5
# A call that is not quick may visit fewer slots, and a slow one needs no graph: beside their own time, the
# cache and the launch cost little.
_QUICK_SECONDS = 0.0002
_SLOW_SECONDS = 0.005
_MOST_IDLE_BYTES = 4 << 30
# Of the GPU's memory, for the tensors of all warmers. Their contexts take some of the rest.
_WARMERS_SHARE = 0.75


class Timer:
    def __init__(self, peers: Sequence[str]) -> None:
        self.peers = peers
        self.pools: dict[tuple[str, str], Any] = {}
        self.copy_speeds: dict[tuple[str, int], float] = {}
        self.has_failed_to_time = False
        # Inductor starts no processes of its own, which would disturb the timing of whole calls.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        # Inductor otherwise moves Triton's cache on its first miss, and a warmer's kernels are not found.
        os.environ.setdefault("TRITON_CACHE_DIR", os.path.expanduser("~/.triton/cache"))
        torch.manual_seed(0)
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured

    def machine(self) -> dict[str, str]:
        return {"gpu": torch.cuda.get_device_name(), "pytorch": torch.__version__}

    def is_usable(self) -> bool:
        """A faulting kernel spoils the process for all later work, and so may a capture that fails."""
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return False
        return not self.has_failed_to_time

    def measure(self, work: Workload, measurement: Measurement) -> None:
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > _MOST_IDLE_BYTES:
            torch.cuda.empty_cache()
        slots = self._slots(work)
        contenders = admit(work, slots, self.peers, measurement)
        if not contenders:
            return
        if work.has_peak_memory:
            measurement.peak_bytes = {name: _peak_bytes(each, slots[0]) for name, each in contenders.items()}
        if work.whole_call:
            # A short turn would hold only a few backward passes.
            take_turns(contenders, *slots[0], measurement, torch.cuda.synchronize, least_seconds=0.04)
            return
        if work.in_place:
            torch._foreach_copy_([out for _, out in slots], [x for x, _ in slots])
        seconds = {"softly": _seconds_each(contenders.pop("softly"), slots), "copy": self._copy_seconds(work)}
        measurement.seconds = seconds
        for name, contender in contenders.items():
            try:
                if _waits(contender, slots[0]):
                    seconds[f"{name} (not captured)"] = _seconds_eagerly(contender, slots[0])
                else:
                    seconds[name] = _seconds_each(contender, slots)
            except Exception as problem:
                measurement.left_out[name], self.has_failed_to_time = one_line(problem), True
        measurement.ratios = {name: time / seconds["softly"] for name, time in seconds.items()}

    def _copy_seconds(self, work: Workload) -> float:
        """The faster of two ways to move the bytes. Sizes within 2% of each other share a timing."""
        elements = work.copy_elements
        size = (work.dtype, round(32 * math.log2(elements)))
        if size not in self.copy_speeds:
            slots = self._slots(Workload("cuda", work.dtype, (elements,)))
            copies: list[Contender] = [lambda x, out: out.copy_(x), lambda x, out: torch.neg(x, out=out)]
            self.copy_speeds[size] = elements / min(_seconds_each(copy, slots) for copy in copies)
        return elements / self.copy_speeds[size]

    def _slots(self, work: Workload) -> list[Slot]:
        """Pairs of x and out. Visiting them in turn pushes each out of the cache before its next use."""
        pair_bytes = 2 * work.copy_elements * SIZES[work.dtype]
        count = 1 if work.whole_call else min(_MOST_SLOTS, math.ceil(_ROTATING_BYTES / pair_bytes))

        def views(role: str, dtype: str, shape: tuple[int, ...], view: View) -> Any:
            pitch = math.ceil(view.span(shape) / _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
            pool = self._pool(role, dtype, count * pitch)
            return pool.as_strided((count, *shape), (pitch, *view.steps(shape)), view.offset).unbind()

        xs = views("x", work.dtype, work.shape, work.x)
        return list(zip(xs, views("out", work.out_dtype, work.out_shape, work.out), strict=True))

    def _pool(self, role: str, dtype: str, elements: int) -> Any:
        """Flat logits that every workload of a type views in its own way."""
        key = (role, dtype)
        if key not in self.pools or len(self.pools[key]) < elements:
            self.pools.pop(key, None)
            roomy = elements + elements // 64  # so that a run of nearly equal sizes allocates once
            self.pools[key] = torch.empty(roomy, dtype=getattr(torch, LONG_NAMES[dtype]), device="cuda")
            self.pools[key].normal_(0, 3)
        return self.pools[key]


class Warmer(Timer):
    """One of `jobs` processes that share the GPU. It leaves its peers' kernels on disk, and times nothing."""

    def __init__(self, peers: Sequence[str], jobs: int) -> None:
        super().__init__(peers)
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        def take_the_first(tuner: Any, *_arguments: Any, **_named: Any) -> None:
            tuner.launchers = tuner.launchers[:1]

        # Inductor times the variants of a kernel and keeps the winner on disk. On a shared GPU it would pick
        # by chance, so that is left to the process that times.
        mock.patch.object(CachingAutotuner, "autotune_to_one_config", take_the_first).start()
        torch.cuda.set_per_process_memory_fraction(_WARMERS_SHARE / jobs)

    def measure(self, work: Workload, measurement: Measurement) -> None:
        self.pools.clear()
        run_once(work, self._slots(work)[0], self.peers, measurement)


def _peak_bytes(contender: Contender, slot: Slot) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    contender(*slot)
    return int(torch.cuda.max_memory_allocated() - before)


def _waits(contender: Contender, slot: Slot) -> bool:
    """Whether it makes the host wait for the GPU, which a graph cannot capture."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        contender(*slot)
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _seconds_eagerly(contender: Contender, slot: Slot) -> float:
    return min(_elapsed(lambda: contender(*slot), 2))


def _seconds_each(contender: Contender, slots: Sequence[Slot]) -> float:
    once = _seconds_eagerly(contender, slots[0])
    if once > _SLOW_SECONDS:
        return once
    calls = max(len(slots), _LEAST_CALLS)
    if once > _QUICK_SECONDS:
        calls = min(calls, math.ceil(_LEAST_CALLS * _SLOW_SECONDS / once))

    # Results that a contender allocates rotate too. Each would otherwise take the last one's cached memory.
    results: deque[Any] = deque(maxlen=len(slots) - 1)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for call in range(calls):
            results.append(contender(*slots[call % len(slots)]))
    finally:
        graph.capture_end()
    # The first replay warms up, and keeps the GPU busy while the rest are enqueued.
    return statistics.median(_elapsed(graph.replay, 1 + _REPLAYS)[1:]) / calls


def _elapsed(enqueue: Callable[[], object], repeats: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    events[0].record()
    for event in events[1:]:
        enqueue()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(events)]
