"""The registry of the families of operations that the benchmark times. Each has a folder here."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import chain

from bench.harness.workload import Case, Layout, Suite

FAMILIES = ("softmax", "sampling", "losses", "linear", "divergences", "segments", "jitted")


def _suites() -> list[Suite]:
    modules = [*(f"{family}.suites" for family in FAMILIES), "random_cases"]
    return [suite for module in modules for suite in import_module(f"{__name__}.{module}").SUITES]


def suite_names(*devices: str) -> list[str]:
    return list({suite.name: None for device in devices for suite in _suites() if suite.device == device})


def cases_of(name: str, threads: Sequence[int]) -> Iterator[Case]:
    for suite in _suites():
        if suite.name == name:
            yield from suite.cases() if suite.device == "cuda" else chain(*map(suite.cases, threads))


def layouts() -> dict[str, Layout]:
    return {suite.name: suite.layout for suite in _suites() if suite.layout}
