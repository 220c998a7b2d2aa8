"""softly.torch is a drop-in, and every function works under PyTorch's compilers, transforms and modes."""

import numpy as np
import pytest

import softly
from attention_cases import CASES, SHAPE, converted
from support import OPERATIONS, assert_runs, check_operators, logits

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")


@pytest.fixture(autouse=True)
def _nothing_is_compiled_yet():
    torch.compiler.reset()


def tensor(*shape, device="cpu", dtype=torch.float32, seed=0):
    return torch.from_numpy(logits(*shape, seed=seed)).to(device, dtype).requires_grad_()


def with_gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), inputs)


def all_options(device):
    return converted(CASES["all"], lambda array: torch.tensor(array, device=device))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_functions_are_drop_ins(operation, backend):
    ours, theirs = getattr(softly.torch, operation), getattr(torch, operation)
    x = tensor(3, 4, 5, device=backend, dtype=torch.float64).mT
    torch.testing.assert_close(
        with_gradients(lambda x: ours(x, 1), x), with_gradients(lambda x: theirs(x, 1), x)
    )
    x = x.detach()
    if operation == "logsumexp":
        calls = [(x, [0, 2], True), (x.long(), -1), (x[0, 0, 0], 0)]
    else:
        calls = [(x, 1, torch.float32), (x.bfloat16(), -1, torch.float32), (x.long(), 0, torch.float64)]
    for call in calls:
        torch.testing.assert_close(ours(*call), theirs(*call))
        assert ours(*call).is_contiguous()
    out = torch.empty_like(theirs(x, 0))
    assert ours(input=x, dim=0, out=out) is out
    torch.testing.assert_close(out, theirs(x, 0))


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("dim", [None, -1])
def test_the_modules_are_drop_ins(name, dim):
    ours, theirs = getattr(softly.torch, name)(dim), getattr(torch.nn, name)(dim)
    for x in (tensor(2, 3), tensor(2, 3, 4)):
        torch.testing.assert_close(ours(x), theirs(x))
        assert "Softly" in ours(x).grad_fn.name()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_operators_pass_opcheck(operation, backend):
    given = all_options(backend)
    for name in ("bias", "sink"):
        given[name].requires_grad_()
    x = tensor(2, 3, 7, 4, device=backend).detach().mT.requires_grad_()
    seen = check_operators(lambda: getattr(softly, operation)(x, -1, **given).sum().backward())
    assert seen == ["softly::forward", "softly::gradient"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_one_graph_serves_every_shape(operation, backend):
    def function(x, bias):
        queries, keys = x.shape[-2:]
        options = {"bias": bias, "scale": 0.5, "causal": True, "query_start": keys - queries + 1}
        return getattr(softly, operation)(x, -1, **options).exp() + getattr(softly.torch, operation)(x, 2)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for count, shape in enumerate([(2, 3, 5), (4, 6, 9)]):
        inputs = tensor(*shape, device=backend), tensor(shape[-1], device=backend, seed=1)
        with torch.compiler.set_stance("fail_on_recompile" if count else "default"):
            torch.testing.assert_close(with_gradients(compiled, *inputs), with_gradients(function, *inputs))


def test_inductor_compiles_every_option(backend):
    options = all_options(backend)

    def function(x, bias, sink):
        return softly.softmax(2 * x.mT, **{**options, "bias": bias, "sink": sink})

    inputs = [tensor(*shape, device=backend) for shape in [(2, 3, 7, 4), (7,), (1, 3, 1)]]
    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    torch.testing.assert_close(with_gradients(compiled, *inputs), with_gradients(function, *inputs))


@pytest.mark.gpu
def test_compiled_cuda_graphs_replay():
    def function(x):
        return softly.softmax(x, causal=True) * 2

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x = tensor(4, 64, device="cuda", seed=seed)
        torch.testing.assert_close(with_gradients(compiled, x), with_gradients(function, x))


def test_the_first_call_of_a_program_may_be_a_compiled_one():
    assert_runs("""
import softly, torch
def function(x, out):
    softly.log_softmax(x, out=out, scale=x.shape[-1] ** -0.5)
    return softly.torch.softmax(x, 0)
compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
for length in (4, 9):
    x, out = torch.randn(3, length), torch.empty(3, length)
    torch.testing.assert_close((compiled(x, out), out), (x.softmax(0), (x / length**0.5).log_softmax(1)))
""")


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_autocast_gives_pytorchs_result_type(operation, dtype, backend):
    x = tensor(3, 8, device=backend, dtype=dtype)
    functions = [getattr(softly, operation), getattr(softly.torch, operation)]
    if dtype == torch.bfloat16:
        functions.append(torch.compile(functions[1], backend="aot_eager", fullgraph=True))
    for function in functions:
        with torch.autocast(backend, torch.bfloat16):
            wanted = getattr(torch, operation)(x, 1).dtype
            result = function(x, 1)
            assert result.dtype == function(x.detach(), 1).dtype == wanted
        assert torch.autograd.grad(result.sum(), x)[0].dtype == dtype


def test_inference_mode_works_eagerly_and_compiled(backend):
    x = tensor(3, 8, device=backend)
    compiled = torch.compile(softly.torch.Softmax(1), backend="aot_eager", fullgraph=True)
    with torch.inference_mode():
        for function in (softly.softmax, compiled, torch.vmap(softly.softmax)):
            torch.testing.assert_close(function(x * 2), (x * 2).softmax(1))


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("mapped", ["x", "bias", "sink", "lengths", "where"])
def test_vmap_equals_a_loop(operation, mapped, backend):
    arguments = {"x": tensor(*SHAPE, device=backend), **all_options(backend)}
    batch = torch.stack([arguments[mapped], arguments[mapped].flip(0, 1, -1)], -1)

    def function(item):
        return getattr(softly, operation)(axis=3, **{**arguments, mapped: item}).exp()

    looped = torch.stack([function(item) for item in batch.unbind(-1)])
    wanted = with_gradients(lambda _: looped, arguments["x"])
    torch.testing.assert_close(
        with_gradients(lambda _: torch.vmap(function, -1)(batch), arguments["x"]), wanted
    )


def test_vmap_compiles_and_keeps_its_axis_apart():
    x, sinks = tensor(3, 3), tensor(3, seed=1)
    mapped = torch.vmap(lambda row, sink: softly.softmax(row, 0, sink=sink))
    compiled = torch.compile(mapped, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x, sinks), softly.softmax(x, sink=sinks))
    with pytest.raises(ValueError, match="axis is -2"):
        torch.vmap(lambda row: softly.softmax(row, -2))(x)
    with pytest.raises(ValueError, match=r"causal is given for x of shape \[3\]"):
        torch.vmap(lambda row: softly.softmax(row, causal=True))(x)
    with pytest.raises(ValueError, match="bias has shape"):
        torch.vmap(lambda row: softly.softmax(row, bias=x))(x)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_torch_func_differentiates_each_sample_twice(operation, backend):
    def second_derivatives(module):
        first = torch.func.grad(lambda row: getattr(module, operation)(row, 0).sin().sum())
        return torch.vmap(torch.func.jacrev(first))(tensor(3, 5, device=backend, dtype=torch.float64))

    torch.testing.assert_close(second_derivatives(softly.torch), second_derivatives(torch))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["export", "jit"])
def test_tracers_record_the_call(tracer):
    if tracer == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    module, x, other = softly.torch.Softmax(1), tensor(3, 4).detach(), tensor(3, 4, seed=1).detach()
    traced = torch.jit.trace(module, x) if tracer == "jit" else torch.export.export(module, (x,)).module()
    torch.testing.assert_close(traced(other), other.softmax(1))


def test_tensors_without_values_give_shapes_and_types():
    assert softly.logsumexp(torch.empty(3, 4, device="meta"), 0).shape == (4,)
    with pytest.raises(ValueError, match="axis is 2"):
        softly.softmax(torch.empty(3, 4, device="meta"), 2)
    with pytest.raises(ValueError, match="bias is on meta; it must be on x's device, cpu"):
        softly.softmax(torch.zeros(3), bias=torch.empty(3, device="meta"))
    with torch._subclasses.FakeTensorMode():
        result = softly.softmax(torch.empty(3, 4).half(), dtype=torch.float32, scale=np.float32(2))
    assert (result.shape, result.dtype) == ((3, 4), torch.float32)
