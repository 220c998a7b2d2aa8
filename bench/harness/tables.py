"""The results as Markdown tables, which also read well in a terminal."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from bench.harness.verdicts import in_words, outcome, peer_ratios, target_in_words
from bench.harness.workload import PEER_METRICS, Layout, Record

MOST_LISTED = 12
MISS = "!"


def report(results: Record, layouts: Mapping[str, Layout]) -> str:
    """`layouts` has the suites that are not reported case by case."""
    records, machine = results["cases"], results["machine"]
    sections = ["; ".join(f"{name}: {' '.join(value.split())}" for name, value in machine.items())]
    for suite, cases in grouped(records, lambda record: record["suite"]).items():
        sections += [f"### {suite}", *layouts.get(suite, case_by_case)(cases, machine.get("gpu", ""))]
    return "\n\n".join([*sections, "\n".join(_closing_lines(records))])


def grouped(records: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. A column with nothing under its heading is dropped."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [
        [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        for row in zip(*columns, strict=True)
    ]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(record: Record, metric: str) -> str:
    if record["failure"]:
        return "FAIL"
    if (value := record["metrics"].get(metric)) is None:
        return ""
    missed = record["targets"].get(metric, {}).get("met") is False
    return (f"{100 * value:.0f}" if metric == "share" else f"{value:.2f}") + MISS * missed


def case_by_case(cases: Sequence[Record], _gpu: str) -> Iterator[str]:
    rows = [["case", "us", "% of a copy", "x neighbour", "x the best peer", "target", "outcome"]]
    for record in cases:
        peers, targets = peer_ratios(record["ratios"]), record["targets"]
        rows.append(
            [
                record["label"],
                f"{record['metrics']['us']:.1f}" if record["metrics"] else "FAIL",
                cell(record, "share").rstrip(MISS) if record["metrics"] else "",
                cell(record, "neighbour").rstrip(MISS) if record["metrics"] else "",
                f"{min(peers.values()):.2f} {min(peers, key=peers.__getitem__)}" if peers else "",
                ", ".join(target_in_words(metric, target["bound"]) for metric, target in targets.items()),
                ", ".join(_outcome_with_value(record, metric) for metric in targets),
            ]
        )
    yield table(rows)


def _outcome_with_value(record: Record, metric: str) -> str:
    text = outcome(record["targets"][metric]["met"])
    metrics = record["metrics"]
    has_no_column = metric in metrics and (
        metric in ("copies", "cost", "products", "gib")
        or (metric in PEER_METRICS and metrics[metric] != metrics.get("lead"))
    )
    return f"{text} ({in_words(metric, metrics[metric])})" if has_no_column else text


def _closing_lines(records: Sequence[Record]) -> Iterator[str]:
    absences = Counter((name, reason) for record in records for name, reason in record["left_out"].items())
    for (name, reason), count in absences.most_common(MOST_LISTED):
        yield f"- {name} is left out of {count} of the cases: {reason}"
    failures = grouped((record for record in records if record["failure"]), lambda record: record["failure"])
    for reason, failed in list(failures.items())[:MOST_LISTED]:
        others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
        yield f"- FAILED: {failed[0]['label']}{others}: {reason}"
    outcomes = Counter(target["met"] for record in records for target in record["targets"].values())
    worst = max((record["error"] or 0 for record in records), default=0)
    yield (
        f"- {len(records)} cases, {sum(map(len, failures.values()))} failed. The targets of single cases: "
        f"{outcomes[True]} met, {outcomes[False]} missed, {outcomes[None]} not measured. "
        f"The worst error of a timed result is {worst:.2f} of the bound."
    )
