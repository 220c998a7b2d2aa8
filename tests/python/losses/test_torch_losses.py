"""The losses on tensors: PyTorch's values, their gradients, and the gradient in place."""

import itertools
import math

import pytest

import softly
from support import logits

torch = pytest.importorskip("torch")
F = torch.nn.functional

TARGET = torch.tensor([[3, -100, 0], [6, 6, 1]])
OPTIONS = {
    "weight": torch.linspace(0.5, 2, 7),
    "label_smoothing": 0.2,
    "z_loss": 0.1,
    "scale": -0.7,
    "softcap": 4.0,
}


def tensor(*shape, dtype=torch.float64, seed=0):
    return torch.from_numpy(logits(*shape, seed=seed)).to(dtype).requires_grad_()


def with_gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), inputs)


@pytest.mark.parametrize("shape", [(7,), (5, 7), (2, 7, 3), (2, 7, 4, 5), (0, 7)])
@pytest.mark.parametrize("probabilities", [False, True])
def test_the_drop_in_has_pytorchs_values_and_gradients(shape, probabilities):
    axis = min(1, len(shape) - 1)
    target = tensor(*shape, seed=1).detach().softmax(axis)
    target = target if probabilities else target.argmax(axis)
    choices = [None, OPTIONS["weight"].double()], ["none", "sum", "mean"], [0.0, 0.2]
    for weight, reduction, smoothing in itertools.product(*choices):
        arguments = (target, weight, None, -100 if probabilities else 2, None, reduction, smoothing)
        ours, theirs = (
            with_gradients(lambda x, f=function, a=arguments: f(x, *a), tensor(*shape))
            for function in (softly.torch.cross_entropy, F.cross_entropy)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-13, equal_nan=True)


def test_the_drop_in_gives_one_row_a_loss_without_axes():
    arguments = {"input": tensor(7), "target": torch.tensor([2]), "reduction": "none"}
    torch.testing.assert_close(softly.torch.cross_entropy(**arguments), F.cross_entropy(**arguments))


@pytest.mark.filterwarnings("ignore:size_average and reduce")
def test_the_drop_in_takes_old_arguments_bytes_and_is_a_module():
    x, target = tensor(3, 7), TARGET[1]
    for arguments in ({"reduce": False}, {"size_average": False}):
        ours, theirs = (
            f(x, target.byte(), **arguments) for f in (softly.torch.cross_entropy, F.cross_entropy)
        )
        torch.testing.assert_close(ours, theirs)
    settings = {"weight": OPTIONS["weight"].double(), "ignore_index": 1, "label_smoothing": 0.1}
    loss = softly.torch.CrossEntropyLoss(**settings)(x, target)
    torch.testing.assert_close(loss, torch.nn.CrossEntropyLoss(**settings)(x, target))
    assert "Softly" in loss.grad_fn.name()


@pytest.mark.parametrize(
    "bad", [{"ignore_index": 0}, {"reduction": "max"}, {"label_smoothing": 2}, {"weight": torch.ones(1)}]
)
def test_a_target_of_probabilities_has_its_arguments_checked(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        softly.torch.cross_entropy(tensor(3, 7), torch.ones(3, 7), **bad)
    with pytest.raises(ValueError, match=r"target has shape \[3\]"):
        softly.torch.cross_entropy(tensor(3, 7), torch.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: softly.cross_entropy(x, TARGET, **OPTIONS),
        lambda x: softly.cross_entropy(x.mT, TARGET, 1, reduction="none", **OPTIONS),
        lambda x: softly.cross_entropy(x, TARGET, divisor=torch.tensor([9])),
        lambda x: softly.token_stats(x, TARGET, temperature=0.7),
        lambda x: softly.token_stats(
            x, TARGET[:, None].expand(2, 3, 3), temperature=torch.tensor([[0.5], [2.0]]), softcap=3.0
        ),
    ],
)
def test_first_and_second_derivatives_are_right(function):
    x = tensor(2, 3, 7)
    assert torch.autograd.gradcheck(function, x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
    # gradgradcheck holds the composed gradient only to itself.
    total = sum(result.sin().sum() for result in torch.utils._pytree.tree_leaves(function(x)))
    fused, composed = (torch.autograd.grad(total, x, None, True, again) for again in (False, True))
    torch.testing.assert_close(composed, fused, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_ignored_row_has_gradient_zero_whatever_it_holds(create_graph):
    x = tensor(2, 3, 7)
    x.data[0, 1] = math.nan
    x.data[1, :, 2] = -math.inf
    loss = softly.cross_entropy(x, TARGET, z_loss=0.1, softcap=4.0)
    (gradient,) = torch.autograd.grad(loss, x, create_graph=create_graph)
    assert gradient.isfinite().all()
    assert not gradient[0, 1].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_logits_give_the_float32_results_rounded_once_and_save_no_copy(dtype):
    x, saved = tensor(6, 3000, dtype=dtype), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        loss, (gradient,) = with_gradients(lambda x: softly.cross_entropy(x, TARGET.flatten()), x)
    wide_loss, (wide,) = with_gradients(lambda x: softly.cross_entropy(x, TARGET.flatten()), x.float())
    torch.testing.assert_close((loss, gradient), (wide_loss, wide.to(dtype)), rtol=0, atol=0)
    assert max(t.numel() for t in saved if t.data_ptr() != x.data_ptr()) <= 6 * 9


def test_a_change_to_what_was_saved_is_noticed():
    target = TARGET.clone()
    loss = softly.cross_entropy(tensor(2, 3, 7), target)
    target.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_derivative_that_would_be_lost_is_refused():
    x, learned = tensor(2, 3, 7), torch.ones((), requires_grad=True)
    with pytest.raises(ValueError, match="temperature requires grad"):
        softly.token_stats(x, TARGET, temperature=learned)
    with pytest.raises(ValueError, match="weight requires grad"):
        softly.cross_entropy(x, TARGET, weight=learned.expand(7))
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(ValueError, match="weight requires grad"):
        softly.cross_entropy(x, TARGET, weight=forward_ad.make_dual(torch.ones(7), torch.ones(7)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("scale", [None, 4, torch.tensor(0.5)])
def test_the_gradient_in_place_is_the_usual_one_in_the_logits_own_memory(reduction, scale):
    x, arrived = tensor(2, 3, 7), []
    wanted = with_gradients(lambda x: softly.cross_entropy(x, TARGET, reduction=reduction, **OPTIONS), x)

    def in_place(x):
        made = x.clone()
        made.register_hook(lambda gradient: arrived.append(gradient.data_ptr() == made.data_ptr()))
        return softly.cross_entropy(
            made, TARGET, reduction=reduction, inplace_gradient=True, gradient_scale=scale, **OPTIONS
        )

    torch.testing.assert_close(with_gradients(in_place, x), wanted, rtol=1e-14, atol=0)
    assert arrived == [True]


def test_float16_gradients_do_not_vanish_with_or_without_a_gradient_scale():
    x, target = tensor(8, 5000, dtype=torch.float16), torch.arange(8)

    def gradient(**options):
        return torch.autograd.grad(1024 * softly.cross_entropy(x.clone(), target, **options), x)[0]

    assert torch.equal(gradient(inplace_gradient=True, gradient_scale=1024), gradient())
    rounded_first = 1024 * torch.autograd.grad(softly.cross_entropy(x, target), x)[0]
    assert torch.equal(gradient(inplace_gradient=True), gradient())
    assert rounded_first.count_nonzero() < gradient().count_nonzero()
