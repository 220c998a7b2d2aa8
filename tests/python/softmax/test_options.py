"""The attention options reach the library from every framework, and bad ones are refused by name."""

import tracemalloc

import numpy as np
import pytest

import softly
from attention_cases import CASES, SHAPE, converted, expected
from support import DTYPES, OPERATIONS, logits, missing_gpu

X = logits(*SHAPE, dtype=np.float64)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("case", CASES)
def test_each_option_means_what_it_says(operation, case, backend):
    result = getattr(softly, operation)(X, -1, backend=backend, **CASES[case])
    np.testing.assert_allclose(result, expected(operation, X, CASES[case]), rtol=1e-12, atol=1e-14)
    assert softly.explain(X, operation=operation, backend=backend, **CASES[case])


def conversions(framework, device):
    """From NumPy, and back."""
    module = pytest.importorskip(framework)
    if framework == "cupy":
        return module.asarray, module.asnumpy
    if framework == "torch":
        if device == "cuda" and not module.cuda.is_available():
            missing_gpu("this build of PyTorch cannot use the GPU")
        return lambda array: module.from_numpy(array).to(device), lambda tensor: tensor.cpu().numpy()
    if device == "cuda" and module.default_backend() != "gpu":
        missing_gpu("this build of JAX cannot use the GPU")
    return lambda array: module.device_put(array, module.devices(device)[0]), np.asarray


@pytest.mark.parametrize(
    ("framework", "device"),
    [
        ("torch", "cpu"),
        ("jax", "cpu"),
        *(pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in ("torch", "cupy", "jax")),
    ],
)
def test_options_are_arrays_of_the_framework_of_x(framework, device):
    there, back = conversions(framework, device)
    x, options = X.astype(np.float32), converted(CASES["all"], there)
    for operation in OPERATIONS:
        result = back(getattr(softly, operation)(there(x), -1, **options))
        np.testing.assert_allclose(result, expected(operation, x, CASES["all"]), rtol=1e-5, atol=1e-6)
    with pytest.raises(TypeError, match="bias is of type list; like x, it must be a"):
        softly.softmax(there(x), bias=x.tolist())
    with pytest.raises(TypeError, match=r"where has dtype .*float32; it must be bool"):
        softly.softmax(there(x), where=there(x))
    with pytest.raises(TypeError, match=r"x has dtype .*bool; it must be float16"):
        softly.softmax(there(x > 0))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_bias_of_any_float_type_and_strides_is_read(dtype, backend):
    bias = np.broadcast_to(logits(14).astype(dtype)[::-2], SHAPE)
    wanted = expected("softmax", X, {"bias": bias.astype(np.float64)})
    np.testing.assert_allclose(softly.softmax(X, bias=bias, backend=backend), wanted, rtol=1e-12)


def test_what_is_excluded_may_hold_anything(backend):
    assert softly.softmax([1, 1, np.nan], where=[True, True, False], backend=backend).tolist() == [
        0.5,
        0.5,
        0,
    ]
    assert softly.softmax([1, 2], where=[False, False], backend=backend).tolist() == [0, 0]
    assert np.isnan(softly.softmax([1, 2], lengths=0, empty="nan", backend=backend)).all()


def test_the_ends_of_the_integer_range_are_ordinary_counts():
    assert not softly.softmax(X, causal=True, query_start=-(1 << 63)).any()
    assert softly.softmax([-np.inf], lengths=(1 << 63) - 1).tolist() == [0]


def test_a_broadcast_is_not_expanded():
    x = np.zeros((256, 1024), np.float32)
    bias, where = np.broadcast_to(x[0] + 1, x.shape), np.broadcast_to(True, x.shape)
    tracemalloc.start()
    softly.softmax(x, out=x, bias=bias, where=where)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size // 16
    assert (x == 1 / 1024).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bias": np.zeros((4, 6))}, ValueError, r"bias has shape \[4, 6\].* x's shape \[2, 3, 4, 7\]"),
        ({"where": np.ones((2, 7), bool)}, ValueError, r"where has shape \[2, 7\].* \[2, 3, 4, 7\]"),
        (
            {"lengths": np.array([7, 5])},
            ValueError,
            r"lengths has shape \[2\]; for x of shape \[2, 3, 4, 7\]",
        ),
        ({"bias": X > 0}, TypeError, "bias has dtype bool; it must be float16"),
        ({"where": np.ones(7, np.uint8)}, TypeError, "where has dtype uint8; it must be bool"),
        ({"lengths": np.ones((2, 3, 4))}, TypeError, "lengths has dtype float64; it must be int32 or int64"),
        ({"lengths": 2.0}, TypeError, "lengths is 2.0; it must be an integer"),
        ({"softcap": 0}, ValueError, "softcap is 0; it must be positive, or None"),
        ({"softcap": -1.0}, ValueError, "softcap is -1; it must be positive"),
        ({"softcap": np.nan}, ValueError, "softcap is nan"),
        ({"window": 0}, ValueError, "window is 0; it must be positive, or None"),
        ({"window": True}, TypeError, "window is True"),
        ({"causal": "yes"}, TypeError, "causal is 'yes'"),
        ({"causal": True, "axis": 2}, ValueError, "causal is given .* along another axis"),
        ({"causal": True, "lengths": 3}, ValueError, "no query_start"),
        ({"query_start": 0}, ValueError, "query_start is given without causal"),
        ({"bias_scale": 2}, ValueError, "bias_scale is given without a bias"),
        ({"sink": "0"}, TypeError, "sink is '0'"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(options, error, message, backend):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        softly.softmax(X, out=out, backend=backend, **options)
    assert not out.any()


@pytest.mark.parametrize(
    ("scores", "sink", "ending"),
    [
        ((2, 4, 3, 5), (4, 1, 1), "; it would fit as [1, 4, 1]"),
        ((2, 4, 3, 5), (4, 3), "; it would fit as [1, 4, 3]"),
        ((2, 4, 3, 5), (2,), "; it would fit as [2, 1, 1]"),
        ((2, 4, 4, 5), (4, 1, 1), "; it would fit as [1, 4, 1] or [1, 1, 4]"),
        ((2, 4, 3, 5), (7, 1, 1), ""),
    ],
)
def test_a_misplaced_value_for_each_row_is_shown_the_shapes_that_fit(scores, sink, ending):
    with pytest.raises(ValueError, match="sink has shape") as refusal:
        softly.softmax(np.zeros(scores), sink=np.zeros(sink))
    assert str(refusal.value).endswith("lined up from the first, and none is added in front" + ending)


def test_out_must_not_overlap_an_option(backend):
    out = np.zeros_like(X)
    with pytest.raises(ValueError, match="overlap"):
        softly.softmax(X, out=out, bias=out, backend=backend)
