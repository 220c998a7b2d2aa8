"""The reports of the suites that vary the row length, with a line for each type and operation."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.families.softmax.workload import ROW_LENGTHS
from bench.harness.tables import MISS, MOST_LISTED, cell, grouped, table
from bench.harness.verdicts import for_gpu, outcome, peer_ratios, target_in_words
from bench.harness.workload import Record

_TITLES = {"lead": "x the best peer", "pytorch": "x PyTorch", "share": "% of a copy"}


def series_of(record: Record) -> str:
    """What the cases of one line have in common, when only the row length differs."""
    work = record["workload"]
    if work["device"] == "cuda":
        return f"{work['dtype']} {work['operation']}"
    return f"{work['dtype']}, {work['note']}, {work['threads']} thread{'s' * (work['threads'] > 1)}"


def length_of(record: Record) -> int:
    return int(record["workload"]["shape"][-1])


def _grid(cases: Sequence[Record], metric: str) -> list[list[str]]:
    lines = [[_TITLES[metric], *map(str, ROW_LENGTHS)]]
    for name, line in grouped(cases, series_of).items():
        cells = {length_of(record): cell(record, metric) for record in line}
        lines.append([name, *(cells.get(length, "") for length in ROW_LENGTHS)])
    return lines


def cuda_rows(mean_targets: dict[str, float], cases: Sequence[Record], gpu: str) -> Iterator[str]:
    mean_target = for_gpu(mean_targets, gpu)
    heading, *lines = _grid(cases, "share")
    series = grouped(cases, series_of)
    for line in lines:
        shares = [record["metrics"]["share"] for record in series[line[0]] if not record["failure"]]
        mean = statistics.geometric_mean(shares) if len(shares) == len(ROW_LENGTHS) else None
        line.append("" if mean is None else f"{100 * mean:.1f} {outcome(mean >= mean_target)}")
    yield table([[*heading, f"mean >= {100 * mean_target:.0f}"], *lines])
    yield from grids(["lead"], cases, gpu)


def grids(metrics: Sequence[str], cases: Sequence[Record], _gpu: str) -> Iterator[str]:
    """A table for each of the metrics that was measured, and a note on the targets."""
    for metric in metrics:
        if any(metric in record["metrics"] for record in cases):
            yield table(_grid(cases, metric))
    yield _targets_note(cases)


def _targets_note(cases: Sequence[Record]) -> str:
    bounds = defaultdict(set)
    for record in cases:
        for metric, target in record["targets"].items():
            bounds[metric].add(target["bound"])
    targets = [
        target_in_words(metric, min(values))
        + (f" (up to {max(values):.2f}x, by case)" if len(values) > 1 else "")
        for metric, values in bounds.items()
    ]
    peers = sorted({name for record in cases for name in peer_ratios(record["ratios"])})
    return f"Targets: {'; '.join(targets)}. {MISS} marks a miss. Peers: {', '.join(peers) or 'none'}."


def sweep(cases: Sequence[Record], _gpu: str) -> Iterator[str]:
    rows = [["% of a copy", "lengths", "median", "target", "missed", "slowest (length: %)", "least lead"]]
    for name, line in grouped(cases, series_of).items():
        ranked = sorted(line, key=lambda record: record["metrics"].get("share", 0))
        missed = sum(not record["targets"]["share"]["met"] for record in line)
        slowest = (f"{length_of(r)}: {cell(r, 'share')}" for r in ranked[: min(max(missed, 3), MOST_LISTED)])
        target = f">= {100 * line[0]['targets']['share']['bound']:.0f}"
        median = cell(ranked[len(line) // 2], "share")
        worst = min(line, key=lambda record: record["metrics"].get("lead", math.inf))
        lead = f"{length_of(worst)}: {cell(worst, 'lead')}" if "lead" in worst["metrics"] else ""
        rows.append([name, str(len(line)), median, target, str(missed), ", ".join(slowest), lead])
    yield table(rows)
