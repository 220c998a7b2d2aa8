"""On a GPU, a call's temporaries come from the caller's framework, and so share its cache."""

import pytest

import softly
from support import missing_gpu

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch_has_the_gpu")]

ROWS = 1 << 20  # a mean takes a float32 for each


def test_scratch_counts_among_pytorchs_memory_and_is_given_back():
    x, target = torch.zeros(ROWS, 4, device="cuda"), torch.zeros(ROWS, dtype=torch.int64, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    softly.cross_entropy(x, target)
    assert torch.cuda.max_memory_allocated() >= before + 4 * ROWS
    assert torch.cuda.memory_allocated() == before


def test_scratch_comes_from_cupys_pool():
    try:
        import cupy
    except ImportError:
        missing_gpu("CuPy is not installed")
    x, target = cupy.zeros((ROWS, 4), "float32"), cupy.zeros(ROWS, "int64")
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        loss = softly.cross_entropy(x, target)
    assert pool.total_bytes() >= 4 * ROWS
    assert float(loss) == pytest.approx(1.3862944)


def test_a_learned_bias_takes_a_small_share_of_the_scores_size():
    x = torch.zeros(32, 12, 512, 512, dtype=torch.bfloat16, device="cuda")
    bias = torch.zeros(1, 12, 512, 512, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    result = softly.softmax(x, bias=bias)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.autograd.grad(result, bias, x)
    assert torch.cuda.max_memory_allocated() - before < 1.2 * x.nbytes  # x's own gradient, and a slab


def bias_gradient():
    """Two rows cannot be cut into slabs that save anything, so this takes 256 MiB of scratch."""
    x = torch.randn(2, 1 << 25, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    bias = torch.zeros(1 << 25, device="cuda", requires_grad=True)
    return torch.autograd.grad(softly.softmax(x, bias=bias, scale=0.5), bias, x)[0]


def test_a_bias_has_its_gradient_while_pytorchs_cache_holds_all_free_memory():
    wanted = bias_gradient()
    torch.cuda.empty_cache()
    try:
        torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
        assert torch.cuda.mem_get_info()[0] < 128 << 20
        assert torch.equal(bias_gradient(), wanted)
    finally:
        torch.cuda.empty_cache()


def test_a_lack_of_scratch_is_pytorchs_own_error_and_the_next_call_works():
    rows = 1 << 36
    x = torch.zeros(1, 4, device="cuda").expand(rows, 4)
    target = torch.zeros(1, dtype=torch.int64, device="cuda").expand(rows)
    with pytest.raises(torch.OutOfMemoryError):
        softly.cross_entropy(x, target)
    assert softly.cross_entropy(x[:3], target[:3]).item() == pytest.approx(1.3862944)
