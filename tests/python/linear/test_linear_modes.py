"""The losses from hidden states work under PyTorch's modes and transforms, or say why not."""

import pytest

import softly
from support import check_operators

torch = pytest.importorskip("torch")

from linear_cases import linear, memories, operands, two_steps, with_gradients  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")
each_function = pytest.mark.parametrize("name", ["cross_entropy", "token_stats"])


def under_hooks(function, *arrays):
    with torch.autograd.graph.save_on_cpu():
        return function(*arrays)


@each_function
@pytest.mark.parametrize(
    "mode",
    [
        lambda function, *arrays: checkpoint(function, *arrays, use_reentrant=True),
        lambda function, *arrays: checkpoint(function, *arrays, use_reentrant=False),
        under_hooks,
    ],
)
def test_checkpoints_offloading_tied_weights_and_accumulation_give_the_same_gradients(name, mode, backend):
    (_, table, bias), ids = operands(600, 8, 90, device=backend)

    def gradients(run, mode, **options):
        def loss(table, bias):
            results = run(name, [table[ids.clamp(0).flip(0)].tanh(), table, bias], ids, **options)
            return sum(each.sum() for each in results) if isinstance(results, tuple) else results

        table.grad = bias.grad = None
        for share in (0.25, 0.75):
            (share * mode(loss, table, bias)).backward()
        return table.grad, bias.grad

    wanted = gradients(two_steps, lambda function, *arrays: function(*arrays))
    for memory in memories(name, [table[ids.clamp(0)], table, bias], ids).values():
        torch.testing.assert_close(gradients(linear, mode, memory=memory), wanted)


@each_function
def test_backward_may_run_twice_and_a_result_may_change_in_place(name):
    arrays, ids = operands(600, 8, 90)
    for memory in memories(name, arrays, ids).values():
        results = linear(name, arrays, ids, memory=memory)
        loss = (results[0] if name == "token_stats" else results).mul_(3).sum()
        first, second = (torch.autograd.grad(loss, arrays, retain_graph=True) for _ in range(2))
        assert all(map(torch.equal, first, second))


@each_function
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_acts_as_on_a_linear_layer(name, dtype, backend):
    """Once they are cast, the operands are so coarse that no product rounds, however it is summed."""
    arrays, ids = operands(70, 16, 90, torch.float32, backend)
    coarse = [(2 * array.detach()).round().clamp(-3, 3) / 2 * (1 + 2**-13) for array in arrays]
    arrays = [array.requires_grad_() for array in (coarse[0].to(dtype), *coarse[1:])]
    with torch.autocast(backend, dtype):
        got = with_gradients(linear(name, arrays, ids), arrays)
        wanted = with_gradients(getattr(softly, name)(torch.nn.functional.linear(*arrays), ids), arrays)
    torch.testing.assert_close(got[0], wanted[0])
    for ours, theirs in zip(got[1], wanted[1], strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).float().norm() < 0.01 * theirs.float().norm()


def test_a_float16_step_under_grad_scaler_is_that_of_float32(backend):
    steps = []
    for enabled in (False, True):
        arrays, target = operands(600, 16, 3000, torch.float32, backend)
        optimizer, scaler = torch.optim.SGD(arrays, 1), torch.amp.GradScaler(backend, enabled=enabled)
        before = arrays[1].detach().clone()
        with torch.autocast(backend, torch.float16, enabled=enabled):
            loss = linear("cross_entropy", arrays, target)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        steps.append(arrays[1].detach() - before)
    assert (steps[1] - steps[0]).norm() < 0.005 * steps[0].norm()


@each_function
def test_a_call_compiles_whole_with_dynamic_shapes(name, backend):
    torch.compiler.reset()
    options = {"label_smoothing": 0.1, "divisor": 5} if name == "cross_entropy" else {"temperature": 0.7}
    compiled = torch.compile(
        lambda arrays, ids: linear(name, arrays, ids, softcap=9.0, **options),
        fullgraph=True,
        dynamic=True,
        backend="inductor" if backend == "cuda" else "aot_eager",
    )
    for rows in (30, 700, 900):
        arrays, ids = operands((2, rows), 100, 301, torch.float32, backend)
        wanted = with_gradients(linear(name, arrays, ids, softcap=9.0, **options), arrays)
        torch.testing.assert_close(with_gradients(compiled(arrays, ids), arrays), wanted, rtol=0, atol=0)


@each_function
@pytest.mark.parametrize(
    ("size", "memory"), [((40, 4, 70), None), ((5, 30, 70), None), ((70, 4, 200), 110000)]
)
def test_the_operators_pass_opcheck(name, size, memory, backend):
    arrays, ids = operands(*size, torch.float32, backend)
    seen = check_operators(
        lambda: with_gradients(linear(name, arrays, ids, memory=memory), arrays), second_derivatives=False
    )
    assert seen == [f"softly::linear_{name}", f"softly::linear_{name}_gradient"]


def test_torch_func_gives_each_samples_gradient():
    (hidden, head), target = operands((3, 20), 4, 30, bias=False)

    def each_sample(run):
        gradient = torch.func.grad(lambda head, rows, ids: run("cross_entropy", [rows, head], ids), (0, 1))
        return torch.func.vmap(gradient, (None, 0, 0))(head.detach(), hidden.detach(), target)

    torch.testing.assert_close(each_sample(linear), each_sample(two_steps))
    mapped = torch.func.vmap(lambda rows, ids: linear("cross_entropy", [rows, head], ids))(hidden, target)
    wanted = torch.stack(
        [two_steps("cross_entropy", [rows, head], ids) for rows, ids in zip(hidden, target, strict=True)]
    )
    torch.testing.assert_close(with_gradients(mapped, [hidden, head]), with_gradients(wanted, [hidden, head]))


def test_second_derivatives_and_forward_mode_are_refused():
    arrays, target = operands(20, 4, 30)
    gradient = torch.autograd.grad(linear("cross_entropy", arrays, target), arrays, create_graph=True)[0]
    with pytest.raises(ValueError, match="has no second derivative"):
        gradient.square().sum().backward()
    with pytest.raises(ValueError, match="hidden has a forward-mode tangent"):
        torch.func.jvp(
            lambda rows: linear("cross_entropy", [rows, arrays[1]], target), (arrays[0],), (arrays[0],)
        )


@pytest.mark.gpu
@each_function
def test_a_captured_step_follows_new_targets(name):
    arrays, ids = operands(700, 16, 1001, torch.float32, "cuda")

    def step(run, **options):
        results = run(name, arrays, ids, **options)
        total = results[0].sum() if name == "token_stats" else results
        return total.detach().float(), torch.autograd.grad(total, arrays)

    with torch.cuda.stream(torch.cuda.Stream()):
        for memory in memories(name, arrays, ids).values():
            step(linear, memory=memory)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                got = step(linear, memory=memory)
            ids.copy_(ids.roll(1))
            graph.replay()
            torch.testing.assert_close(got, step(two_steps), rtol=1e-4, atol=1e-4)
