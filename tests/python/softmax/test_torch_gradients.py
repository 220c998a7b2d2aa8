"""Autograd through softly: first and second derivatives, what is saved, and what is refused."""

import numpy as np
import pytest

import softly
from attention_cases import CASES, SHAPE, converted
from support import OPERATIONS, logits

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")


def problem(operation, case, device):
    """A function of the tensors that have gradients, and those tensors."""
    options = converted(
        {"x": logits(*SHAPE, dtype=np.float64), **CASES[case]}, lambda a: torch.tensor(a).to(device)
    )
    names = [name for name in ("x", "bias", "sink") if torch.is_tensor(options.get(name))]

    def function(*tensors):
        result = getattr(softly, operation)(axis=-1, **{**options, **dict(zip(names, tensors, strict=True))})
        return result.masked_fill(result.isneginf(), 0)

    return function, [options[name].requires_grad_() for name in names]


def gradients(result, inputs, **options):
    upstream = torch.from_numpy(logits(*result.shape, seed=11)).to(result)
    return torch.autograd.grad(result, inputs, upstream, **options)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("case", CASES)
def test_both_derivatives_match_finite_differences(operation, case, backend):
    function, inputs = problem(operation, case, backend)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=case != "all")
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    composed = gradients(function(*inputs), inputs, create_graph=True)
    torch.testing.assert_close(gradients(function(*inputs), inputs), composed, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("shape", "axis"), [((3, 4, 2), 1), ((3, 4, 2), (0, 2)), ((3, 2), None), ((), -1)])
def test_any_axes_have_gradients(operation, shape, axis, backend):
    x = torch.tensor(logits(*shape, dtype=np.float64), device=backend, requires_grad=True)
    per_row = softly.logsumexp(x.detach(), axis).requires_grad_()

    def function(x, sink):
        return getattr(softly, operation)(x, axis, sink=sink)

    assert torch.autograd.gradcheck(function, (x, per_row), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, (x, per_row), fast_mode=True)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_gradients_have_the_types_of_their_tensors(operation, dtype, backend):
    x = torch.tensor(logits(5, 300), device=backend).bfloat16().requires_grad_()
    bias = torch.tensor(logits(300, seed=1), device=backend, requires_grad=True)
    result = getattr(softly, operation)(x, -1, bias=bias, dtype=dtype)
    wanted = gradients(getattr(torch, operation)(x.float() + bias, -1).to(result.dtype), (x, bias))
    for ours, theirs in zip(gradients(result, (x, bias)), wanted, strict=True):
        # A saved log_softmax of 16 bits errs by up to 2^-5 where its exponential still counts.
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2**-5 * theirs.abs().max().item())


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_what_is_excluded_gets_gradient_0(operation, create_graph, backend):
    x = torch.tensor([[1, 1, torch.nan], [1, 2, 3]], device=backend, requires_grad=True)
    where = torch.tensor([[True, True, False], [False] * 3], device=backend)
    result = getattr(softly, operation)(x, 1, where=where, softcap=5)
    (gradient,) = gradients(result, x, create_graph=create_graph)
    assert (gradient[~where] == 0).all()
    assert (gradient[where].abs() > 0).all()


def test_hard_gradients_are_exact(backend):
    x = torch.full((2,), 1e9, device=backend, requires_grad=True)
    assert torch.autograd.grad(softly.logsumexp(x), x)[0].tolist() == [0.5, 0.5]
    assert torch.autograd.grad(softly.softmax(x).sum(), x)[0].tolist() == [0, 0]  # an upstream of stride 0


def test_an_empty_tensor_has_gradients(backend):
    x, bias = (torch.ones(shape, device=backend, requires_grad=True) for shape in [(0, 3), (3,)])
    softly.softmax(x, bias=bias).sum().backward()
    assert (x.grad.shape, bias.grad.tolist()) == ((0, 3), [0, 0, 0])


@pytest.mark.parametrize(
    ("operation", "option", "wanted"),
    [
        ("softmax", None, ["result"]),
        ("log_softmax", "bias", ["result"]),
        ("softmax", "softcap", ["result", "x"]),
        ("softmax", "sink", ["result", "x", "sink"]),
        ("logsumexp", "bias", ["x", "bias"]),
    ],
)
def test_only_what_the_gradient_reads_is_saved(operation, option, wanted):
    tensors = {name: torch.ones(3, requires_grad=True) for name in ("x", "bias")}
    tensors["sink"] = torch.ones((), requires_grad=True)
    options, saved = {option: tensors.get(option, 2.0)} if option else {}, []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.data_ptr()), print):
        tensors["result"] = getattr(softly, operation)(tensors["x"], **options)
    assert sorted(saved) == sorted(tensors[name].data_ptr() for name in wanted)


def test_a_gradient_that_would_be_lost_is_refused():
    x, learned = torch.ones(2, 3), torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="bias_scale requires grad"):
        torch.vmap(lambda row, scale: softly.softmax(row, bias=row, bias_scale=scale))(
            x, learned
        ).sum().backward()
    with pytest.raises(ValueError, match="bias_scale requires grad"):
        softly.softmax(x, bias=x, bias_scale=learned)
    with pytest.raises(ValueError, match="sink requires grad, and a call with out="):
        softly.softmax(x, sink=learned, out=x)
    with pytest.raises(ValueError, match="backend is 'cuda'; a call that PyTorch records"):
        softly.softmax(learned, backend="cuda")


def test_a_recorded_call_refuses_what_a_plain_one_does():
    x = torch.ones(2, 3, requires_grad=True)
    with pytest.raises(ValueError, match=r"bias has shape \[2\].*\[2, 3\]"):
        softly.softmax(x, bias=x[:, 0])
    with pytest.raises(TypeError, match=r"where is of type numpy\.ndarray"):
        softly.softmax(x, where=np.ones(3, bool))
    with pytest.raises(ValueError, match="window is 0"):
        softly.softmax(x, window=0)
    with pytest.raises(TypeError, match="axis is missing"):
        softly.logsumexp(x)


@pytest.mark.gpu
def test_a_mask_on_another_device_is_refused():
    with pytest.raises(ValueError, match="where is on cpu; it must be on x's device, cuda:0"):
        softly.softmax(torch.ones(3, device="cuda:0"), where=torch.ones(3, dtype=torch.bool))


@pytest.mark.gpu
def test_a_training_step_replays_from_a_cuda_graph():
    function, inputs = problem("softmax", "all", "cuda")

    def step():
        return torch.autograd.grad(function(*inputs).square().sum(), inputs)

    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        captured = step()
    inputs[0].detach().mul_(0.5)
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(3, 700, 1024), (1024,)])
def test_a_bias_has_its_gradient_on_scores_that_are_cut_into_slabs(shape, backend):
    x = torch.randn(2, 3, 700, 1024, generator=torch.Generator().manual_seed(0)).to(backend)
    bias = x[1].flatten()[: np.prod(shape)].view(shape).clone().requires_grad_()
    result = softly.softmax(x, bias=bias, scale=0.5, causal=True)
    (actual,) = torch.autograd.grad(result, bias, x)
    y, dy = result.detach().double(), x.double()
    wanted = (y * (dy - (y * dy).sum(-1, keepdim=True))).sum_to_size(shape)
    torch.testing.assert_close(actual, wanted.float())
