"""softly.transformers.loss_function is the stock loss of a causal language model."""

import pytest

import softly
from support import logits

torch = pytest.importorskip("torch")

LABELS = torch.tensor([[1, 4, 0, -100], [-100, 6, 6, 2]])


@pytest.mark.parametrize(
    "arguments",
    [
        {"labels": LABELS},
        {"labels": LABELS.clamp(0), "ignore_index": 6},
        {"labels": LABELS, "num_items_in_batch": 11},
        {"labels": LABELS, "num_items_in_batch": torch.tensor(11), "use_cache": False},
        {"labels": None, "shift_labels": LABELS.flatten()},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_has_the_stock_value_and_gradient_and_leaves_the_logits(arguments, dtype):
    stock = pytest.importorskip("transformers.loss.loss_utils").ForCausalLMLoss
    x = torch.from_numpy(logits(2, 4, 7)).to(dtype).requires_grad_()
    before = x.detach().clone()
    losses = [
        function(x, vocab_size=7, **arguments) for function in (softly.transformers.loss_function, stock)
    ]
    torch.testing.assert_close(*[(loss, torch.autograd.grad(loss, x)) for loss in losses])
    assert torch.equal(x, before)


def test_labels_and_sizes_that_do_not_fit_are_refused():
    x = torch.zeros(2, 4, 7)
    with pytest.raises(ValueError, match="vocab_size is 14"):
        softly.transformers.loss_function(x, LABELS, 14)
    with pytest.raises(ValueError, match=r"labels has shape \[2, 3\]"):
        softly.transformers.loss_function(x, LABELS[:, 1:])
    with pytest.raises(TypeError, match="labels is None"):
        softly.transformers.loss_function(x, None)
