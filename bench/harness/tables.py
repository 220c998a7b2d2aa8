"""The results as Markdown tables, which also read well in a terminal."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from bench.families.softmax.suites import ROW_LENGTHS, ROW_MEAN_TARGET, for_gpu
from bench.harness.verdicts import in_words, outcome, peer_ratios, target_in_words
from bench.harness.workload import PEER_METRICS, Record

_MOST_LISTED = 12
_MISS = "!"


def report(results: Record) -> str:
    records, machine = results["cases"], results["machine"]
    sections = ["; ".join(f"{name}: {' '.join(value.split())}" for name, value in machine.items())]
    for suite, cases in grouped(records, lambda record: record["suite"]).items():
        sections.append(f"### {suite}")
        if suite == "rows":
            sections += _cuda_rows(cases, for_gpu(ROW_MEAN_TARGET, machine.get("gpu", "")))
        elif suite == "cpu-rows":
            sections += _cpu_rows(cases)
        elif suite == "cpu-avx2":
            sections += [_table(_grid("x PyTorch", cases, "pytorch")), _targets_note(cases)]
        else:
            sections.append(_sweep(cases) if suite == "sweep" else _case_by_case(cases))
    return "\n\n".join([*sections, "\n".join(_closing_lines(records))])


def grouped(records: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def series_of(record: Record) -> str:
    """What the cases of one line have in common, when only the row length differs."""
    work = record["workload"]
    if work["device"] == "cuda":
        return f"{work['dtype']} {work['operation']}"
    return f"{work['dtype']}, {work['note']}, {work['threads']} thread{'s' * (work['threads'] > 1)}"


def length_of(record: Record) -> int:
    return int(record["workload"]["shape"][-1])


def share_of(record: Record, contender: str) -> float | None:
    """Any contender's speed as a share of a copy's."""
    ratios = record["ratios"]
    return ratios["copy"] / ratios[contender] if contender in ratios and "copy" in ratios else None


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. A column with nothing under its heading is dropped."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [
        [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        for row in zip(*columns, strict=True)
    ]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(record: Record, metric: str) -> str:
    if record["failure"]:
        return "FAIL"
    if (value := record["metrics"].get(metric)) is None:
        return ""
    missed = record["targets"].get(metric, {}).get("met") is False
    return (f"{100 * value:.0f}" if metric == "share" else f"{value:.2f}") + _MISS * missed


def _line(name: str, cases: Sequence[Record], cell: Callable[[Record], str]) -> list[str]:
    cells = {length_of(record): cell(record) for record in cases}
    return [name, *(cells.get(length, "") for length in ROW_LENGTHS)]


def _grid(title: str, cases: Sequence[Record], metric: str) -> list[list[str]]:
    lines = [
        _line(name, line, lambda r: _cell(r, metric)) for name, line in grouped(cases, series_of).items()
    ]
    return [[title, *map(str, ROW_LENGTHS)], *lines]


def _cuda_rows(cases: Sequence[Record], mean_target: float) -> Iterator[str]:
    heading, *lines = _grid("% of a copy", cases, "share")
    series = grouped(cases, series_of)
    for line in lines:
        shares = [record["metrics"]["share"] for record in series[line[0]] if not record["failure"]]
        mean = statistics.geometric_mean(shares) if len(shares) == len(ROW_LENGTHS) else None
        line.append("" if mean is None else f"{100 * mean:.1f} {outcome(mean >= mean_target)}")
    yield _table([[*heading, f"mean >= {100 * mean_target:.0f}"], *lines])
    if any("lead" in record["metrics"] for record in cases):
        yield _table(_grid("x the best peer", cases, "lead"))
    yield _targets_note(cases)


def _cpu_rows(cases: Sequence[Record]) -> Iterator[str]:
    for title, metric in [("x the best peer", "lead"), ("x PyTorch", "pytorch"), ("% of a copy", "share")]:
        if any(metric in record["metrics"] for record in cases):
            yield _table(_grid(title, cases, metric))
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
    return f"Targets: {'; '.join(targets)}. {_MISS} marks a miss. Peers: {', '.join(peers) or 'none'}."


def _sweep(cases: Sequence[Record]) -> str:
    rows = [["% of a copy", "lengths", "median", "target", "missed", "slowest (length: %)"]]
    for name, line in grouped(cases, series_of).items():
        ranked = sorted(line, key=lambda record: record["metrics"].get("share", 0))
        missed = sum(not record["targets"]["share"]["met"] for record in line)
        slowest = (
            f"{length_of(r)}: {_cell(r, 'share')}" for r in ranked[: min(max(missed, 3), _MOST_LISTED)]
        )
        target = f">= {100 * line[0]['targets']['share']['bound']:.0f}"
        rows.append(
            [
                name,
                str(len(line)),
                _cell(ranked[len(line) // 2], "share"),
                target,
                str(missed),
                ", ".join(slowest),
            ]
        )
    return _table(rows)


def _case_by_case(cases: Sequence[Record]) -> str:
    rows = [["case", "us", "% of a copy", "x neighbour", "x the best peer", "target", "outcome"]]
    for record in cases:
        peers, targets = peer_ratios(record["ratios"]), record["targets"]
        rows.append(
            [
                record["label"],
                f"{record['metrics']['us']:.1f}" if record["metrics"] else "FAIL",
                _cell(record, "share").rstrip(_MISS) if record["metrics"] else "",
                _cell(record, "neighbour").rstrip(_MISS) if record["metrics"] else "",
                f"{min(peers.values()):.2f} {min(peers, key=peers.__getitem__)}" if peers else "",
                ", ".join(target_in_words(metric, target["bound"]) for metric, target in targets.items()),
                ", ".join(_outcome_with_value(record, metric) for metric in targets),
            ]
        )
    return _table(rows)


def _outcome_with_value(record: Record, metric: str) -> str:
    text = outcome(record["targets"][metric]["met"])
    metrics = record["metrics"]
    has_no_column = metric in metrics and (
        metric == "copies" or (metric in PEER_METRICS and metrics[metric] != metrics.get("lead"))
    )
    return f"{text} ({in_words(metric, metrics[metric])})" if has_no_column else text


def _closing_lines(records: Sequence[Record]) -> Iterator[str]:
    absences = Counter((name, reason) for record in records for name, reason in record["left_out"].items())
    for (name, reason), count in absences.most_common(_MOST_LISTED):
        yield f"- {name} is left out of {count} of the cases: {reason}"
    failures = grouped((record for record in records if record["failure"]), lambda record: record["failure"])
    for reason, failed in list(failures.items())[:_MOST_LISTED]:
        others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
        yield f"- FAILED: {failed[0]['label']}{others}: {reason}"
    outcomes = Counter(target["met"] for record in records for target in record["targets"].values())
    worst = max((record["error"] or 0 for record in records), default=0)
    yield (
        f"- {len(records)} cases, {sum(map(len, failures.values()))} failed. The targets of single cases: "
        f"{outcomes[True]} met, {outcomes[False]} missed, {outcomes[None]} not measured. "
        f"The worst error of a timed result is {worst:.2f} of the bound."
    )
