"""The losses on a GPU: the CPU's values, in each framework, in a graph, compiled, and over NCCL."""

import math

import numpy as np
import pytest

import softly
from support import logits, missing_gpu

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch_has_the_gpu")]

TOKENS = 50257
TARGET = torch.tensor([[3, -100, 0], [6, 6, 1]])


def tensor(*shape, dtype=torch.float32, device="cuda"):
    return torch.from_numpy(logits(*shape)).to(device, dtype).requires_grad_()


def with_gradient(function, x):
    results = torch.utils._pytree.tree_leaves(function(x + 0, TARGET.to(x.device)))
    return results, torch.autograd.grad(sum(result.sum() * 3 for result in results), x)[0]


def with_options(x, target, **more):
    weight = torch.linspace(0.5, 2, x.shape[-1], device=x.device)
    return softly.cross_entropy(x, target, weight=weight, label_smoothing=0.1, z_loss=0.01, softcap=9, **more)


CALLS = {
    "plain": softly.cross_entropy,
    "options": with_options,
    "columns": lambda x, ids: softly.torch.cross_entropy(x.mT.contiguous(), ids, reduction="none"),
    "divisor": lambda x, ids: softly.cross_entropy(x, ids, divisor=ids.max()),
    "stats": lambda x, ids: softly.token_stats(x, ids, temperature=ids.abs() / 50 + 0.5),
}
IN_PLACE = {
    "in place": lambda x, ids: with_options(x, ids, inplace_gradient=True, gradient_scale=x.new_full((), 3)),
    "rescaled": lambda x, ids: softly.cross_entropy(x, ids, inplace_gradient=True, gradient_scale=6),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("classes", [7, TOKENS])
@pytest.mark.parametrize("name", CALLS | IN_PLACE)
def test_tensors_get_the_values_and_gradients_of_the_cpu(name, classes, dtype):
    got, wanted = (
        with_gradient((CALLS | IN_PLACE)[name], tensor(2, 3, classes, dtype=dtype, device=device))
        for device in ("cuda", "cpu")
    )
    torch.testing.assert_close(got, wanted, check_device=False)


def test_cupy_arrays_get_the_values_of_the_cpu():
    try:
        import cupy
    except ImportError:
        missing_gpu("CuPy is not installed")
    x, target = logits(2, 3, 5000), TARGET.numpy()
    placed = cupy.asarray(x)
    loss = softly.cross_entropy(placed, cupy.asarray(target), inplace_gradient=True)
    assert np.allclose(loss.get(), softly.cross_entropy(x, target, inplace_gradient=True))
    assert np.allclose(placed.get(), x)


def test_jax_arrays_get_the_values_of_the_cpu():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        missing_gpu("this build of JAX cannot use the GPU")
    arrays = logits(2, 3, 5000), TARGET.int().numpy()
    assert np.allclose(softly.token_stats(*jax.device_put(arrays)), softly.token_stats(*arrays))


def test_a_trainer_has_the_bits_of_its_rollouts():
    x = tensor(300, 128256, dtype=torch.bfloat16).detach()
    drawn = softly.sample_details(x[:5], seed=1, step=0)
    tokens = drawn.tokens.repeat(60)
    assert torch.equal(softly.token_stats(x, tokens).logprob[:5], drawn.logprob)
    assert torch.equal(softly.cross_entropy(x, tokens, reduction="none")[:5], -drawn.logprob)


def test_a_bad_target_gives_nan_and_one_on_another_device_is_refused():
    x = tensor(2, 3, 6)
    assert softly.cross_entropy(x, TARGET.cuda(), reduction="none").isnan().equal(TARGET.cuda() == 6)
    with pytest.raises((TypeError, ValueError), match=r"target is on cpu.*cuda"):
        softly.cross_entropy(x, TARGET)


@pytest.mark.parametrize(("in_place", "copies"), [(False, 1), (True, 0)])
def test_beyond_the_gradient_it_takes_a_few_numbers_a_row(in_place, copies):
    x = tensor(512, TOKENS, dtype=torch.bfloat16) + 0
    target = torch.arange(512, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.autograd.grad(softly.cross_entropy(x, target, inplace_gradient=in_place), x)
    rounded = math.ceil(x.nbytes / 2**21) * 2**21  # by PyTorch's allocator
    assert torch.cuda.max_memory_allocated() - before <= copies * rounded + 512 * 64


def test_a_graph_reads_its_targets_and_divisor_anew():
    x, target = tensor(2, 3, TOKENS).detach(), TARGET.cuda()
    gradient, graph = x.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = softly.cross_entropy(gradient.copy_(x), target, inplace_gradient=True)
    for ignored in range(2):
        target[1, ignored] = -100
        graph.replay()
        wanted = x.clone()
        assert loss == softly.cross_entropy(wanted, target, inplace_gradient=True)
        assert torch.equal(gradient, wanted)


@pytest.mark.parametrize("function", [softly.cross_entropy, softly.token_stats])
def test_it_compiles_whole(function):
    x = tensor(2, 3, 5000)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(with_gradient(compiled, x), with_gradient(function, x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [("cross_entropy", {}), ("cross_entropy", {"inplace_gradient": True}), ("token_stats", {})],
)
def test_one_rank_of_nccl_has_the_bits_of_the_plain_call(name, options, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed = torch.distributed
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        x = tensor(2, 3, TOKENS + 47, dtype=torch.bfloat16)
        split, whole = getattr(softly.distributed, name), getattr(softly, name)
        got = with_gradient(lambda x, ids: split(x, ids, vocab_start=0, vocab_size=TOKENS, **options), x)
        wanted = with_gradient(lambda x, ids: whole(x[..., :TOKENS], ids, **options), x)
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    finally:
        distributed.destroy_process_group()
