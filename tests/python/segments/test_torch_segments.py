"""The operations on segments of tensors: gradients, compiling, graphs, and PyTorch Geometric's values."""

import pytest

import softly
from support import OPERATIONS, logits, pytorch_geometric

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")

INDEX = torch.tensor([3, 0, 3, 1, 0, 3])
OFFSETS = torch.tensor([0, 2, 3, 3, 6])


def tensor(*shape, device="cpu", dtype=torch.float64):
    return torch.from_numpy(logits(*shape)).to(device, dtype).requires_grad_()


def with_gradient(function, x, *others):
    result = function(x, *others)
    return result, torch.autograd.grad(result.exp().sin().sum(), x)[0]


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("indexed", [False, True])
def test_first_and_second_derivatives_are_right(operation, indexed, backend):
    groups = (
        {"index": INDEX.to(backend), "num_segments": 4} if indexed else {"offsets": OFFSETS.int().to(backend)}
    )

    def function(x):
        return getattr(softly, f"segment_{operation}")(x, **groups).clamp(min=-1e3)  # one segment is empty

    x = tensor(6, 2, device=backend)
    assert torch.autograd.gradcheck(function, x)
    assert torch.autograd.gradgradcheck(function, x, nondet_tol=1e-12)
    # gradgradcheck holds the composed gradient only to itself.
    total = function(x).sin().sum()
    fused, composed = (torch.autograd.grad(total, x, None, True, again) for again in (False, True))
    torch.testing.assert_close(composed, fused, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("heads", [(), (8,)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_index_gives_the_bits_of_offsets_with_or_without_autograd(operation, dtype, heads, backend):
    items = 3_000_000 if backend == "cuda" else 30_000  # on CUDA, the last pass takes several tiles a block
    index = (torch.rand(items, generator=torch.Generator().manual_seed(0)) ** 4 * 900).long().to(backend)
    offsets, order = softly.group_segments(index, 900)
    function, x = getattr(softly, f"segment_{operation}"), tensor(items, *heads, device=backend, dtype=dtype)
    rows = slice(None) if operation == "logsumexp" else order.argsort()
    wanted = with_gradient(lambda x: function(x[order], offsets=offsets)[rows], x)
    got = with_gradient(lambda x: function(x, index=index, num_segments=900), x)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    assert torch.equal(function(x.detach(), index=index, num_segments=900), wanted[0])


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize(
    "groups",
    [
        (INDEX,),
        (INDEX, None, 9),
        (INDEX, None, INDEX.max() + 1),
        (None, OFFSETS),
        (INDEX.sort()[0], OFFSETS, 4),
        (INDEX.sort()[0], OFFSETS[None], 4),
    ],
)
def test_the_drop_in_has_the_values_and_gradients_of_pytorch_geometric(groups, dim, backend):
    geometric = pytorch_geometric()

    def stock(x, *groups, dim):  # along another dim, its ptr needs torch-scatter
        return geometric.softmax(x.movedim(dim, 0), *groups).movedim(0, dim)

    groups = [each.to(backend) if isinstance(each, torch.Tensor) else each for each in groups]
    ours, theirs = (
        with_gradient(lambda x, f=function: f(x, *groups, dim=dim), tensor(6, 6, 6, device=backend))
        for function in (softly.torch.segment_softmax, stock)
    )
    torch.testing.assert_close(ours, theirs)
    assert ours[0].is_contiguous()


@pytest.mark.parametrize("name", ["index", "ptr"])
def test_the_drop_in_treats_masked_items_and_integers_as_pytorch_geometric_does(name, backend):
    stock = pytorch_geometric().softmax
    groups = {name: (INDEX.sort()[0] if name == "index" else OFFSETS).to(backend)}
    x = torch.tensor([-torch.inf, -torch.inf, 1, 2, -torch.inf, 3], device=backend, requires_grad=True)
    ours, theirs = (
        (with_gradient(lambda x, f=function: f(x, **groups), x), function(x.detach(), **groups))
        for function in (softly.torch.segment_softmax, stock)
    )
    torch.testing.assert_close(ours, theirs, equal_nan=True)
    counts = torch.arange(6, device=backend)
    torch.testing.assert_close(softly.torch.segment_softmax(counts, **groups), stock(counts / 1, **groups))


@pytest.mark.parametrize("ptr", [[0, 2], [1, 6], [0, 7]])
def test_a_ptr_that_misses_items_is_refused_or_on_a_gpu_gives_nan(ptr, backend):
    x, ptr = tensor(6, device=backend), torch.tensor(ptr, device=backend)
    if backend == "cuda":
        assert softly.torch.segment_softmax(x, ptr=ptr).isnan().all()
    else:
        with pytest.raises(ValueError, match="offsets"):
            softly.torch.segment_softmax(x, ptr=ptr)


def test_a_ptr_of_two_axes_is_refused_without_an_index():
    with pytest.raises(ValueError, match=r"ptr has shape \[1, 5\]"):
        softly.torch.segment_softmax(tensor(6), ptr=OFFSETS[None])


def test_the_drop_in_has_the_type_of_pytorch_geometric_under_autocast(backend):
    stock = pytorch_geometric().softmax
    x, index = tensor(6, device=backend, dtype=torch.bfloat16).detach(), INDEX.to(backend)
    with torch.autocast(backend, torch.bfloat16):
        assert softly.torch.segment_softmax(x, index).dtype == stock(x, index).dtype


@pytest.mark.parametrize("groups", [(INDEX, None, 4), (None, OFFSETS)])
def test_the_drop_in_compiles_whole(groups):
    torch.compiler.reset()
    compiled = torch.compile(softly.torch.segment_softmax, fullgraph=True, dynamic=True, backend="aot_eager")
    ours, plain = (with_gradient(f, tensor(6, 2), *groups) for f in (compiled, softly.torch.segment_softmax))
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_it_compiles_whole_with_dynamic_shapes(operation, backend):
    def function(x, index, nodes):
        return getattr(softly, f"segment_{operation}")(x, index=index, num_segments=len(nodes))

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for copies in (1, 3):
        arguments = (
            tensor(6 * copies, 2, device=backend),
            INDEX.repeat(copies).to(backend),
            torch.empty(3 + copies),
        )
        with torch.compiler.set_stance("default" if copies == 1 else "fail_on_recompile"):
            got = with_gradient(compiled, *arguments)
        torch.testing.assert_close(got, with_gradient(function, *arguments), rtol=0, atol=0)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_operators_pass_opcheck(operation):
    assert softly.torch  # which registers them
    offsets, order = softly.group_segments(INDEX.clamp(max=2), 3)
    torch.library.opcheck(torch.ops.softly.segment, (operation, tensor(2, 6).T, offsets, order, None))
    for grouping in ((None, None), (offsets, order)):
        arguments = (operation, tensor(2, 6).T, INDEX.clamp(max=2), 3, *grouping, None)
        torch.library.opcheck(torch.ops.softly.segment_by_index, arguments)
    torch.library.opcheck(torch.ops.softly.group_segments, (INDEX, 4))


def test_a_segment_of_minus_infinity_gives_zeros_if_asked(backend):
    x = torch.tensor([-torch.inf, -torch.inf, 0, 0], device=backend, requires_grad=True)
    by_index = {"index": torch.tensor([0, 0, 1, 1], device=backend), "num_segments": 2}
    for segments in (by_index, {"offsets": torch.tensor([0, 2, 4], device=backend)}):
        for function in (softly.segment_softmax, torch.compile(softly.segment_softmax, backend="aot_eager")):
            assert function(x, **segments, empty="zero").tolist() == [0, 0, 0.5, 0.5]
        [gradient] = torch.autograd.grad(softly.segment_logsumexp(x, **segments, empty="zero").sum(), x)
        assert gradient.tolist() == [0, 0, 0.5, 0.5]
    with pytest.raises(ValueError, match="empty is 'none'"):
        softly.segment_softmax(x, **by_index, empty="none")


def test_the_operator_runs_without_its_last_argument():
    x = tensor(6)
    result = torch.ops.softly.segment("softmax", x, OFFSETS, None, None)
    assert torch.equal(result, softly.segment_softmax(x, offsets=OFFSETS))
    result[0].sum().backward()
    assert x.grad.any()


def test_arrays_of_another_kind_or_device_are_refused():
    with pytest.raises(TypeError, match=r"^index is"):
        softly.segment_softmax(tensor(6), index=INDEX.numpy(), num_segments=4)
    with pytest.raises(ValueError, match="offsets is on meta"):
        softly.segment_softmax(tensor(6), offsets=OFFSETS.to("meta"))


@pytest.mark.gpu
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("again", [False, True])
def test_an_item_without_a_segment_spoils_only_its_own_gradient(operation, again):
    x = tensor(4, 2, device="cuda")
    index = torch.tensor([0, -1, 1, 0], device="cuda")
    result = getattr(softly, f"segment_{operation}")(x, index=index, num_segments=2)
    [gradient] = torch.autograd.grad(result, x, torch.ones_like(result), create_graph=again)
    assert gradient.isnan().tolist() == [[stray] * 2 for stray in (False, True, False, False)]


@pytest.mark.gpu
def test_a_graph_reads_its_index_anew():
    x = tensor(30000, 3, device="cuda").detach()
    index = torch.zeros(30000, dtype=torch.int64, device="cuda")
    softly.segment_softmax(x, index=index, num_segments=9000)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = softly.segment_softmax(x, index=index, num_segments=9000)
    for used in (2, 9000):
        index.random_(used)
        graph.replay()
        torch.testing.assert_close(
            result.cpu(), softly.segment_softmax(x.cpu(), index=index.cpu(), num_segments=9000)
        )
