"""A loss over few classes saves no state, on any route."""

from collections.abc import Callable
from typing import Any

import pytest

import softly
from softly._ops.losses import MOST_CLASSES_WITHOUT_STATE
from support import check_operators, logits

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_has_the_gpu")


@pytest.fixture
def limit(backend: str) -> int:
    return {"cpu": 24, "cuda": 1024}[backend]


def batch(device: str, *shape: int) -> tuple[Any, Any]:
    x = torch.from_numpy(logits(*shape)).float().to(device).requires_grad_()
    return x, x.detach().argmin(-1)


def objective(x: Any, target: Any) -> Any:
    stats = softly.token_stats(x, target, temperature=0.7)
    return softly.cross_entropy(x, target, label_smoothing=0.1) + stats.logprob.sum() + stats.entropy.sum()


def gradient(function: Callable[..., Any], x: Any, target: Any) -> Any:
    return torch.autograd.grad(function(x, target), x)[0]


def saved_states(function: Callable[..., Any], x: Any, target: Any) -> list[int]:
    """The sizes of what the call saves that has an axis beside the rows' and is not the logits."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        function(x, target)
    return [each.numel() for each in saved if each.dim() == x.dim() and each.shape[-1] != x.shape[-1]]


def test_a_state_is_saved_only_past_the_limit(backend: str, limit: int) -> None:
    assert saved_states(objective, *batch(backend, 4, limit)) == []
    assert saved_states(objective, *batch(backend, 4, limit + 1)) == [36, 36]
    x, target = batch(backend, limit + 1, 3)
    assert saved_states(lambda x, target: softly.cross_entropy(x, target, 0), x.T, target) == []


@pytest.mark.parametrize("classes", [1, 10, 1000])
def test_the_gradient_has_the_bits_that_a_state_gives(
    classes: int, backend: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    x, target = batch(backend, 5, classes)
    monkeypatch.setitem(MOST_CLASSES_WITHOUT_STATE, x.is_cuda, classes)
    without = gradient(objective, x, target)
    monkeypatch.setitem(MOST_CLASSES_WITHOUT_STATE, x.is_cuda, 0)
    assert saved_states(objective, x, target) == [45, 45]
    assert torch.equal(without, gradient(objective, x, target))


def test_the_operators_pass_opcheck(backend: str) -> None:
    x, target = batch(backend, 4, 7)
    assert len(set(check_operators(lambda: objective(x, target).backward()))) == 4


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_dynamic_shapes_take_one_graph_for_each_side_of_the_limit(
    compiler: str, backend: str, limit: int
) -> None:
    compiled = torch.compile(objective, fullgraph=True, dynamic=True, backend=compiler)
    for classes, stance, sizes in (
        (7, "default", [0, 0]),
        (limit, "fail_on_recompile", [0, 0]),
        (limit + 1, "default", [36, 36]),
        (3 * limit, "fail_on_recompile", [36, 36]),
    ):
        x, target = batch(backend, 4, classes)
        with torch.compiler.set_stance(stance):
            assert saved_states(compiled, x, target) == sizes
            torch.testing.assert_close(gradient(compiled, x, target), gradient(objective, x, target))


def test_an_exported_program_serves_both_sides_of_the_limit(backend: str, limit: int) -> None:
    x, target = batch(backend, 4, 7)
    classes = torch.export.Dim("classes", min=2, max=4 * limit)
    program = torch.export.export(
        softly.torch.CrossEntropyLoss(), (x.detach(), target), dynamic_shapes=({1: classes}, None)
    )
    for x, target in (batch(backend, 4, 9), batch(backend, 4, 2 * limit)):
        for module in (program.module(), program.run_decompositions().module()):
            assert module(x.detach(), target) == softly.cross_entropy(x, target)


def test_vmap_and_grad_nest_in_either_order(backend: str) -> None:
    x, target = batch(backend, 3, 4, 7)
    wanted = torch.stack([gradient(objective, x[i], target[i]) for i in range(3)])
    torch.testing.assert_close(torch.vmap(torch.func.grad(objective))(x, target), wanted)
    torch.testing.assert_close(gradient(lambda *pair: torch.vmap(objective)(*pair).sum(), x, target), wanted)


def test_a_transformed_backward_may_follow_a_plain_forward(backend: str) -> None:
    x, target = batch(backend, 4, 7)
    loss, scales = objective(x, target), torch.tensor([1.0, -2.0], device=backend)
    wanted = scales.view(2, 1, 1) * gradient(objective, x, target)
    torch.testing.assert_close(torch.vmap(lambda s: torch.autograd.grad(loss, x, s)[0])(scales), wanted)


def test_the_second_derivative_matches_finite_differences(backend: str) -> None:
    x, target = batch(backend, 2, 3)
    assert torch.autograd.gradgradcheck(lambda x: objective(x, target), x.detach().double().requires_grad_())


def test_backward_writes_a_float16_gradient_in_place(backend: str) -> None:
    x, target = batch(backend, 4, 7)
    wanted = gradient(lambda x, target: softly.cross_entropy(x.half(), target), x, target)
    narrow = x.half()
    softly.cross_entropy(narrow, target, inplace_gradient=True).backward()
    assert torch.equal(x.grad, wanted)
    assert torch.equal(narrow.detach().float(), wanted)
