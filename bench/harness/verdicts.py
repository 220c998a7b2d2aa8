"""Holds a measurement to its case's targets, and puts the outcome in words."""

from dataclasses import asdict, fields
from typing import Any

from bench.harness.workload import (
    PEER_METRICS,
    UPPER_BOUNDS,
    YARDSTICKS,
    Case,
    Measurement,
    Metric,
    Record,
    Workload,
)

_WORDS = {
    "share": "{:.0%} of a copy",
    "copies": "{:.2f} copies",
    "lead": "{:.2f}x the best peer",
    "pytorch": "{:.2f}x PyTorch",
    "cost": "{:.2f}x PyTorch's time",
    "numpy": "{:.2f}x NumPy",
    "pyg": "{:.2f}x PyTorch Geometric",
    "usual": "{:.2f}x the usual speed",
    "neighbour": "{:.2f}x its neighbour",
    "products": "{:.2f}x the products' time",
    "us": "{:.1f} us",
    "gib": "{:.1f} GiB",
}
# Times are stated for an H200.
TIME_ALLOWANCE = {"H100": 1.45, "": 1.0}


def for_gpu(table: dict[str, float], gpu: str) -> float:
    return next(value for model, value in table.items() if model in gpu)


def judge(
    suite: str, case: Case, measurement: Measurement, neighbour: Measurement | None, gpu: str
) -> Record:
    """A target's `met` is None when what it compares with was not measured."""
    metrics = _metrics(measurement, neighbour)
    targets: dict[str, dict[str, Any]] = {}
    for metric, stated in case.targets.items():
        bound = stated * for_gpu(TIME_ALLOWANCE, gpu) if metric == "us" else stated
        if metric == "us" and case.h100_us and "H100" in gpu:
            bound = case.h100_us
        met = False if measurement.failure else None
        if metric in metrics:
            met = metrics[metric] <= bound if metric in UPPER_BOUNDS else metrics[metric] >= bound
        targets[metric] = {"bound": bound, "met": met}
    work = case.workload
    # Every record has the settings of every family, so that a reader of the file meets one set of keys.
    defaults = {field.name: field.default for kind in Workload.__subclasses__() for field in fields(kind)}
    return {
        "suite": suite,
        "label": work.label,
        "workload": defaults | asdict(work),
        **asdict(measurement),
        "metrics": metrics,
        "targets": targets,
    }


def _metrics(measurement: Measurement, neighbour: Measurement | None) -> dict[Metric, float]:
    if measurement.failure:
        return {}
    ratios = measurement.ratios
    metrics: dict[Metric, float] = {"us": measurement.seconds["softly"] * 1e6}
    if "copy" in ratios:
        metrics |= {"share": ratios["copy"], "copies": 1 / ratios["copy"]}
    if "products" in ratios:
        metrics["products"] = 1 / ratios["products"]
    if measurement.peak_bytes:
        metrics["gib"] = measurement.peak_bytes["softly"] / 2**30
    if peers := peer_ratios(ratios):
        metrics["lead"] = min(peers.values())
    for peer in PEER_METRICS:
        # A peer's forms share the first word of their names.
        if forms := [ratio for name, ratio in ratios.items() if name.split()[0] == peer]:
            metrics[peer] = min(forms)
    if "pytorch" in metrics:
        metrics["cost"] = 1 / metrics["pytorch"]
    if neighbour and not neighbour.failure:
        metrics["neighbour"] = ratios["copy"] / neighbour.ratios["copy"]
    return metrics


def peer_ratios(ratios: dict[str, float]) -> dict[str, float]:
    return {name: ratio for name, ratio in ratios.items() if name not in ("softly", *YARDSTICKS)}


def in_words(metric: str, value: float) -> str:
    return _WORDS[metric].format(value)


def target_in_words(metric: str, bound: float) -> str:
    return f"{'<=' if metric in UPPER_BOUNDS else '>='} {in_words(metric, bound)}"


def outcome(met: bool | None) -> str:
    return {True: "met", False: "MISSED", None: "not measured"}[met]


def progress_line(record: Record) -> str:
    if record["failure"]:
        return f"{record['label']}: FAILED, {record['failure']}"
    metrics, targets = record["metrics"], record["targets"]
    parts = [in_words(metric, metrics[metric]) for metric in ("us", "share", "lead") if metric in metrics]
    parts += [
        f"{target_in_words(m, target['bound'])} {outcome(target['met'])}" for m, target in targets.items()
    ]
    return f"{record['label']}: {', '.join(parts)}"
