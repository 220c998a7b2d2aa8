"""Compiles the peers of CUDA cases in parallel, so that the timing process finds their kernels on disk."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from bench.harness.peers import SLOW_TO_COMPILE
from bench.harness.tables import MOST_LISTED
from bench.harness.worker import Worker
from bench.harness.workload import Measurement, Workload


def warm(workloads: Iterable[Workload], peers: Sequence[str], jobs: int, timeout: float) -> None:
    """All its processes have ended when it returns. What they fail to compile is tried again when timed."""
    works = [work for work in dict.fromkeys(workloads) if work.device == "cuda" and work.with_peers]
    slow, jobs = [name for name in peers if name in SLOW_TO_COMPILE], min(jobs, len(works))
    if not slow or jobs < 2:
        return
    print(f"compiling the peers of {len(works)} cases in {jobs} processes", file=sys.stderr, flush=True)
    start = time.monotonic()
    idle: SimpleQueue[Worker] = SimpleQueue()

    def compile_peers(work: Workload) -> Measurement:
        worker = idle.get()
        try:
            return worker.measure(work, timeout)
        finally:
            if not worker.usable:
                worker.close()
                worker = Worker(work, slow, jobs)
            idle.put(worker)

    try:
        for work in works[:jobs]:
            idle.put(Worker(work, slow, jobs))
        with ThreadPoolExecutor(jobs) as threads:
            outcomes = list(threads.map(compile_peers, works))
    finally:
        while not idle.empty():
            idle.get().close()
    problems = Counter(each.failure or each.left_out.get("compiled") for each in outcomes)
    print(f"compiled {problems.pop(None, 0)} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    for problem, count in problems.most_common(MOST_LISTED):
        print(f"{count} not compiled: {problem}", file=sys.stderr)
