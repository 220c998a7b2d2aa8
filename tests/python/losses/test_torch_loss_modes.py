"""The losses work under PyTorch's compilers, transforms and modes."""

import pytest

import softly
from support import check_operators, logits

torch = pytest.importorskip("torch")

WEIGHT = torch.linspace(0.5, 2, 7)


@pytest.fixture(autouse=True)
def _nothing_is_compiled_yet():
    torch.compiler.reset()


def batch(rows, dtype=torch.float32):
    target = torch.arange(rows) % 7
    target[1] = -100
    return torch.from_numpy(logits(rows, 7)).to(dtype).requires_grad_(), target


def objective(x, target, count=5):
    stats = softly.token_stats(x, torch.stack([target, target.abs() % 3], -1), temperature=0.7)
    loss = softly.cross_entropy(x, target, weight=WEIGHT, label_smoothing=0.1, z_loss=0.1, divisor=count)
    return loss + stats.logprob.sum() + stats.entropy.square().sum()


def with_gradient(function, x, *rest):
    result = function(x, *rest)
    return result, torch.autograd.grad(result, x)[0]


def test_the_operators_pass_opcheck():
    x, target = batch(4, torch.bfloat16)
    options = {
        "weight": WEIGHT,
        "divisor": torch.tensor(3),
        "label_smoothing": 0.1,
        "z_loss": 0.1,
        "softcap": 5,
    }
    for name, call in [
        ("cross_entropy", lambda: softly.cross_entropy(x, target, **options)),
        ("cross_entropy", lambda: softly.cross_entropy(x, target, 1, reduction="none")),
        ("token_stats", lambda: sum(softly.token_stats(x, target, temperature=0.5))),
    ]:
        seen = check_operators(lambda call=call: call().sum().backward())
        assert seen == [f"softly::{name}", f"softly::{name}_gradient"]


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_any_batch_and_divisor(compiler):
    compiled = torch.compile(objective, fullgraph=True, dynamic=True, backend=compiler)
    for rows, count, stance in ((4, 11, "default"), (9, 23, "fail_on_recompile")):
        arguments = (*batch(rows), count)
        with torch.compiler.set_stance(stance):
            result = with_gradient(compiled, *arguments)
        torch.testing.assert_close(result, with_gradient(objective, *arguments))


def test_the_gradient_in_place_is_a_graph_break_and_cannot_be_traced():
    def in_place(x, target):
        return 3 * softly.cross_entropy(x * 2, target, inplace_gradient=True)

    compiled = torch.compile(in_place, backend="aot_eager")
    torch.testing.assert_close(with_gradient(compiled, *batch(4)), with_gradient(in_place, *batch(4)))
    x, target = batch(4)
    with pytest.raises(TypeError, match="inplace_gradient=True can overwrite it only outside"):
        torch.fx.experimental.proxy_tensor.make_fx(in_place)(x.detach(), target)


def test_an_exported_program_has_the_operator():
    x, target = batch(4)
    program = torch.export.export(softly.torch.CrossEntropyLoss(), (x.detach(), target))
    assert "softly.cross_entropy" in str(program.graph)
    assert program.module()(-x.detach(), target) == softly.cross_entropy(-x, target)


def test_torch_func_gives_each_samples_own_gradient():
    x, target = batch(12, torch.float64)
    x, target = x.view(3, 4, 7), target.view(3, 4)
    gradients, values = torch.vmap(torch.func.grad_and_value(objective))(x, target)
    for sample in range(3):
        wanted = with_gradient(objective, x[sample], target[sample])
        torch.testing.assert_close((values[sample], gradients[sample]), wanted, rtol=1e-12, atol=1e-13)
    with pytest.raises(ValueError, match="label_smoothing is 2"):
        torch.vmap(lambda *pair: softly.cross_entropy(*pair, label_smoothing=2))(x, target)


def test_autocast_inference_mode_and_checkpointing_change_nothing():
    x, target = batch(4, torch.bfloat16)
    wanted = with_gradient(objective, x, target)
    with torch.autocast("cpu"):
        torch.testing.assert_close(with_gradient(objective, x, target), wanted, rtol=0, atol=0)
    with torch.inference_mode():
        assert objective(x.clone(), target) == wanted[0]

    def checkpointed(*arguments):
        return torch.utils.checkpoint.checkpoint(objective, *arguments, use_reentrant=False)

    torch.testing.assert_close(with_gradient(checkpointed, x, target), wanted, rtol=0, atol=0)


def test_meta_tensors_give_shapes_and_do_not_mix_with_real_ones():
    x, target = batch(4, torch.float16)
    stats = softly.token_stats(x.to("meta"), target.to("meta"))
    assert [(result.shape, result.dtype) for result in stats] == [((4,), torch.float32)] * 3
    with pytest.raises(ValueError, match="target is on meta"):
        softly.cross_entropy(x, target.to("meta"))
