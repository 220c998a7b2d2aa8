"""A large NumPy result takes over the memory of one that was freed, and is an ordinary array all the same."""

import ctypes

import numpy as np
import pytest

import softly
from support import logits

ROW = logits(1024)
MEBIBYTE = 1 << 20


def large(mebibytes):
    return np.broadcast_to(ROW, (mebibytes * MEBIBYTE // ROW.nbytes, ROW.size))


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated_mebibytes():
    """What glibc has handed out, in mappings of their own and from its heaps."""
    report = ctypes.CDLL(None).mallinfo2
    report.restype = MallocInfo
    counts = report().counts
    return (counts[4] + counts[7]) / MEBIBYTE


def test_results_that_are_alive_keep_their_own_values_while_others_come_and_go():
    alive = []
    for turn, mebibytes in enumerate([40, 40, 64, 33, 40, 48]):
        alive = [*alive[-1:], (turn + 1, softly.softmax(large(mebibytes), scale=turn + 1))]
        for scale, result in alive:
            assert (result == softly.softmax(ROW, scale=scale)).all()


def test_one_freed_result_is_kept_and_the_next_takes_its_place():
    results = [softly.softmax(large(64)) for _ in range(3)]
    with_three = allocated_mebibytes()
    results.clear()
    assert allocated_mebibytes() == pytest.approx(with_three - 2 * 64, abs=8)
    results.append(softly.softmax(large(64)))
    assert allocated_mebibytes() == pytest.approx(with_three - 2 * 64, abs=8)


def test_other_arrays_are_left_to_numpy():
    result = softly.softmax(large(64))
    before = allocated_mebibytes()
    np.empty_like(result)
    assert allocated_mebibytes() == pytest.approx(before, abs=8)


@pytest.mark.parametrize("rows", [0, 2, 20000])
def test_a_large_result_owns_its_data_and_can_be_resized(rows):
    result = softly.softmax(large(40))
    assert result.flags.owndata
    result.resize((rows, ROW.size), refcheck=False)
    assert result.shape == (rows, ROW.size)
    assert (result[: len(large(40))] == softly.softmax(ROW)).all()
    assert not result[len(large(40)) :].any()
