"""What timing on any device has in common: contenders, checking them first, and taking turns."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import softly
from bench.families.softmax.reference import sampled_error
from bench.harness.workload import Measurement, Workload

# A contender computes from x into out, and returns where the result is, which may be its own memory instead.
Contender = Callable[[Any, Any], Any]
# A peer prepares a contender for a workload and for arrays that are laid out like the given ones.
Peer = Callable[[Workload, Any, Any], Contender]

# Peers promise less than softly. They are checked only so that a wrong result cannot post a time.
PEER_SLACK = 250
_PEER_ROUNDINGS = 4
_TURN_SECONDS = 0.004
_TURNS = 9
_FEWER_TURNS = 5  # when one call outlasts a turn


class Unsupported(Exception):
    """A peer has no way to run a workload."""


def one_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:200]
    return text if isinstance(error, Unsupported) else f"{type(error).__name__}: {text}"


def softly_contender(work: Workload) -> Contender:
    function, axis = getattr(softly, work.operation), work.axis
    if work.whole_call:
        return lambda x, out: function(x, axis)
    if work.in_place:
        return lambda x, out: function(out, axis, out=out)
    return lambda x, out: function(x, axis, out=out)


def admit(
    xp: Any,
    work: Workload,
    x: Any,
    out: Any,
    peers: Mapping[str, Peer],
    measurement: Measurement,
    to_array: Callable[[Any], Any] = lambda result: result,
    ours: Contender | None = None,
) -> dict[str, Contender]:
    """The contenders whose results are right. If softly's is wrong there are none.

    `ours` stands in for the plain call of softly.
    """
    fused = None
    if work.mask or work.gradient:
        from bench.families.softmax.fused import Fused  # the other workloads run without PyTorch

        fused = Fused(work, x)
        peers = {"pytorch": fused.pytorch} if "pytorch" in peers else {}

    gives_nan = work.logits == "all -inf"

    def error_of(contender: Contender, in_place: bool = False, slack: float = 1) -> float:
        out[...] = x if in_place else 0 if gives_nan else float("nan")
        result = to_array(contender(x, out))
        if gives_nan:
            return 0 if xp.isnan(result).all() else math.inf
        if fused:
            return fused.error(result, is_peer=slack > 1)
        return sampled_error(xp, work.operation, x, result, work.axis, work.out_dtype, slack)

    contenders = {"softly": ours or (fused.ours if fused else softly_contender(work))}
    if fused:
        measurement.plan = fused.plan()
    else:
        measurement.plan = softly.explain(x, work.axis, operation=work.operation, out=out)  # type: ignore[arg-type]
    if not measurement.accept(error_of(contenders["softly"], work.in_place)):
        return {}
    for name, peer in peers.items():
        if not work.with_peers or (work.whole_call and work.device == "cuda" and name != "pytorch"):
            continue
        try:
            contender = peer(work, x, out)
            if error_of(contender, slack=PEER_SLACK) > _PEER_ROUNDINGS:
                raise Unsupported("its result is wrong")
            contenders[name] = contender
        except Exception as problem:
            measurement.left_out[name] = one_line(problem)
    return contenders


def take_turns(
    contenders: Mapping[str, Contender], x: Any, out: Any, measurement: Measurement, wait: Callable[[], None]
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
        while turn(contender, calls) * calls < _TURN_SECONDS:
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
