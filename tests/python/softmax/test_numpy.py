"""The three operations on NumPy arrays: what goes in, what comes out, and where it is written."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softly
from support import DTYPES, OPERATIONS, assert_right, logits


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_result_has_the_input_type(operation, dtype, backend):
    x = logits(5, 37, dtype=dtype)
    result = getattr(softly, operation)(x, -1, backend=backend)
    assert type(result) is np.ndarray
    assert result.dtype == x.dtype
    assert_right(operation, x, result)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("axis", [0, 1, -1, np.int64(-2), None, (0, 2), (2, 1), (-1,), ()], ids=repr)
def test_axis_means_what_it_does_in_scipy(operation, axis, backend):
    x = logits(3, 4, 5)
    assert_right(operation, x, getattr(softly, operation)(x, axis, backend=backend), axis)


@st.composite
def views(draw, shape):
    """A way to cut an array of `shape` out of a larger one: permuted, stepped, reversed and offset."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -3])) for _ in shape]
    starts = [draw(st.integers(0, 2)) for _ in shape]
    stored = [starts[d] + shape[d] * abs(steps[d]) for d in order]

    def cut(array):
        whole = array.transpose(np.argsort(order))
        return whole[tuple(slice(start, None) for start in starts)][
            tuple(slice(None, None, s) for s in steps)
        ]

    return stored, cut


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@given(data=st.data(), shape=st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_any_view_is_read_and_written_and_nothing_beside_it(backend, data, shape):
    operation = data.draw(st.sampled_from(OPERATIONS[:2]))
    dtype = data.draw(st.sampled_from(DTYPES))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    (x_shape, cut_x), (out_shape, cut_out) = data.draw(views(shape)), data.draw(views(shape))
    x = cut_x(logits(*x_shape, dtype=dtype))
    around = np.full(out_shape, 7, dtype)
    out = cut_out(around)

    assert getattr(softly, operation)(x, axis, out=out, backend=backend) is out
    assert_right(operation, x, out, axis)
    assert getattr(softly, operation)(x, axis, backend=backend).tobytes() == out.tobytes()
    assert_right("logsumexp", x, softly.logsumexp(x, axis, backend=backend), axis)
    out[...] = 7
    assert (around == 7).all()


def test_a_broadcast_input_gives_a_row_major_result(backend):
    for x in (np.broadcast_to(logits(6), (4, 6)), np.broadcast_to(logits(4, 1), (4, 6))):
        result = softly.softmax(x, backend=backend)
        assert result.flags.c_contiguous
        assert_right("softmax", x, result)


def test_a_new_result_keeps_the_memory_order_and_drops_the_gaps():
    x = logits(2, 3, 4, 10).transpose(0, 3, 1, 2)[:, ::-2]
    result = softly.softmax(x, 1)
    assert result.flags.owndata
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous
    assert softly.logsumexp(np.asfortranarray(x), 1).flags.f_contiguous


def test_the_output_may_be_the_input(backend):
    x = logits(1000, 10, dtype=np.float64)
    before = x.copy()
    assert softly.log_softmax(x, 0, out=x, backend=backend) is x
    assert_right("log_softmax", before, x, 0)


def test_a_strided_input_is_not_copied():
    x, out = logits(512, 1024)[:, ::2].T, np.empty((512, 512), np.float32)
    tracemalloc.start()
    softly.softmax(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 100


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("wide", [np.float32, "float32", np.dtype("f4")], ids=repr)
def test_16_bit_input_may_have_float32_output(dtype, wide, backend):
    x = logits(3, 50, dtype=dtype)
    result = softly.softmax(x, dtype=wide, backend=backend)
    assert result.dtype == np.float32
    assert_right("softmax", x, result)
    assert np.array_equal(softly.softmax(x, out=np.empty_like(result), backend=backend), result)


@pytest.mark.parametrize("scale", [0.125, -2, np.float32(4), np.int64(2), ml_dtypes.bfloat16(0.5)], ids=repr)
def test_scale_multiplies_the_input(scale, backend):
    x = logits(3, 20)
    for operation in OPERATIONS:
        assert_right(
            operation, x * float(scale), getattr(softly, operation)(x, 1, scale=scale, backend=backend)
        )


def test_empty_chooses_what_a_masked_row_gives(backend):
    x = np.full(3, -np.inf)
    assert np.isnan(softly.softmax(x, backend=backend)).all()
    assert np.isnan(softly.softmax(x, empty="nan", backend=backend)).all()
    assert (softly.softmax(x, empty="zero", backend=backend) == 0).all()
    assert (softly.log_softmax(x, empty="zero", backend=backend) == -np.inf).all()


@pytest.mark.parametrize(
    "x",
    [[1, 2, 3], (0.5, 1.5), [[1, 2], [3, 4.5]], range(4), [True, False], np.arange(6, dtype=np.uint8)],
    ids=repr,
)
def test_lists_integers_and_booleans_become_float64(x):
    result = softly.softmax(x)
    assert result.dtype == np.float64
    assert_right("softmax", x, result)


def test_a_result_without_axes_is_a_numpy_scalar(backend):
    for result, wanted in [
        (softly.softmax(3, backend=backend), np.float64(1)),
        (softly.log_softmax(np.float32(3), backend=backend), np.float32(0)),
        (softly.logsumexp(np.array(2.5), backend=backend), np.float64(2.5)),
        (softly.logsumexp(np.float16([4, -np.inf]), backend=backend), np.float16(4)),
    ]:
        assert type(result) is type(wanted)
        assert result == wanted


def test_empty_arrays_give_empty_results(backend):
    assert softly.softmax(np.zeros((10, 0)), backend=backend).shape == (10, 0)
    assert softly.softmax(np.zeros((0, 10)), backend=backend).shape == (0, 10)
    assert softly.logsumexp([], backend=backend) == -np.inf
    assert softly.logsumexp(np.zeros((2, 0)), 1, backend=backend).tolist() == [-np.inf, -np.inf]


def test_keepdims_keeps_the_axes_of_the_row(backend):
    x = logits(3, 4, 5)
    kept = softly.logsumexp(x, (0, 2), keepdims=True, backend=backend)
    assert kept.shape == (1, 4, 1)
    assert_right("logsumexp", x, kept.ravel(), (0, 2))
    out = np.empty_like(kept)
    assert np.array_equal(softly.logsumexp(x, (0, 2), keepdims=True, out=out, backend=backend), kept)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_swapped_unaligned_and_odd_strided_inputs_are_read_rightly(dtype):
    x = logits(4, 9, dtype=dtype)
    unaligned = np.frombuffer(b"." + x.tobytes(), dtype, offset=1).reshape(x.shape)
    records = np.zeros(x.shape, [("value", dtype), ("flag", "u1")])
    records["value"] = x
    for awkward in (x.astype(x.dtype.newbyteorder()), unaligned, records["value"]):
        result = softly.softmax(awkward)
        assert result.dtype == x.dtype
        assert np.array_equal(result, softly.softmax(x))


def test_a_subclass_is_read_and_written_as_a_plain_array(tmp_path):
    x = logits(3, 4)
    out = np.memmap(tmp_path / "out", x.dtype, "w+", shape=x.shape)
    assert softly.softmax(x, out=out) is out
    assert_right("softmax", x, out)
    assert type(softly.softmax(out)) is np.ndarray
