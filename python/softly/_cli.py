"""The command line: softmax of a .npy file, and what this build can do on this machine."""

import argparse
import io
import os
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array, write_array
from numpy.typing import NDArray

import softly
from softly import _backends

_OPERATIONS = {"softmax": softly.softmax, "log-softmax": softly.log_softmax, "logsumexp": softly.logsumexp}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if options.command == "info":
        print(_info())
        return 0
    try:
        if options.output:
            step = f"cannot write {options.output}"
            _check_replaceable(options.output)
        step = f"cannot read {options.file} as a .npy file"
        x = _load(options.file)
        step = str(options.file)
        result = np.asarray(_OPERATIONS[options.command](x, options.axis, backend=options.backend))
        if options.output:
            step = f"cannot write {options.output}"
            _save(options.output, result)
    except Exception as error:  # NumPy's reader raises many kinds of error for a damaged header
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        print(f"softly: {step}: {reason}", file=sys.stderr)
        return 1
    if not options.output:
        print(f"{options.command} of {x.dtype.name} {list(x.shape)} along axis {options.axis}")
        print(_summary(result))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="softly", description="Softmax at the speed of a memory copy.")
    parser.add_argument("--version", action="version", version=f"softly {softly.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in _OPERATIONS:
        command = commands.add_parser(name, help=f"the {name} of each row of a .npy file")
        command.add_argument("file", metavar="FILE.npy", type=Path)
        command.add_argument(
            "--axis", metavar="N", type=int, default=-1, help="the axis of the rows (default: the last)"
        )
        command.add_argument(
            "--backend",
            choices=_backends.BACKENDS,
            default="cpu",
            help="where to compute (default: cpu); the variable SOFTLY_VULKAN_DEVICE chooses vulkan's device",
        )
        command.add_argument(
            "-o", "--output", metavar="OUT.npy", type=Path, help="write the result instead of a summary"
        )
    commands.add_parser("info", help="the back ends and their devices, and why one is missing")
    return parser


def _info() -> str:
    lines = [f"softly {softly.__version__}"]
    for backend in _backends.BACKENDS:
        works, text = _backends.describe(backend)
        lines += [f"{backend}: {'available' if works else 'missing'}", textwrap.indent(text.rstrip(), "  ")]
    return "\n".join(lines)


def _summary(result: NDArray[Any]) -> str:
    line = f"result: {result.dtype.name} {list(result.shape)}"
    nans = np.count_nonzero(np.isnan(result))
    if nans < result.size:
        line += f", from {np.nanmin(result):.6g} to {np.nanmax(result):.6g}"
    if nans:
        line += f", {nans} NaN"
    edge = 3 if result.ndim <= 2 else 1
    return f"{line}\n{np.array2string(result, max_line_width=110, precision=6, threshold=60, edgeitems=edge)}"


def _load(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        source = file if file.seekable() else io.BytesIO(file.read())  # NumPy seeks, which a pipe cannot
        if source.read(2) == b"PK":
            raise ValueError("it is a zip archive, as a .npz file is; save one array with numpy.save")
        source.seek(0)
        array: NDArray[Any] = read_array(source, allow_pickle=False)
    if array.dtype.kind == "V" and array.dtype.names is None:
        raise ValueError(
            f"its elements are {array.dtype.itemsize} raw bytes each, since NumPy does not record "
            "bfloat16 and other types that it lacks; save the array as float32"
        )
    return array


def _check_replaceable(path: Path) -> None:
    """Renaming over a file asks only its folder's permission, so the file's own is checked here."""
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError("it exists, and is not a regular file")
    # os.access lets root write anything, so the mode counts too.
    if not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222:
        raise PermissionError("it is read-only")


def _save(path: Path, array: NDArray[Any]) -> None:
    """Replaces the file only once the new one is whole."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".softly-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            write_array(file, array)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
