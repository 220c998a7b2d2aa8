"""softly.scipy takes what SciPy takes and gives what it gives, or refuses by name."""

import inspect

import numpy as np
import pytest
import scipy.special

import softly
from support import OPERATIONS, assert_runs, logits

A = logits(3, 4, 5, dtype=np.float64)


def assert_as_scipy(operation, *arguments, **options):
    ours = getattr(softly.scipy, operation)(*arguments, **options)
    theirs = getattr(scipy.special, operation)(*arguments, **options)
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours, theirs, rtol=100 * np.finfo(ours.dtype).eps, atol=1e-14)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_signatures_and_defaults_are_scipys(operation):
    def parameters(module):
        listed = inspect.signature(getattr(module, operation)).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in listed]

    assert parameters(softly.scipy) == parameters(scipy.special)
    assert_as_scipy(operation, A)
    assert_as_scipy(operation, A, (0, 2))
    assert_as_scipy(operation, [[1, 2], [3, 5]], axis=0)


@pytest.mark.parametrize(
    ("a", "options"),
    [
        (A, {"b": abs(A[::-1]), "axis": 1, "keepdims": True}),
        (A, {"b": np.arange(5), "axis": -1}),
        (A[0, 0], {"b": abs(A), "axis": (0, 2)}),
        (A.astype(np.float32), {"b": np.float32(2)}),
        (A.astype(np.float32), {"b": abs(A)}),
        ([1, 2], {"b": [3, 4]}),
        ([1.0, 2.0], {"b": [True, False]}),
        ([1, np.inf, np.nan], {"b": [2, 0, 0]}),
        ([1, 2], {"b": [0, 0]}),
        ([1, 2], {"b": [1, np.nan]}),
        (3.0, {"keepdims": True}),
        ([], {}),
    ],
)
def test_logsumexp_weighs_and_broadcasts_as_scipy_does(a, options):
    assert_as_scipy("logsumexp", a, **options)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("a", "options"),
    [
        (A, {"b": np.cos(5 * A), "axis": 1}),
        (A.astype(np.float32), {"b": np.float32(-2), "axis": (0, 1), "keepdims": True}),
        (A, {"axis": 0}),
        ([1, 2], {"b": [3, -4]}),
        ([1, 1], {"b": [1, -1]}),
        ([1, 2], {"b": [0, 0]}),
        ([1, np.nan], {"b": [-1, 0]}),
        ([1, np.nan], {"b": [-1, 1]}),
        ([1, np.inf], {"b": [5, -1]}),
        ([1, np.inf], {"b": [-5, 1]}),
        ([np.inf, np.inf], {"b": [2, -1]}),
        ([-np.inf, -np.inf], {"b": [2, -1]}),
    ],
)
def test_logsumexp_takes_negative_weights_and_gives_the_sign(a, options, return_sign):
    with np.errstate(all="ignore"):
        expected = scipy.special.logsumexp(a, return_sign=return_sign, **options)
    found = softly.scipy.logsumexp(a, return_sign=return_sign, **options)
    for ours, theirs in zip(found, expected, strict=True) if return_sign else [(found, expected)]:
        assert (type(ours), ours.dtype) == (type(theirs), theirs.dtype)
        np.testing.assert_allclose(ours, theirs, 1e-5 if ours.dtype == np.float32 else 1e-12, strict=True)


@pytest.mark.parametrize("operation", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_integers_that_float64_cannot_tell_apart_keep_their_gaps(operation, axis):
    assert_as_scipy(operation, np.add([[1, 2, 3], [4, 5, 7]], [[2**60], [-(2**60)]]), axis)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_the_widest_gap_between_integers_does_not_overflow(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert softly.scipy.log_softmax(np.array([low, high], dtype))[0] == float(low - high)


def test_a_python_number_as_weight_takes_the_type_of_the_array():
    """SciPy 1.15 widens it, so SciPy is no reference here."""
    a = A.astype(np.float32)
    result = softly.scipy.logsumexp(a, b=2.0)
    assert (result.dtype, result) == (np.float32, softly.scipy.logsumexp(a, b=np.float32(2)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"b": [1, 2, 3]}, ValueError, r"b has shape \(3,\); it must broadcast with a's, \(2,\)"),
        ({"b": [1, 1j]}, TypeError, "b has dtype complex128"),
        ({"a": [1, 1j]}, TypeError, "a has dtype complex128"),
        ({"a": np.ma.masked_less([1, 2], 2)}, TypeError, "a is a masked array"),
    ],
)
def test_what_softly_cannot_do_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        softly.scipy.logsumexp(**{"a": [1, 2], **options})


def test_scipy_itself_is_not_needed():
    assert_runs("import sys, softly; softly.scipy.logsumexp([1], b=2); assert 'scipy' not in sys.modules")
