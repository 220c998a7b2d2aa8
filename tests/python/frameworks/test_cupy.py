"""CuPy arrays: strides of every sign, the current stream, and graph capture."""

import numpy as np
import pytest

import softly
from support import DTYPES, OPERATIONS, assert_right, logits, missing_gpu

pytestmark = pytest.mark.gpu

# About 0.1 s of a GPU's clock: work on any other stream is done long before it ends.
DELAY = 'extern "C" __global__ void delay() { for (long long t = clock64(); clock64() - t < 200000000;) {} }'


@pytest.fixture
def cupy():
    try:
        import cupy
    except ImportError:
        missing_gpu("CuPy is not installed")
    return cupy


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_gives_an_array_of_its_type(cupy, operation, dtype):
    host = logits(4, 6, 50, dtype=dtype)
    x = cupy.asarray(host)[1:, ::-2, 3:]
    result = getattr(softly, operation)(x, 1)
    assert (type(result), result.dtype, result.device) == (cupy.ndarray, x.dtype, x.device)
    assert_right(operation, host[1:, ::-2, 3:], result.get(), 1)


def test_a_new_result_keeps_the_memory_order_and_may_be_float32(cupy):
    host = logits(30, 20, dtype=np.float16)
    result = softly.softmax(cupy.asarray(host).T, dtype=cupy.float32)
    assert result.dtype == np.float32
    assert result.flags.f_contiguous
    assert_right("softmax", host.T, result.get())


def test_empty_and_0_d_results_work(cupy):
    assert softly.softmax(cupy.zeros((10, 0))).shape == (10, 0)
    assert softly.logsumexp(cupy.zeros(0)).item() == -np.inf
    assert softly.logsumexp(cupy.zeros(1)).item() == 0


def test_the_call_joins_the_current_stream_and_does_not_wait(cupy):
    host = logits(8, 2000)
    source = cupy.asarray(host)
    x = cupy.zeros_like(source)
    softly.softmax(x)  # loading a kernel may wait for the device
    delay = cupy.RawKernel(DELAY, "delay")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        delay((1,), (1,), ())
        x.data.copy_from_device_async(source.data, source.nbytes, side)
        assert softly.softmax(x, out=x) is x
        assert not side.done
        side.synchronize()
    assert_right("softmax", host, x.get())


def test_a_captured_call_replays_on_new_values(cupy):
    x, out = cupy.zeros((8, 2000), np.float32), cupy.zeros((8, 2000), np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        softly.softmax(x, out=out)
        graph = side.end_capture()
        x.set(logits(8, 2000))
        graph.launch()
        side.synchronize()
    assert_right("softmax", logits(8, 2000), out.get())


def test_what_cannot_be_read_is_refused(cupy):
    x = cupy.zeros(12, np.float32)
    with pytest.raises(TypeError, match="x has dtype int32"):
        softly.softmax(x.view(np.int32))
    with pytest.raises(ValueError, match=r"x has strides \(6,\); they must be multiples of 4 bytes"):
        softly.softmax(cupy.ndarray((4,), x.dtype, x.data, (6,)))
    with pytest.raises(TypeError, match="like x, it must be a CuPy array"):
        softly.softmax(x, out=logits(12))
