"""Measures a list of cases, showing progress and saving the results as they come."""

import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import softly
from bench.harness.verdicts import judge, progress_line
from bench.harness.worker import Worker
from bench.harness.workload import Case, Measurement, Record, Workload

# Replacing a worker takes seconds, and the rest of a suite that keeps losing them would fare no better.
_MOST_LOST_WORKERS = 2


class Run:
    def __init__(self, peers: Mapping[str, Sequence[str]], timeout: float) -> None:
        self.peers = peers  # for each device
        self.timeout = timeout
        self.results: Record = {"machine": {"softly": softly.__version__}, "cases": []}
        self.measured: dict[Workload, Measurement] = {}
        self.lost_workers: Counter[str] = Counter()
        self.worker: Worker | None = None

    def measure_all(self, cases: Sequence[tuple[str, Case]], path: Path) -> None:
        """Each case comes with the name of its suite."""
        try:
            for number, (suite, case) in enumerate(cases, 1):
                neighbour = self._measure(suite, case.neighbour) if case.neighbour else None
                measurement = self._measure(suite, case.workload)
                record = judge(suite, case, measurement, neighbour, self.results["machine"].get("gpu", ""))
                self.results["cases"].append(record)
                path.write_text(json.dumps(self.results))
                print(f"[{number}/{len(cases)}] {progress_line(record)}", file=sys.stderr, flush=True)
        finally:
            self._dismiss_worker()

    def _measure(self, suite: str, work: Workload) -> Measurement:
        if work in self.measured:
            return self.measured[work]
        if self.lost_workers[suite] >= _MOST_LOST_WORKERS:
            return Measurement(failure=f"not run, after {_MOST_LOST_WORKERS} crashes or hangs in its suite")
        measurement = self._attempt(work)
        failure, had_peers = measurement.failure, work.with_peers and self.peers[work.device]
        if failure and had_peers and not self.worker:  # a peer may be what crashed, hung or faulted
            measurement = self._attempt(replace(work, with_peers=False))
            if not measurement.failure:
                measurement.left_out["every peer"] = f"the case ran only without them, after: {failure}"
        if measurement.failure and not self.worker:
            self.lost_workers[suite] += 1
        self.measured[work] = measurement
        return measurement

    def _attempt(self, work: Workload) -> Measurement:
        """It leaves no worker if the workload spoils one."""
        if not self.worker or not self.worker.serves(work):
            self._dismiss_worker()
            self.worker = Worker(work, self.peers[work.device])
        measurement = self.worker.measure(work, self.timeout)
        for name, value in (self.worker.machine or {}).items():
            self.results["machine"].setdefault(name, value)
        if not self.worker.usable:
            self._dismiss_worker()
        return measurement

    def _dismiss_worker(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None
