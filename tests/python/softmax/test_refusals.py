"""What cannot be honoured raises an error that names the argument, before anything is written."""

import ml_dtypes
import numpy as np
import pytest

import softly
from support import logits

X = logits(3, 4)
WIDER_THAN_DOUBLE = np.dtype(np.longdouble)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (X.astype(np.complex64), TypeError, "x has dtype complex64; it must be float16"),
        ([1j], TypeError, "x has dtype complex128"),
        (X.astype(WIDER_THAN_DOUBLE), TypeError, f"x has dtype {WIDER_THAN_DOUBLE}"),
        (X.astype(ml_dtypes.float8_e4m3fn), TypeError, "x has dtype float8_e4m3fn"),
        (X.astype(object), TypeError, "x has dtype object"),
        (np.zeros(3, "V2"), TypeError, r"x has dtype \|V2"),
        (np.zeros(3, "m8[s]"), TypeError, "x has dtype timedelta64"),
        (["1.5", "2"], TypeError, "x has dtype <U3"),
        (None, TypeError, "x is None; it must be a NumPy, PyTorch, CuPy or JAX array"),
        ({"é" * 100: 1}, TypeError, r"x is \{'é+\.\.\.; it must be"),
        ([[1, 2], [3]], ValueError, "x cannot be made an array"),
        (np.ma.masked_less(X, 0), TypeError, "x is a masked array"),
        (np.zeros((1,) * 17), ValueError, "x has 17 axes; 0 to 16"),
    ],
)
def test_a_bad_input_is_refused(x, error, message):
    with pytest.raises(error, match=message):
        softly.softmax(x)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (read_only(np.zeros_like(X)), ValueError, "out is read-only"),
        (np.zeros((4, 3), np.float32), ValueError, r"out has shape \[4, 3\]"),
        (np.zeros((3, 4)), TypeError, "out has type f64"),
        (np.zeros((3, 4), np.int32), TypeError, "out has dtype int32"),
        (
            np.zeros((3, 4), X.dtype.newbyteorder()),
            TypeError,
            "out has dtype .f4; it must have native byte order",
        ),
        (np.zeros((3, 4), "f4,u1")["f0"], ValueError, "out is not aligned"),
        (np.zeros(49, "u1")[1:].view("f4").reshape(3, 4), ValueError, "out is not aligned"),
        (np.lib.stride_tricks.as_strided(np.zeros(4, "f4"), (3, 4), (0, 4)), ValueError, "out .*overlap"),
        (np.ma.zeros((3, 4), np.float32), TypeError, "out is a masked array"),
        ([[0.0] * 4] * 3, TypeError, "out is of type list; it must be a NumPy array"),
    ],
)
def test_a_bad_output_is_refused_and_left_alone(out, error, message, backend):
    with pytest.raises(error, match=message):
        softly.softmax(X, out=out, backend=backend)
    assert not np.any(out)


def test_an_output_that_partly_overlaps_the_input_is_refused(backend):
    memory = logits(9)
    with pytest.raises(ValueError, match="overlap"):
        softly.softmax(memory[:8], out=memory[1:], backend=backend)
    assert np.array_equal(memory, logits(9))


@pytest.mark.parametrize("function", [softly.softmax, softly.log_softmax, softly.logsumexp, softly.explain])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 2}, ValueError, "axis is 2; x has 2 axes, so it must be from -2 to 1"),
        ({"axis": 1 << 32}, ValueError, "axis is 4294967296"),
        ({"axis": (1, -1)}, ValueError, "axis names axis 1 twice"),
        ({"axis": (0,) * 17}, ValueError, "at most 16"),
        ({"axis": 1.0}, TypeError, "axis is 1.0; it must be an integer"),
        ({"axis": True}, TypeError, "axis is True"),
        ({"axis": [0]}, TypeError, r"axis is \[0\]"),
        ({"scale": float("inf")}, ValueError, "scale is inf; it must be finite"),
        ({"scale": 10**400}, ValueError, "scale is 1000.*; it must be finite"),
        ({"scale": "2"}, TypeError, "scale is '2'; it must be a real number"),
        ({"scale": np.complex64(2)}, TypeError, "scale is"),
        ({"scale": np.ones(4)}, ValueError, r"scale has shape \[4\]"),
        ({"empty": "one"}, ValueError, "empty is 'one'; it must be 'nan', 'zero' or None"),
        ({"empty": 0}, TypeError, "empty is 0"),
        ({"backend": "tpu"}, ValueError, "backend is 'tpu'; it must be 'cpu', 'cuda', 'vulkan' or None"),
        ({"dtype": np.float64}, TypeError, "dtype is .*float64.*; it must be x's type, float32"),
        ({"dtype": "float33"}, TypeError, "dtype is 'float33'"),
        ({"dtype": X.dtype.newbyteorder()}, TypeError, "dtype is"),
    ],
)
def test_a_bad_option_is_refused(function, options, error, message):
    with pytest.raises(error, match=message):
        function(X, **{"axis": -1, **options})


def test_dtype_and_out_must_agree():
    with pytest.raises(TypeError, match="dtype is 'float32'; it must be out's type, float16"):
        softly.softmax(X.astype(np.float16), out=X.astype(np.float16), dtype="float32")


def test_logsumexp_needs_an_axis_above_one_dimension():
    with pytest.raises(TypeError, match="axis is missing; x has 2 axes"):
        softly.logsumexp(X)


def test_the_output_of_logsumexp_must_match_keepdims():
    with pytest.raises(
        ValueError, match=r"out has shape \(3, 1\); with keepdims=False it must have shape \(3,\)"
    ):
        softly.logsumexp(X, 1, out=np.empty((3, 1), np.float32))
    with pytest.raises(ValueError, match="axis is 5"):
        softly.logsumexp(X, 5, out=np.empty(3, np.float32))
    with pytest.raises(TypeError, match="keepdims is 'no'"):
        softly.logsumexp(X, 1, keepdims="no")


def test_only_the_array_and_axis_are_positional():
    with pytest.raises(TypeError, match="positional"):
        softly.softmax(X, -1, np.empty_like(X))


def test_a_result_too_large_for_memory_is_a_memory_error():
    with pytest.raises(MemoryError):
        softly.softmax(np.broadcast_to(np.float32(0), (1 << 25, 1 << 25)))
