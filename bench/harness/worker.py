"""Measures in a child process, so that a crash, a hang or a faulting kernel costs only its own case."""

import multiprocessing
import signal
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from bench.harness.contest import one_line
from bench.harness.workload import Measurement, Workload

_START_SECONDS = 300
_FIXED_IN_A_PROCESS = ("device", "threads", "instruction_set")


class Worker:
    """One device, at one thread count and instruction set. As one of some `warmers`, it only compiles."""

    def __init__(self, first: Workload, peers: Sequence[str], warmers: int = 0) -> None:
        self.first = first
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, first, peers, warmers))
        self.process.start()
        far_end.close()
        self.usable = True
        self.machine: dict[str, str] | None = None

    def serves(self, work: Workload) -> bool:
        return all(getattr(work, name) == getattr(self.first, name) for name in _FIXED_IN_A_PROCESS)

    def measure(self, work: Workload, timeout: float) -> Measurement:
        try:
            if self.machine is None:
                self.machine = self._receive(_START_SECONDS)
            self.pipe.send(work)
            answer: tuple[Measurement, bool] = self._receive(timeout)
            measurement, self.usable = answer
            return measurement
        except TimeoutError as error:
            failure = str(error)
        except (EOFError, ConnectionError):
            self.process.join()
            failure = f"the measuring process ended with status {self.process.exitcode}"
        self.usable = False
        return Measurement(failure=failure)

    def close(self) -> None:
        self.process.kill()
        self.process.join()

    def _receive(self, timeout: float) -> Any:
        if not self.pipe.poll(timeout):
            raise TimeoutError(f"no answer in {timeout:g} s")
        return self.pipe.recv()


def _serve(pipe: Connection, first: Workload, peers: Sequence[str], warmers: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports what it has, then ends this process
    timer: Any
    if first.device == "cuda":
        from bench.harness import cuda

        timer = cuda.Warmer(peers, warmers) if warmers else cuda.Timer(peers)
    else:
        from bench.harness import cpu

        timer = cpu.Timer(peers, first.threads, first.instruction_set)
    pipe.send(timer.machine())
    while True:
        work, measurement = pipe.recv(), Measurement()
        try:
            timer.measure(work, measurement)
        except Exception as problem:
            measurement.failure = one_line(problem)
        pipe.send((measurement, timer.is_usable()))
