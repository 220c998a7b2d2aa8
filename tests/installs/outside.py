"""Runs the tools that a user would."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, **variables):
    """Gives all that the command printed, unless it fails."""
    process = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout[-8000:]
    return process.stdout


def build_and_run_consumer(*arguments, **variables):
    log = run(
        "cmake", "-S", ROOT / "tests/installs/consumer", "-B", ".", "-G", "Ninja", *arguments, **variables
    )
    run("cmake", "--build", ".", "--parallel", len(os.sched_getaffinity(0)), **variables)
    run("./from_c")
    run("./from_cpp")
    return log
