"""What timing on any device has in common: contenders, checking them first, and taking turns."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from bench.harness.workload import Measurement, Workload

# A pair of x, which holds logits, and out. They are NumPy arrays on the CPU, and tensors on a GPU.
Slot = tuple[Any, Any]
# A contender computes from a slot and returns its result, which may be in its own memory instead of in out.
Contender = Callable[[Any, Any], Any]

_TURNS = 9
_FEWER_TURNS = 5  # when one call outlasts a turn


class Unsupported(Exception):
    """A peer has no way to run a workload."""


def one_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:200]
    return text if isinstance(error, Unsupported) else f"{type(error).__name__}: {text}"


class Task(NamedTuple):
    """What a family's `prepare(work, slots)` makes of a workload. Timed calls take turns at the slots."""

    ours: Contender
    # What makes each peer's contender. It may raise, which leaves the peer out.
    peers: Mapping[str, Callable[[], Contender]]
    # Runs a contender on the first slot, and gives its error against float64 as a fraction of its bound.
    # The second argument says whether it is a peer's.
    error: Callable[[Contender, bool], float]
    plan: str = ""
    # A peer runs if `--peers` chooses its own name, or else the name given here. With None it always runs.
    chosen_by: Mapping[str, str | None] = {}
    # They compute something else, so they are timed unchecked.
    yardsticks: Mapping[str, Contender] = {}


def admit(
    work: Workload, slots: Sequence[Slot], chosen: Collection[str], measurement: Measurement
) -> dict[str, Contender]:
    """Those of softly and the chosen peers whose results are right. If softly's is wrong there are none."""
    task: Task = import_module(work.task).prepare(work, slots)
    measurement.plan, error = task.plan, task.error(task.ours, False)
    if not error <= 1:  # NaN fails too
        measurement.failure = f"wrong result: the error is {error:.3g} times the bound"
        return {}
    measurement.error, contenders = error, {"softly": task.ours, **task.yardsticks}
    for name, make in task.peers.items():
        if not work.with_peers or task.chosen_by.get(name, name) not in (*chosen, None):
            continue
        try:
            contender = make()
            if not task.error(contender, True) <= 1:
                raise Unsupported("its result is wrong")
            contenders[name] = contender
        except Exception as problem:
            measurement.left_out[name] = one_line(problem)
    return contenders


def run_once(work: Workload, slot: Slot, names: Collection[str], measurement: Measurement) -> None:
    """Calls those of the named peers that the workload has, unchecked, so that they compile."""
    for name, make in import_module(work.task).prepare(work, [slot]).peers.items():
        try:
            if name in names:
                make()(*slot)
        except Exception as problem:
            measurement.left_out[name] = one_line(problem)


def take_turns(
    contenders: Mapping[str, Contender],
    x: Any,
    out: Any,
    measurement: Measurement,
    wait: Callable[[], None],
    least_seconds: float = 0.004,
) -> None:
    """Times by the wall clock, and keeps the median of each round's ratios. `wait` ends a turn."""

    def turn(contender: Contender, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            contender(x, out)
        wait()
        return (time.perf_counter() - start) / calls

    def calls_in_a_turn(contender: Contender) -> int:
        calls = 1
        while turn(contender, calls) * calls < least_seconds:
            calls *= 2
        return calls

    calls = {name: calls_in_a_turn(contender) for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_TURNS if calls["softly"] > 1 else _FEWER_TURNS):
        for name, contender in contenders.items():
            _let_other_threads_sleep()
            if calls[name] > 1:  # short enough for sleeping threads and a cold cache to matter
                turn(contender, calls[name] // 2)
            times[name].append(turn(contender, calls[name]))
    for name, seconds in times.items():
        measurement.seconds[name] = statistics.median(seconds)
        measurement.ratios[name] = _median_ratio(seconds, times["softly"])


def _median_ratio(theirs: Sequence[float], ours: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=True))


def _let_other_threads_sleep() -> None:
    """A library's idle workers spin for a while, and would take a core from the next contender."""
    pause = 0.005
    for _ in range(60):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 5:
            return
