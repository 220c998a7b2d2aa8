"""The command line: results, summaries, and one clear line for each thing that can go wrong."""

import io
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import softly
from softly._cli import main
from support import OPERATIONS, assert_right, logits, python

X = logits(30, 200)


def npy(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.npy").write_bytes(npy(X))
    (tmp_path / "out.npy").write_bytes(b"precious")
    return tmp_path


def assert_failed_cleanly(folder, printed, message):
    assert printed.count("\n") == 1
    assert printed.startswith("softly: ")
    assert message in printed
    assert (folder / "out.npy").read_bytes() == b"precious"
    assert sorted(path.name for path in folder.iterdir()) == ["out.npy", "x.npy"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_result_is_written_quietly(operation, backend, capsys):
    assert (
        main([operation.replace("_", "-"), "x.npy", "--axis", "0", "--backend", backend, "-o", "out.npy"])
        == 0
    )
    assert_right(operation, X, np.load("out.npy"), 0)
    assert capsys.readouterr() == ("", "")


def test_the_output_may_be_the_input_through_a_link_and_keeps_its_mode(folder):
    (folder / "x.npy").chmod(0o640)
    (folder / "link").symlink_to("x.npy")
    assert main(["softmax", "x.npy", "-o", "link"]) == 0
    assert_right("softmax", X, np.load("x.npy"))
    assert (folder / "link").is_symlink()
    assert (folder / "x.npy").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("x", "line"),
    [
        (np.zeros((50, 4), np.float32), "result: float32 [50, 4], from 0.25 to 0.25"),
        (np.array([[np.nan, 1], [1, 1]]), "result: float64 [2, 2], from 0.5 to 0.5, 2 NaN"),
        (np.zeros((9, 9, 9, 10), int), "result: float64 [9, 9, 9, 10], from 0.1 to 0.1"),
        (np.zeros((3, 0)), "result: float64 [3, 0]"),
        (np.float16(3), "result: float16 [], from 1 to 1"),
    ],
)
def test_without_an_output_a_short_summary_is_printed(x, line, capsys):
    np.save("x.npy", x)
    assert main(["softmax", "x.npy"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == line
    assert len(lines) < 40


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "cannot read x.npy", id="empty"),
        pytest.param(b"1,2,3\n4,5,6\n", "cannot read x.npy", id="text"),
        pytest.param(npy(X)[:-1], "cannot read x.npy", id="cut short"),
        pytest.param(npy(X).replace(b"}", b"{", 1), "cannot read x.npy", id="damaged header"),
        pytest.param(npy(X, np.savez), "it is a zip archive, as a .npz file is", id="npz"),
        pytest.param(npy(X.astype(ml_dtypes.bfloat16)), "NumPy does not record bfloat16", id="bfloat16"),
        pytest.param(npy(np.array([{}])), "cannot read x.npy", id="pickle"),
        pytest.param(npy(X * 1j), "x.npy: x has dtype complex64", id="complex"),
    ],
)
def test_a_bad_file_gets_one_line(content, message, folder, capsys):
    (folder / "x.npy").write_bytes(content)
    assert main(["softmax", "x.npy", "-o", "out.npy"]) == 1
    assert_failed_cleanly(folder, capsys.readouterr().err, message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.npy", "-o", "out.npy"], "cannot read absent.npy as a .npy file: No such file"),
        (["x.npy", "--axis", "2", "-o", "out.npy"], "axis is 2"),
        (["x.npy", "-o", "absent/out.npy"], "cannot write absent/out.npy: No such file"),
        (["x.npy", "-o", "."], "not a regular file"),
    ],
)
def test_a_bad_argument_gets_one_line(arguments, message, folder, capsys):
    assert main(["softmax", *arguments]) == 1
    assert_failed_cleanly(folder, capsys.readouterr().err, message)


def test_a_read_only_output_is_refused(folder, capsys):
    (folder / "out.npy").chmod(0o444)
    assert main(["softmax", "x.npy", "-o", "out.npy"]) == 1
    assert_failed_cleanly(folder, capsys.readouterr().err, "cannot write out.npy: it is read-only")


def test_an_output_that_only_others_may_write_is_refused(folder, capsys, monkeypatch):
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    assert main(["softmax", "x.npy", "-o", "out.npy"]) == 1
    assert_failed_cleanly(folder, capsys.readouterr().err, "cannot write out.npy: it is read-only")


def test_the_input_may_be_a_pipe(folder):
    x = logits(300, 200)  # more than a pipe holds at once
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as writer:
        writer.submit((folder / "pipe").write_bytes, npy(x))
        assert main(["softmax", "pipe", "-o", "out.npy"]) == 0
    assert_right("softmax", x, np.load("out.npy"))


def test_a_write_that_fails_halfway_leaves_the_old_output_whole(folder):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (X.nbytes // 2, X.nbytes // 2))

    process = python("-B", "-m", "softly", "softmax", "x.npy", "-o", "out.npy", preexec_fn=limit_file_size)
    assert process.returncode == 1
    assert_failed_cleanly(folder, process.stderr, "cannot write out.npy")


def test_info_describes_each_back_end_or_says_why_it_is_missing():
    process = python("-m", "softly", "info")
    assert process.returncode == 0
    assert process.stdout.startswith(f"softly {softly.__version__}\ncpu: available\n  ")
    assert f"\ncuda: {'available' if 'cuda' in softly.backends() else 'missing'}\n  " in process.stdout
