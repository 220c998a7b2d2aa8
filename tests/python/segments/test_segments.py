"""The operations on segments, in each framework, and their benchmark."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import softly
from bench.families.segments.suites import cpu_segments, cuda_segments, lengths_of
from bench.harness.contest import admit
from bench.harness.workload import Measurement
from support import DTYPES, OPERATIONS, assert_right, logits, missing_gpu, pytorch_geometric

OFFSETS = np.array([0, 3, 4, 44, 3000])
INDEX = np.random.default_rng(0).permutation(np.repeat(np.arange(4), np.diff(OFFSETS)))


@pytest.mark.parametrize("heads", [(), (2, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_segment_is_right_and_has_the_same_bits_by_any_description(operation, dtype, heads):
    function, x = getattr(softly, f"segment_{operation}"), logits(3000, *heads, dtype=dtype)
    result = function(x, index=INDEX, num_segments=4)
    assert result.dtype == x.dtype
    for segment in range(4):
        own = segment == INDEX
        assert_right(operation, x[own], result[segment if operation == "logsumexp" else own], axis=0)
    offsets, order = softly.group_segments(INDEX.astype(np.int32), 4)
    assert (offsets.dtype, offsets.tolist()) == (np.int32, OFFSETS.tolist())
    assert np.array_equal(order, INDEX.argsort(kind="stable"))
    assert np.array_equal(function(x, offsets=offsets, order=order), result)
    assert np.array_equal(
        function(x[order], offsets=OFFSETS), result if operation == "logsumexp" else result[order]
    )


def test_lists_are_taken_and_an_empty_segment_has_a_logsumexp_of_minus_infinity():
    assert softly.segment_logsumexp([5.0], offsets=[0, 0, 1]).tolist() == [-np.inf, 5]


def test_jax_arrays_give_jax_arrays():
    jax = pytest.importorskip("jax")
    x = logits(3000, 2)
    result = softly.segment_softmax(jax.device_put(x), index=jax.device_put(INDEX), num_segments=4)
    assert isinstance(result, jax.Array)
    assert np.allclose(result, softly.segment_softmax(x, index=INDEX, num_segments=4), atol=0)


@pytest.mark.gpu
def test_cupy_arrays_get_the_values_of_the_cpu():
    try:
        import cupy
    except ImportError:
        missing_gpu("CuPy is not installed")
    x = logits(3000, 2)
    result = softly.segment_softmax(cupy.asarray(x), index=cupy.asarray(INDEX), num_segments=4)
    assert np.allclose(result.get(), softly.segment_softmax(x, index=INDEX, num_segments=4), atol=0)


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        ({}, TypeError, "give exactly one"),
        ({"offsets": OFFSETS, "index": INDEX}, TypeError, "give exactly one"),
        ({"offsets": OFFSETS, "num_segments": 4}, TypeError, "num_segments is given with offsets"),
        ({"index": INDEX}, TypeError, "num_segments is None"),
        ({"index": INDEX, "order": INDEX, "num_segments": 4}, TypeError, "order is given with index"),
        ({"index": INDEX, "num_segments": 3}, ValueError, r"index\[\d+\] is 3"),
        ({"index": INDEX, "num_segments": -1}, ValueError, "num_segments is -1"),
        ({"index": INDEX[1:], "num_segments": 4}, ValueError, r"index has shape \[2999\]"),
        ({"index": INDEX[None], "num_segments": 4}, ValueError, r"index has shape \[1, 3000\]"),
        ({"offsets": OFFSETS / 1}, TypeError, "offsets has dtype float64"),
        ({"offsets": OFFSETS[None]}, ValueError, r"offsets has shape \[1, 5\]"),
        ({"offsets": OFFSETS[::-1]}, ValueError, "offsets runs from 3000 to 0"),
    ],
)
def test_a_bad_description_is_refused_by_name(groups, error, message):
    with pytest.raises(error, match=message):
        softly.segment_logsumexp(logits(3000), **groups)


def test_the_benchmark_has_the_segments_that_it_names():
    skewed, _, extreme = (lengths_of(case.workload) for case in itertools.islice(cuda_segments(), 3))
    assert (len(skewed), skewed.sum(), skewed.max()) == (500_000, 48_000_000, 50_000)
    assert sorted(set(extreme)) == [3, 10_000_000]


@pytest.mark.parametrize("case", list(cpu_segments(0)), ids=lambda case: case.workload.label)
def test_the_benchmark_times_only_a_right_result(case, monkeypatch):
    pytorch_geometric()
    work = replace(case.workload, shape=(1300, *case.workload.shape[1:]))
    x, right = logits(*work.shape), softly.segment_softmax
    assert {"softly", "pyg index"} <= set(admit(work, [(x, None)], ["pytorch"], Measurement()))
    monkeypatch.setattr(softly, "segment_softmax", lambda x, **groups: right(x, **groups) * 1.0001)
    assert not admit(work, [(x, None)], ["pytorch"], Measurement())
