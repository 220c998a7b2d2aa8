"""Draws speed against row length, beside the copy and the peers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.families.softmax.tables import length_of, series_of
from bench.harness.tables import grouped
from bench.harness.workload import Record

# Each contender's name, colour and marker. The colours stay apart for colour-blind readers.
_STYLES = {
    "softly": ("softly", "#0072B2", "o"),
    "pytorch": ("PyTorch", "#D55E00", "s"),
    "compiled": ("torch.compile", "#E69F00", "^"),
    "triton": ("Triton", "#CC79A7", "v"),
    "cudnn": ("cuDNN", "#009E73", "D"),
    "onnxruntime": ("ONNX Runtime", "#009E73", "D"),
    "jax": ("JAX", "#CC79A7", "v"),
}
_MOST_PANELS = 2


def draw(results: Record, path: Path) -> None:
    """The first lines of the rows suite, or else of cpu-rows, with the sweep's lengths as dots."""
    suites = grouped(results["cases"], lambda record: record["suite"])
    cases = suites.get("rows") or suites.get("cpu-rows")
    if not cases:
        raise ValueError("the picture needs the results of the suite rows or cpu-rows")
    panels = list(grouped(cases, series_of).items())[:_MOST_PANELS]
    sweeps = grouped(suites.get("sweep", []), series_of)
    machine = results["machine"].get("gpu" if "rows" in suites else "cpu", "")

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    plots = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for plot, (name, line) in zip(plots, panels, strict=True):
        _panel(plot, line, sweeps.get(name, []))
        plot.set_title(f"{name}, {machine}", fontsize=10)
    plots[0].set_ylabel("speed, % of a copy's")
    plots[0].set_ylim(bottom=0)
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "softly"}):  # the same results give the same file
        figure.savefig(path, metadata={"Date": None})


def _panel(plot: Any, line: Sequence[Record], sweep: Sequence[Record]) -> None:
    plot.axhline(100, color="#555555", linestyle="--", linewidth=1, label="copy")
    for contender, (name, colour, marker) in _STYLES.items():
        if points := _points(line, contender):
            width, layer = (2.2, 3) if contender == "softly" else (1.1, 2)
            plot.plot(
                *points, label=name, color=colour, marker=marker, markersize=4, linewidth=width, zorder=layer
            )
    if points := _points(sweep, "softly"):
        plot.scatter(*points, label="softly, random lengths", color=_STYLES["softly"][1], s=7, alpha=0.4)
    plot.set_xscale("log")
    plot.xaxis.set_major_formatter("{x:,.0f}")
    plot.set_xlabel("row length")
    plot.grid(color="#EEEEEE")
    plot.spines[["top", "right"]].set_visible(False)


def _points(records: Sequence[Record], contender: str) -> list[tuple[float, ...]]:
    """The lengths, then the contender's speeds as percentages of a copy's; or nothing."""
    timed = [record for record in records if {contender, "copy"} <= record["ratios"].keys()]
    pairs = [(length_of(r), 100 * r["ratios"]["copy"] / r["ratios"][contender]) for r in timed]
    return list(zip(*pairs, strict=True))
