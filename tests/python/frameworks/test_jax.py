"""JAX arrays on the CPU and the GPU: results that JAX can use at once, and what must be refused."""

import numpy as np
import pytest

import softly
from support import DTYPES, OPERATIONS, assert_right, logits, missing_gpu

jax = pytest.importorskip("jax")


@pytest.fixture
def device(backend):
    try:
        return jax.devices(backend)[-1]
    except RuntimeError:
        missing_gpu("this build of JAX cannot use the GPU")


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_gives_an_array_of_its_type_on_its_device(operation, dtype, device, set_jax_x64):
    host = logits(3, 6, 50, dtype=dtype)
    set_jax_x64(dtype == "float64")
    x = jax.device_put(host, device)
    result = getattr(softly, operation)(x, 1)
    assert isinstance(result, jax.Array)
    assert (result.dtype, result.device, result.committed) == (x.dtype, device, True)
    assert_right(operation, host, result, 1)
    assert np.array_equal(x, host)


def test_16_bit_input_may_have_float32_output(device):
    host = logits(3, 50, dtype="bfloat16")
    result = softly.softmax(jax.device_put(host, device), dtype=jax.numpy.float32)
    assert result.dtype == np.float32
    assert_right("softmax", host, result)


def test_the_call_is_ordered_with_the_work_before_and_after_it(device):
    def slowly(x):
        return jax.lax.fori_loop(0, 200, lambda _, y: jax.numpy.roll(y, 1, 0) + 0.125, x)

    x = jax.jit(slowly)(jax.device_put(logits(512, 2048), device))
    doubled = softly.softmax(x) * 2
    assert_right("softmax", x, np.asarray(doubled) / 2)


@pytest.mark.parametrize(
    "mode", [jax.disable_jit, jax.debug_nans, jax.debug_infs], ids=["eager", "nans", "infs"]
)
@pytest.mark.parametrize("on", [False, True])
def test_results_share_no_memory(mode, on, device):
    with mode(on):
        results = [softly.logsumexp(jax.device_put(np.float32([value]), device)) for value in (1, 2, 3)]
        zero = jax.numpy.zeros(())
    assert [float(result) for result in [zero, *results]] == [0, 1, 2, 3]


def test_empty_arrays_work(device):
    assert softly.softmax(jax.device_put(logits(10, 0), device)).shape == (10, 0)
    assert softly.logsumexp(jax.device_put(logits(0), device)) == -np.inf


def test_a_constant_works_inside_jit_and_a_tracer_is_refused():
    x = jax.numpy.asarray(logits(3, 4))
    assert_right("softmax", x, jax.jit(lambda: softly.softmax(x))())
    for transform in (jax.jit, jax.vmap, jax.jacrev):
        with pytest.raises(TypeError, match="x is a JAX tracer"):
            transform(softly.softmax)(x)


def test_what_cannot_be_honoured_is_refused():
    x = jax.numpy.asarray(logits(4, 4))
    with pytest.raises(TypeError, match="out is a JAX array, which cannot be changed"):
        softly.softmax(x, out=x)
    with pytest.raises(TypeError, match="x has dtype int32"):
        softly.softmax(x.astype("int32"))
    with pytest.raises(TypeError, match="x has dtype key"):
        softly.softmax(jax.random.key(0))

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "rows")
    sharded = jax.device_put(x, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
    with pytest.raises(ValueError, match="x is sharded over 2 devices"):
        softly.softmax(sharded)
    x.delete()
    with pytest.raises(ValueError, match="x has been deleted"):
        softly.softmax(x)
