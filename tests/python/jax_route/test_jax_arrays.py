"""JAX arrays on the CPU and the GPU: results that JAX can use at once, and what must be refused."""

import numpy as np
import pytest

import softly
from support import DTYPES, OPERATIONS, assert_right, logits

jax = pytest.importorskip("jax")


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_gives_an_array_of_its_type_on_its_device(operation, dtype, jax_device, set_jax_x64):
    host = logits(3, 6, 50, dtype=dtype)
    set_jax_x64(dtype == "float64")
    x = jax.device_put(host, jax_device)
    result = getattr(softly, operation)(x, 1)
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.device, result.committed) == (x.dtype, jax_device, True)
    assert_right(operation, host, result, 1)
    assert np.array_equal(x, host)


def test_16_bit_input_may_have_float32_output(jax_device):
    host = logits(3, 50, dtype="bfloat16")
    result = softly.softmax(jax.device_put(host, jax_device), dtype=jax.numpy.float32)
    assert result.dtype == np.float32
    assert_right("softmax", host, result)


def test_the_call_is_ordered_with_the_work_before_and_after_it(jax_device):
    def slowly(x):
        return jax.lax.fori_loop(0, 200, lambda _, y: jax.numpy.roll(y, 1, 0) + 0.125, x)

    x = jax.jit(slowly)(jax.device_put(logits(512, 2048), jax_device))
    doubled = softly.softmax(x) * 2
    assert_right("softmax", x, np.asarray(doubled) / 2)


@pytest.mark.parametrize(
    "mode", [jax.disable_jit, jax.debug_nans, jax.debug_infs], ids=["eager", "nans", "infs"]
)
@pytest.mark.parametrize("on", [False, True])
def test_results_share_no_memory(mode, on, jax_device):
    with mode(on):
        results = [softly.logsumexp(jax.device_put(np.float32([value]), jax_device)) for value in (1, 2, 3)]
        zero = jax.numpy.zeros(())
    assert [float(result) for result in [zero, *results]] == [0, 1, 2, 3]


def test_empty_arrays_work(jax_device):
    assert softly.softmax(jax.device_put(logits(10, 0), jax_device)).shape == (10, 0)
    assert softly.logsumexp(jax.device_put(logits(0), jax_device)) == -np.inf


def test_numpy_arrays_serve_beside_them(jax_device):
    x, lengths = logits(2, 4), np.array([2, 2**40])
    result = jax.jit(lambda x: softly.softmax(x, lengths=lengths, bias=np.ones(4)))(x)
    np.testing.assert_allclose(result, softly.softmax(x, lengths=lengths), 1e-5)


def test_subnormal_results_survive_the_threads_of_xla():
    x = np.float16([0, -12])
    result = jax.jit(softly.softmax)(jax.device_put(x, jax.devices("cpu")[0]))
    assert 0 < np.asarray(result)[1] == softly.softmax(x)[1]


def test_scratch_memory_comes_from_xla(jax_device):
    x = logits(2, 3_000_000)
    assert_right("softmax", x, jax.jit(softly.softmax)(x))


def test_explain_describes_the_arrays_own_back_end(jax_device, backend):
    x = jax.device_put(logits(4, 64), jax_device)
    assert softly.explain(x) == softly.explain(np.asarray(x), backend=backend)
    assert softly.explain(x, operation="sample", seed=jax.random.key(0), step=0)


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(name, marks=getattr(pytest.mark, mark))
        for name, mark in (("cuda", "gpu"), ("vulkan", "vulkan"))
    ],
)
def test_a_host_array_may_ask_for_another_back_end(other):
    x = jax.device_put(logits(4, 64), jax.devices("cpu")[-1])
    result = softly.softmax(x, backend=other)
    assert result.device == x.device
    assert np.array_equal(result, softly.softmax(np.asarray(x), backend=other))


def test_a_bad_id_on_the_cpu_is_an_error_in_an_eager_call_and_in_a_program():
    x, target = jax.device_put((logits(300, 4000), np.full(300, 4000)), jax.devices("cpu")[0])
    with pytest.raises(ValueError, match="target holds 4000"):
        softly.cross_entropy(x, target)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="target holds 4000"):
        jax.jit(softly.cross_entropy)(x, target).block_until_ready()


def test_what_cannot_be_honoured_is_refused():
    x = jax.numpy.asarray(logits(4, 4))
    with pytest.raises(TypeError, match="out is a JAX array, which cannot be changed"):
        softly.softmax(x, out=x)
    with pytest.raises(TypeError, match="x has dtype int32"):
        softly.softmax(x.astype("int32"))
    with pytest.raises(TypeError, match="x has dtype key"):
        softly.softmax(jax.random.key(0))
    with pytest.raises(ValueError, match=r"bias has shape \[2, 4, 4\]"):
        jax.vmap(lambda x: softly.softmax(x, bias=jax.numpy.zeros((2, 4, 4))))(jax.numpy.stack([x, x]))
    with pytest.raises(TypeError, match=r"softcap is .*; it must be a real number"):
        jax.jit(lambda cap: softly.softmax(x, softcap=cap))(2.0)
    with pytest.raises(ValueError, match="backend is 'cpu'; a call that JAX traces"):
        jax.jit(lambda x: softly.softmax(x, backend="cpu"))(x)
    with pytest.raises(TypeError, match=r"hidden is of type .*; it must be a PyTorch tensor"):
        softly.linear_cross_entropy(x, x, jax.numpy.arange(4))
