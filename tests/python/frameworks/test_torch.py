"""PyTorch tensors on the CPU and the GPU: streams, graphs, and all that DLPack does not carry."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import softly
from support import DTYPES, OPERATIONS, assert_right, assert_runs, logits

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")

# About 0.1 s of a GPU's clock: work on any other stream is done long before it ends.
DELAY_CYCLES = 200_000_000


def tensor(*shape, device="cpu", dtype="float32", seed=0):
    return torch.from_numpy(logits(*shape, seed=seed)).to(device, getattr(torch, dtype))


def to_numpy(x):
    x = x.detach().cpu().resolve_neg()
    return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_gives_a_tensor_of_its_type_on_its_device(operation, dtype, backend):
    x = tensor(4, 6, 50, device=backend, dtype=dtype)[1:, ::2, 3:]
    result = getattr(softly, operation)(x, 1)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, x.dtype, x.device)
    assert_right(operation, to_numpy(x), to_numpy(result), 1)


def test_a_new_result_keeps_the_memory_order(backend):
    x = tensor(2, 5, 3, 4, device=backend).contiguous(memory_format=torch.channels_last)
    assert softly.softmax(x, 1).stride() == x.stride()
    assert softly.softmax(x[:1, :1, :1].expand(2, 5, 3, 4), 1).is_contiguous()


def test_16_bit_input_may_have_float32_output(backend):
    x = tensor(3, 50, device=backend, dtype="bfloat16")
    result = softly.softmax(x, dtype=torch.float32)
    assert result.dtype == torch.float32
    assert_right("softmax", to_numpy(x), to_numpy(result))
    with pytest.raises(TypeError, match=r"dtype is torch\.float16; it must be x's type, torch\.bfloat16, or"):
        softly.softmax(x, dtype=torch.float16)


def test_empty_and_0_d_tensors_work(backend):
    assert softly.softmax(torch.zeros(10, 0, device=backend)).shape == (10, 0)
    assert softly.logsumexp(torch.zeros(0, device=backend)).item() == -np.inf
    assert softly.softmax(torch.tensor(3.0, device=backend)).item() == 1


def test_autograd_notices_a_write_to_a_saved_tensor(backend):
    weight, saved = tensor(5, device=backend).requires_grad_(), tensor(5, device=backend)
    loss = (weight * saved).sum()
    assert softly.softmax(saved, out=saved) is saved
    assert_right("softmax", logits(5), to_numpy(saved))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_negated_view_is_read_with_its_sign_and_never_written(backend):
    x = tensor(3, 8, device=backend)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert_right("softmax", -to_numpy(x), to_numpy(softly.softmax(negated)))
    with pytest.raises(ValueError, match="out is a negated view"):
        softly.softmax(x, out=negated)


def test_out_is_refused_where_a_gradient_is_needed():
    x = torch.nn.Parameter(tensor(4))
    with pytest.raises(ValueError, match="x requires grad"):
        softly.softmax(x, out=tensor(4))
    with pytest.raises(ValueError, match="out requires grad"):
        softly.softmax(tensor(4), out=x)
    with torch.no_grad():
        assert_right("softmax", logits(4), to_numpy(softly.softmax(x)))
    with torch.inference_mode():
        made_inside = tensor(4) + 0
        assert_right("softmax", logits(4), to_numpy(softly.softmax(made_inside, out=made_inside)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to_sparse(), r"x is a torch\.sparse_coo tensor"),
        (lambda x: x.to_sparse_csr(), r"x is a torch\.sparse_csr tensor"),
        (lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]), "nested"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), "MaskedTensor"),
        (lambda x: x.long(), r"x has dtype torch\.int64"),
        (lambda x: x.to(torch.complex64), r"x has dtype torch\.complex64"),
        (lambda x: x.to(torch.float8_e5m2), r"x has dtype torch\.float8_e5m2"),
    ],
)
def test_a_tensor_that_is_not_dense_floats_is_refused(make, message):
    x = make(tensor(3, 4))
    with pytest.raises(TypeError, match=message):
        softly.softmax(x)


@pytest.mark.parametrize("left", [0, 40])
def test_a_tensor_whose_storage_was_freed_or_shrunk_is_refused(left, backend):
    whole = torch.zeros(3, 4, device=backend)
    freed, target = whole[1:], torch.zeros(2, dtype=torch.int64, device=backend)
    whole.untyped_storage().resize_(left)
    for call in (
        lambda: softly.softmax(freed),
        lambda: softly.softmax(tensor(2, 4, device=backend), bias=freed),
        lambda: softly.softmax(tensor(2, 4, device=backend), out=freed),
        lambda: softly.cross_entropy(freed, target),
        lambda: softly.sample(freed),
        lambda: softly.segment_softmax(freed, index=target, num_segments=1),
    ):
        with pytest.raises(ValueError, match=f"has a storage of {left} bytes, which has been freed"):
            call()


def test_frameworks_do_not_mix():
    with pytest.raises(
        TypeError, match=r"out is of type numpy\.ndarray; like x, it must be a PyTorch tensor"
    ):
        softly.softmax(tensor(4), out=logits(4))
    with pytest.raises(TypeError, match=r"out is of type torch\.Tensor; like x, it must be a NumPy array"):
        softly.softmax(logits(4), out=tensor(4))


def test_pytorch_without_the_exchange_api_works(backend):
    assert_runs(f"""
import torch, softly
if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    del torch.Tensor.__dlpack_c_exchange_api__
x = torch.randn(5, 8, 9, device="{backend}")[1:, ::2].mT
torch.testing.assert_close(softly.softmax(x), x.softmax(-1))
if x.is_cuda:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = softly.softmax(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(result, x.softmax(-1))
""")


@pytest.mark.gpu
def test_devices_do_not_mix():
    host, device = tensor(4), tensor(4, device="cuda:0")
    with pytest.raises(ValueError, match="out is on cpu; it must be on x's device, cuda:0"):
        softly.softmax(device, out=host)
    with pytest.raises(ValueError, match="out is on cuda:0; it must be on x's device, cpu"):
        softly.softmax(host, out=device, backend="cuda")
    with pytest.raises(ValueError, match="backend is 'cpu'; x is on cuda:0"):
        softly.softmax(device, backend="cpu")


@pytest.mark.gpu
def test_a_host_tensor_goes_to_the_gpu_and_back():
    for x in (tensor(4, 100), tensor(4, 100).pin_memory()):
        for backend in ("cpu", "cuda"):
            result = softly.softmax(x, backend=backend)
            assert result.is_cpu
            assert_right("softmax", x.numpy(), result.numpy())


@pytest.mark.gpu
def test_the_call_joins_the_current_stream_and_does_not_wait():
    source = tensor(8, 2000, device="cuda")
    x = torch.zeros_like(source)
    out = softly.softmax(x)  # loading a kernel may wait for the device
    x.copy_(out).zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x.copy_(source)
        softly.softmax(x, out=out)
        assert not side.query()
        assert_right("softmax", to_numpy(source), to_numpy(out))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "axis"), [((64, 10), 1), ((4, 50257), 1), ((1, 1 << 22), 1), ((3000, 40), 0)]
)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_captured_call_replays_on_new_values(operation, shape, axis):
    x, graph = tensor(*shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = getattr(softly, operation)(x, axis)
    for seed in (1, 2):
        x.copy_(tensor(*shape, seed=seed))
        graph.replay()
        assert_right(operation, to_numpy(x), to_numpy(result), axis)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="there are no huge pages"
)
def test_a_large_result_on_the_cpu_asks_for_huge_pages():
    result = softly.softmax(torch.zeros(1024).expand(8192, 1024))
    middle = result[4096].data_ptr()
    mappings = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    (flags,) = [flags for start, end, flags in mappings if int(start, 16) <= middle < int(end, 16)]
    assert "hg" in flags.split()
    assert (result == 1 / 1024).all()
