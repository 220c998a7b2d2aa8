"""The benchmark's command line: chooses cases and peers, runs them, and reports."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import softly
from bench.families import cases_of, layouts, suite_names
from bench.families.softmax.workload import OPERATIONS, Softmax
from bench.harness.peers import PEERS, choose_peers
from bench.harness.run import Run
from bench.harness.tables import report
from bench.harness.warm import warm
from bench.harness.workload import SIZES, Case, Device, Record


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def shape(text: str) -> tuple[int, ...]:
    return tuple(positive(extent) for extent in text.replace("x", ",").split(","))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bench", description="Times softly beside a copy and its peers.")
    add = parser.add_argument
    names = sorted({name for peers in PEERS.values() for name in peers})
    add("--backend", choices=list(PEERS), help="default: cuda if it works, and otherwise cpu")
    add("--suite", nargs="+", choices=suite_names(*PEERS), help="default: all of the back end's")
    add("--shape", nargs="+", type=shape, help="your own shapes, such as 4096,50257, in place of suites")
    add("--axis", type=int, help="of your own shapes (default: -1)")
    add("--dtype", nargs="+", choices=list(SIZES), help="of your own shapes (default: f32); filters suites")
    add("--op", nargs="+", choices=OPERATIONS, help="of your own shapes (default: softmax); filters suites")
    add("--match", metavar="TEXT", nargs="+", help="keep the cases whose name holds one of these")
    add("--first", type=positive, metavar="N", help="keep only the first N of the chosen cases")
    add("--threads", nargs="+", type=positive, default=[1, 2], help="on the CPU (default: 1 2)")
    add("--peers", nargs="*", choices=[*names, "all"], help="default: those installed, except triton")
    add(
        "--jobs",
        type=positive,
        default=min(4, os.cpu_count() or 1),
        metavar="N",
        help="processes that compile the GPU's peers before any timing (default: %(default)s)",
    )
    add("--timeout", type=positive, default=120, metavar="SECONDS", help="for one case (default: 120)")
    add("--json", type=Path, default=Path("build/bench.json"), help="default: %(default)s")
    add("--load", nargs="+", type=Path, metavar="JSON", help="report saved results instead of measuring")
    add("--svg", type=Path, help="draw speed against row length")
    return parser


def choose_cases(options: argparse.Namespace) -> list[tuple[str, Case]]:
    if options.shape and options.suite:
        raise ValueError("give --shape or --suite, not both")
    if options.axis is not None and not options.shape:
        raise ValueError("--axis needs --shape")
    backend: Device = options.backend or ("cuda" if "cuda" in softly.backends() else "cpu")
    if options.shape:
        axis = -1 if options.axis is None else options.axis
        if not all(-len(extents) <= axis < len(extents) for extents in options.shape):
            raise ValueError(f"--axis is {axis}; it must be an axis of every shape")
        return [
            ("your shapes", Case(Softmax(backend, dtype, extents, axis, operation, threads)))
            for threads in (options.threads if backend == "cpu" else [0])
            for operation in options.op or ["softmax"]
            for dtype in options.dtype or ["f32"]
            for extents in options.shape
        ]
    cases = [
        (suite, case)
        for suite in options.suite or suite_names(backend)
        for case in cases_of(suite, options.threads)
        if case.workload.dtype in (options.dtype or SIZES)
        and (not options.op or case.workload.operation in options.op)
        and any(text in case.workload.label for text in options.match or [""])
    ]
    if not cases:
        raise ValueError("no case passes --dtype, --op and --match")
    return cases


def measure(options: argparse.Namespace) -> Record:
    cases = choose_cases(options)[: options.first]
    peers: dict[str, list[str]] = {}
    for device in sorted({case.workload.device for _, case in cases}):
        works, reason = softly._backends.describe(device)
        if not works or (device == "cuda" and not find_spec("torch")):
            raise ValueError("timing on the GPU needs PyTorch installed" if works else reason)
        peers[device] = choose_peers(device, options.peers)
        print(f"{device} peers: {', '.join(peers[device]) or 'none'} (see --peers)", file=sys.stderr)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    run = Run(peers, options.timeout)
    try:
        warm((case.workload for _, case in cases), peers.get("cuda", []), options.jobs, options.timeout)
        run.measure_all(cases, options.json)
    except KeyboardInterrupt:
        print(report(run.results, layouts()))
        sys.exit("interrupted")
    print(f"wrote {options.json}\n", file=sys.stderr)
    return run.results


def load(paths: Sequence[Path]) -> Record:
    """A later file's measurement of a case replaces an earlier one's."""
    machine: dict[str, str] = {}
    cases: dict[tuple[str, str], Record] = {}
    for path in paths:
        try:
            results = json.loads(path.read_text())
            machine |= results["machine"]
            cases |= {(record["suite"], record["label"]): record for record in results["cases"]}
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is not a file of this benchmark's results") from error
    return {"machine": machine, "cases": list(cases.values())}


def main(arguments: Sequence[str] | None = None) -> int:
    """Fails if a case does, by a wrong result or an error. A missed target is only reported."""
    parser = make_parser()
    options = parser.parse_args(arguments)
    try:
        results = load(options.load) if options.load else measure(options)
        print(report(results, layouts()))
        if options.svg:
            from bench.families.softmax.chart import draw

            draw(results, options.svg)
    except (OSError, ValueError) as error:
        parser.exit(2, f"bench: {error}\n")
    return int(any(record["failure"] for record in results["cases"]))


if __name__ == "__main__":
    sys.exit(main())
